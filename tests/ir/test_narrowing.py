"""`narrow_products` against the same graph without it, and the promises of `weight_codes`."""

import functools
import itertools
import math
import random

import numpy as np
import pytest

import hybrid_ir as ir
from compiling import assert_same, check_sizes, normal, trace, window
from hybrid_codegen.compiled import Compiled

# Of the largest result. Scales differ by up to four times, so one in the wrong place is far beyond it.
ROUNDING = 0.04
KINDS = "bfloat16", "dynamic", "smoothed", "static", "int4", "dequantized"


class Draws(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(seed)

    def scales(self, *shape):
        return (2 ** self.numbers.uniform(-1, 1, shape)).astype("float32")

    def data(self, *shape):
        return self.numbers.uniform(-1, 1, shape).astype("float32")

    def input_range(self, kind, channels):
        """It holds the numbers from -1 to 1."""
        scale = ir.constant(self.scales(channels) / 50) if kind in ("smoothed", "static") else None
        zero_point = ir.constant(self.numbers.integers(100, 155, channels, "uint8")) if kind == "static" else None
        return scale, zero_point

    def weight(self, kind, shape, output_axis, channel_axis, input_range=(None, None)):
        array = self.data(*shape) * self.scales(*ir.with_extent((1,) * len(shape), output_axis, shape[output_axis]))
        if kind == "bfloat16":
            return ir.in_bfloat16(ir.constant(array))
        if kind == "dequantized":
            return self.dequantized(ir.constant(array), self.choice([None, output_axis, self.randrange(len(shape))]))
        parts = ir.weight_codes(array, output_axis, channel_axis, 4 if kind == "int4" else 8)
        codes, scale, multipliers = (None if x is None else ir.constant(x) for x in parts)
        return ir.quantized_weight(codes, scale, output_axis, channel_axis, multipliers, *input_range)

    def dequantized(self, x, axis):
        shape = () if axis is None else (x.shape[axis], *[1] * (x.ndim - 1 - axis))
        dtype, middle = self.choice([("uint8", 128), ("int8", 0)])
        zero_point = np.asarray(middle + self.choice([0, 1]) * self.numbers.integers(-20, 20, shape), dtype)
        scale, zero_point = ir.constant(np.asarray(self.scales(*shape) / 50)), ir.constant(zero_point)
        return ir.dequantize(ir.quantize(x, scale, zero_point), scale, zero_point)

    def view(self, x, another):
        """`another()` gives a weight like the one that `x` came from."""
        axis = self.randrange(x.ndim)
        extent, before = x.shape[axis], (slice(None),) * axis
        match self.choice(["transpose", "split", "merge", "slice", "join", "take", "broadcast", "stop"]):
            case "transpose":
                return x.transpose(self.sample(range(x.ndim), x.ndim))
            case "split":
                factor = self.choice([n for n in range(1, 5) if extent % n == 0])
                return x.reshape((*x.shape[:axis], factor, extent // factor, *x.shape[axis + 1 :]))
            case "merge" if x.ndim > 2 and axis:
                return x.reshape((*x.shape[: axis - 1], x.shape[axis - 1] * extent, *x.shape[axis + 1 :]))
            case "slice":
                return x[(*before, slice(self.choice([None, extent // 2]), None, self.choice([1, 2, -1])))]
            case "join":
                other = another()
                return ir.concat([x, other if other.shape == x.shape else x], axis)
            case "take":
                return ir.take(x, ir.constant(self.numbers.integers(0, extent, self.choice([1, 3, extent]))), axis)
            case "broadcast":
                return x.broadcast_to((self.choice([1, 2]), *x.shape))
        return ir.stop_gradient(x)


def matrix_case(draws):
    kind = draws.choice(KINDS)
    shape = [draws.choice([1, 2, 4, 6, 20]) for _ in range(2 if kind == "int4" else draws.choice([2, 2, 3]))]
    output_axis, channel_axis = draws.sample(range(len(shape)), 2)
    shape[channel_axis] = draws.choice([32, 64]) if kind == "int4" else shape[channel_axis]
    ranges = [draws.input_range(kind, shape[channel_axis]) for _ in range(2)]

    def weight():
        return draws.weight(kind, tuple(shape), output_axis, channel_axis, draws.choice([ranges[0], *ranges]))

    w = weight()
    for _ in range(draws.randrange(4)):
        w = draws.view(w, weight)
    on_left = draws.random() < 0.3
    if w.shape[-1 if on_left else -2] != shape[channel_axis] or draws.random() < 0.2:
        w = w.mT
    batch, rows = draws.choice([(), w.shape[:-2], (2, *[1] * (w.ndim - 2))]), draws.choice([1, 3, 4])
    array = draws.data(*batch, *((w.shape[-1], rows) if on_left else (rows, w.shape[-2])))

    def function(x):
        x = draws.dequantized(x, draws.choice([None, x.ndim - 1, x.ndim - 2])) if kind == "dequantized" else x
        return [w @ x if on_left else x @ w, w]

    return function, array


def convolution_case(draws):
    kind, groups = draws.choice([x for x in KINDS if x != "int4"] + ["static"]), draws.choice([1, 1, 2, 4])
    depth, size = draws.choice([1, 2, 4, 5]), tuple(draws.choice([1, 2, 4]) for _ in range(draws.choice([1, 2])))
    shape, input_range = (groups * draws.choice([1, 2, 4]), depth, *size), draws.input_range(kind, groups * depth)

    def weight():
        return draws.weight(kind, shape, 0, 1, input_range)

    w = weight()
    for _ in range(draws.randrange(3)):
        view = draws.view(w, weight)
        w = view if view.ndim == w.ndim and view.shape[0] % groups == 0 else w
    channels, conv = w.shape[1] * groups, ir.Conv(window(w.shape[2:], pad=draws.choice([0, 1])), groups)
    array = draws.data(draws.choice([1, 2]), channels, *(n + draws.choice([0, 1, 3]) for n in w.shape[2:]))

    def function(x):
        for _ in range(draws.randrange(3)):
            cut, pool = draws.randint(0, channels), window((3,) * len(size), pad=1)
            match draws.choice(["join", "pool", "reshape"]):
                case "join":
                    x = ir.concat([x[:, cut:], -x[:, :cut]], 1)
                case "pool":
                    x = ir.Unfold(pool, -math.inf)(x).max(range(x.ndim, x.ndim + pool.rank))
                case "reshape":
                    x = x.reshape((x.shape[0], channels, x.size // x.shape[0] // channels)).reshape(x.shape)
        x = draws.dequantized(x, draws.choice([None, 0, 1])) if kind == "dequantized" else x
        y = conv(x, w)
        return [y, y.mean() + x]

    return function, array


def check_case(case, seed, compiles=False):
    """Gives the precisions of its products."""
    function, array = case(Draws(seed))
    plain = trace(function, [array])
    narrow = ir.narrow_products(plain)
    seeds = [ir.constant(normal(*x.shape)) for x in plain.outputs]
    results = []
    for graph in plain, narrow:
        grads = ir.gradients(graph.outputs, seeds, graph.inputs)
        whole = ir.Graph(graph.inputs, [*graph.outputs, *(x for x in grads if x is not None)])
        results.append((Compiled if compiles and graph is narrow else ir.Interpreted)(whole)([array]))
    # A lone result may be small by chance, so the size of an operand counts too.
    operands = [x for node in plain.nodes if isinstance(node.primitive, ir.Product) for x in node.operands]
    least = max(abs(x).max() for x in ir.Interpreted(ir.Graph(plain.inputs, operands))([array]))
    for got, wanted in zip(*results, strict=True):
        largest = max(abs(wanted).max(), least)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=ROUNDING * largest, strict=True, err_msg=f"seed {seed}")
    return {ir.precision_of(node) for node in narrow.nodes} - {None}


@pytest.mark.parametrize("case", [matrix_case, convolution_case])
def test_views_of_marked_tensors_give_what_their_values_do(case):
    precisions = [precision for seed in range(100) for precision in check_case(case, seed)]
    assert len(precisions) > 40
    assert {"bfloat16", "int8"} <= set(precisions)


def compare(function, *arrays, tolerance=ROUNDING):
    """Gives the precisions of its products."""
    plain = trace(function, arrays)
    narrow = ir.narrow_products(plain)
    assert_same(ir.Interpreted(narrow)(arrays), ir.Interpreted(plain)(arrays), tolerance)
    return {ir.precision_of(node) for node in narrow.nodes} - {None}


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_a_table_may_be_tied_to_a_product(kind):
    draws = Draws(0)
    table = draws.weight(kind, (9, 32), 0, 1, draws.input_range(kind, 32))
    assert compare(lambda at: ir.take(table, at, 0) @ table.mT, np.array([[1, 8, 3], [0, 0, 2]]))
    compare(lambda at: ir.take(table, at, 0), np.array(7), tolerance=0)


@pytest.mark.parametrize("kind", KINDS)
def test_operands_may_be_empty(kind):
    draws = Draws(0)
    weight = draws.weight(kind, (32, 3), 1, 0, draws.input_range(kind, 32))
    compare(lambda x: [x[:0] @ weight, x @ weight[:, :0], x[:, :0] @ weight[:0]], draws.data(2, 32))


def test_a_batch_that_varies_may_be_empty():
    weight = Draws(0).weight("dynamic", (8, 3), 1, 0)

    def layer(x):
        return ir.narrow_products(ir.Graph([x], [x @ weight])).outputs

    check_sizes(layer, [("rows", 8)], {"rows": 9}, [0, 2], gradients=False, tolerance=ROUNDING)


@pytest.mark.parametrize("kind", KINDS)
def test_a_loop_reads_the_value_of_a_weight(kind):
    draws = Draws(0)
    weight = draws.weight(kind, (32, 32), 1, 0, draws.input_range(kind, 32))

    def loop(x):
        return ir.scan(lambda state, items: ([ir.tanh(state[0] @ weight + items[0])], []), [x[0]], [x], 3)[0]

    compare(loop, draws.data(3, 2, 32), tolerance=0)


def test_filters_that_are_joined_along_their_taps_keep_their_own_scales():
    draws = Draws(0)
    input_range = draws.input_range("static", 4)
    weight = ir.concat([draws.weight("static", (3, 4, 1), 0, 1, input_range) for _ in range(2)], 2)
    compare(lambda x: ir.Conv(window((2,)))(x, weight), draws.data(2, 4, 3))


@pytest.mark.parametrize("scale_shape", [(3, 1), (2, 3, 1)])
def test_codes_broadcast_to_their_scale(scale_shape):
    draws = Draws(0)
    scale, weight = ir.constant(draws.scales(*scale_shape)), draws.dequantized(ir.constant(draws.data(4, 3)), None)
    codes = np.array([[0, 9, 200, 255]], "uint8")
    assert compare(lambda x: ir.dequantize(x, scale)[..., 1:, :] @ weight, codes, tolerance=1e-6)


@pytest.mark.parametrize(("terms", "precisions"), [(33_025, {"int8"}), (33_026, set())])
def test_long_sums_of_dequantized_codes_do_not_wrap(terms, precisions):
    def square(codes):
        row = ir.dequantize(codes, ir.constant(np.float32(0.5)))
        return row @ row.mT

    assert compare(square, np.full((1, terms), 255, "uint8"), tolerance=1e-3) == precisions


@pytest.mark.parametrize("kind", ["dynamic", "int4", "convolution"])
def test_each_row_has_a_range_of_its_own(kind):
    draws = Draws(0)
    rows = draws.data(8, 32) * np.array([[0], [1e-30], [1e30], [1], [1], [1], [1], [1]], "float32")
    rows[3], rows[5:, 7] = -3, (np.nan, np.inf, -np.inf)
    if kind == "convolution":
        weight = draws.weight("dynamic", (20, 8, 4), 0, 1)
        plain = trace(lambda x: ir.Conv(window((4,)))(x.reshape((8, 8, 4)), weight), [rows])
    else:
        plain = trace(lambda x: x @ draws.weight(kind, (32, 20), 1, 0), [rows])
    with np.errstate(all="ignore"):
        (got,), (wanted,) = Compiled(ir.narrow_products(plain))([rows]), ir.Interpreted(plain)([rows])
    for ours, theirs in zip(got[:5], wanted, strict=False):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=ROUNDING * abs(theirs).max())
    assert not np.isfinite(got[5:]).any()


def test_master_weights_get_their_gradients_through_views_and_lookups():
    def loss(mark, x, first, second):
        table = ir.concat([mark(first), mark(second)[::-1]], 0)
        return (ir.take(table, ir.constant(np.array([4, 0, 4])), 0) + x) @ table[1:].mT

    arrays, results = (normal(3, 8), normal(2, 8), normal(4, 8)), []
    for mark in ir.in_bfloat16, lambda x: x:
        graph = ir.narrow_products(trace(functools.partial(loss, mark), arrays))
        grads = ir.gradients(graph.outputs, [ir.constant(normal(3, 5))], graph.inputs)
        results.append(ir.Interpreted(ir.Graph(graph.inputs, grads))(arrays))
    assert_same(*results, 0.01)


def check_codes(seed):
    draws = Draws(seed)
    shape = [draws.choice([1, 2, 3]) for _ in range(draws.choice([2, 2, 3, 4]))]
    output_axis, channel_axis = draws.sample(range(len(shape)), 2)
    shape[channel_axis] = channels = draws.randint(1, 70)
    weight = draws.numbers.normal(draws.choice([0, 1, -9]), 1, shape) ** draws.choice([0, 1, 1, 7])
    weight = (weight / abs(weight).max() * draws.choice([1, 1, 1e-30, 3e38, 0])).astype("float32")
    codes, scale, _ = ir.weight_codes(weight, output_axis, channel_axis, 8)
    codes, weight = (np.moveaxis(x, (output_axis, channel_axis), (0, -1)).astype("float64") for x in (codes, weight))
    assert abs(codes.T - weight.T / scale).max() <= 1
    for start in range(0, channels, ir.HEADROOM_RUN):
        run = codes[..., start : start + ir.HEADROOM_RUN]
        for which, sign in itertools.product((0, 1), (1, -1)):
            members = run[..., np.arange(run.shape[-1]) // 2 % 2 == which]
            assert np.maximum(sign * members, 0).sum(-1).max() <= 128, f"seed {seed}"


def test_codes_of_any_shape_are_near_and_leave_headroom():
    for seed in range(200):
        check_codes(seed)


@pytest.mark.parametrize("bits", [8, 4])
def test_no_sum_of_a_long_weight_leaves_int32(bits):
    codes, _, multipliers = ir.weight_codes(np.ones((1, 2**20), "float32"), 0, 1, bits)
    whole = codes.astype("int64") * (1 if multipliers is None else multipliers.repeat(ir.GROUP, 1))
    assert 0 < 255 * abs(whole).sum() < 2**31


def test_groups_of_an_integer_convolution_may_have_no_filters():
    data, weight = ir.placeholder((1, 4, 5), "uint8"), ir.placeholder((0, 1, 3), "int8")
    sums = ir.integer_product(ir.Conv(window((3,)), 4), data, weight, b_zero=ir.constant(np.int8(3)))
    assert sums.shape == (1, 0, 3)
