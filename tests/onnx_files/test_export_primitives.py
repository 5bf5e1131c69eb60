"""Each primitive in ONNX Runtime, on the values and sizes where ONNX's meaning is not ours."""

import contextlib
import itertools

import numpy as np
import pytest

import hybrid as mx
import hybrid_ir as ir
from export_checks import assert_agree, graph_runner, interpreted, operators_in
from hybrid_ir.primitives.elementwise import _RULES

BINARY = ["add", "sub", "mul", "div", "rem", "pow", "max", "min", "lt", "le", "eq", "ne", "and", "or", "xor"]
UNARY = sorted(_RULES.keys() - {*BINARY, "shl", "shr"})
EVERY_DTYPE = pytest.mark.parametrize("dtype", ir.DTYPES, ids=str)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def graph_of(function, types):
    inputs = [ir.placeholder(*kind) for kind in types]
    return ir.Graph(inputs, function(*inputs))


def check(path, function, *arrays, **options):
    graph = graph_of(function, [(x.shape, x.dtype) for x in arrays])
    assert_agree(graph_runner(path, graph, **options)(*arrays), interpreted(graph, arrays))


def check_sizes(path, function, make, lengths=(0, 1, 2, 5)):
    """`make(m, n)` gives arrays, of which the first starts with those two axes. No other axis is 7 or 11 long."""
    sizes, example = ir.Sizes([ir.Size("m", 7, 7), ir.Size("n", 11, 11)]), make(7, 11)

    def build():
        named = {7: sizes["m"], 11: sizes["n"]}
        return graph_of(function, [([named.get(n, n) for n in x.shape], x.dtype) for x in example])

    graph = sizes.settle(build)
    run = graph_runner(path, graph, sizes=sizes, size_sources=[(0, 0), (0, 1)])
    for values in [(7, 11), *itertools.product(lengths, repeat=2)]:
        if not sizes.failed_guard(values):
            arrays = make(*values)
            assert_agree(run(*arrays), interpreted(ir.specialize(graph, values), arrays))


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True, True, False])
    if dtype.kind == "f":
        return np.array([np.nan, 0, -0.0, np.inf, -np.inf, 1, -1, 0.5, -2.5, 3, 300.75, -200, np.nan, 1e-4], dtype)
    low, high = int(ir.lowest(dtype)), int(ir.highest(dtype))
    values = [0, 1, -1, 2, -7, 7, high, high - 1, low, low + 1, high // 2 + 2, high // 3, 2**31 + 5, 2**32 + 1]
    return np.array([value % 2**64 for value in values], "uint64").astype(dtype)


def normal(*shape, dtype="float32"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def defined(ops, *operands):
    results = []
    for op in ops:
        with contextlib.suppress(ir.ShapeError):
            results.append(ir.elementwise(op, *operands))
    return results


@EVERY_DTYPE
def test_arithmetic_on_every_pair_of_awkward_values(path, dtype):
    def function(a, b):
        shifts = [y for n in (0, 3, 8 * dtype.itemsize - 1) for y in defined(["shl", "shr"], a, n)]
        by_constants = [y for n in (3, -1, 0) for y in defined(["div", "rem"], a, n)]
        return [*defined(BINARY, a, b), *defined(UNARY, a), ir.where(a < b, a, b), *shifts, *by_constants]

    check(path, function, edges(dtype)[:, None], edges(dtype))


@EVERY_DTYPE
def test_casts_saturate_and_wrap(path, dtype):
    large = np.array([3e9, -3e9, 5e9, 1e19, -1e19, 1e30, 70000], dtype) if dtype.char in "fd" else edges(dtype)
    check(path, lambda x: [x.astype(to) for to in ir.DTYPES], np.concatenate([edges(dtype), large]))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-6), ("float64", 1e-13)])
def test_functions_that_are_spelled_out_keep_their_digits(path, dtype, tolerance):
    names = ["cbrt", "expm1", "log1p", "lgamma"]
    names += ["erf", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"] * (dtype == "float64")
    sizes = np.array([1e-30, 1e-9, 1e-3, 0.3, 0.9, 0.999999, 1.3, 2.7, 5.5, 11.1, 80.2, 710.1, 1e10, 1e30])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    graph = graph_of(lambda x: defined(names, x), [(x.shape, dtype)])
    for name, found, expected in zip(names, graph_runner(path, graph)(x), interpreted(graph, [x]), strict=True):
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=1e-13 * (name == "lgamma"), err_msg=name)


@EVERY_DTYPE
def test_reductions_sorts_and_moves(path, dtype):
    def function(x):
        index = ir.constant([[-3, 1, 99], [2, 2, 0]] * (x.shape[0] // 2))
        totals = [ir.reduce(op, x, axis) for op in ("add", "mul", "max", "min") for axis in (0, 1)]
        orders = [ir.ArgSort(descending, count)(x) for descending in (False, True) for count in (None, 3, 0)]
        updates = x[:, :3]
        indexed = [ir.Gather(1)(x, index), ir.Scatter(1)(x, index, updates), ir.ScatterAdd(1)(x, index, updates)]
        moved = [
            ir.pad(x, [(1, 0), (0, 2)], 1),
            x[::-2, 1::3],
            ir.take(x, index, 0),
            x[None].broadcast_to((2, *x.shape)),
        ]
        return [*totals, *orders, *indexed, *moved, ir.CumulativeSum()(x), *([] if dtype.kind == "f" else [x @ x.mT])]

    rng = np.random.default_rng(0)
    values = edges(dtype)
    check(path, function, np.stack([rng.permutation(values), values[::-1], *rng.choice(values, (4, len(values)))]))


@EVERY_DTYPE
def test_convolutions_and_windows(path, dtype):
    window = ir.Window((2, 3), (2, 1), (1, 2), (1, 0), (0, 2))

    def function(x, w):
        y, windows = ir.Conv(window, 2)(x, w), ir.Unfold(window, 1)(x)
        adjoints = [ir.ConvDataGrad(window, 2, x.shape[2:])(y, w), ir.ConvWeightGrad(window, 2)(x, y)]
        return [y, *adjoints, windows, windows.max((4, 5)), windows.sum((4, 5)), ir.Fold(window, x.shape[2:])(windows)]

    check(path, function, (normal(2, 4, 6, 5) > 0).astype(dtype), (normal(6, 2, 2, 3) > 0).astype(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint8", "bool"])
def test_sizes_that_vary_may_be_empty(path, dtype):
    def function(x):
        m, n, _ = x.shape
        totals = [ir.reduce(op, x, axes) for op in ("add", "mul", "max", "min") for axes in (0, 1, (0, 1))]
        shapes = [(m * n, 3), (n, m, 3), (m, n * 3), (3 * m * n,), (3, m, n), (m, n, 1, 3)]
        cuts = [x[::-1], x[1:, -3:], x[:, ::2], x[-2::-2, 3:0:-1], x[:, : n // 2], x[:4, :4]]
        numbers = [ir.constant(size) for size in (m * n - 2 * m, (n + 2) // 3, n // (m + 1), ir.smaller(m, n))]
        rows = x.moveaxis(1, -1)
        ordered = [ir.ArgSort()(rows), ir.ArgSort(True, ir.smaller(n, 2))(rows), ir.CumulativeSum()(rows)]
        grown = [ir.pad(x, [(n, 1), (0, m), (0, 0)], 1), ir.concat([x, x], 1), ir.iota((m, n)), x.mT @ x]
        means = [x.mean(1), ir.softmax(x, 1)] if x.dtype.kind == "f" else []
        return [*totals, *map(x.reshape, shapes), *cuts, *numbers, *ordered, *grown, *means]

    check_sizes(path, function, lambda m, n: [abs(3 * normal(m, n, 3)).astype(dtype)])


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("bound", [0, 1, 3, 20])
def test_loops(path, reverse, bounded, bound):
    def function(x, limit):
        def step(state, items):
            total = state[1] * 0.5 + items[0]
            return [state[0], total], [total * x.sum(), items[0] > 0]

        final, stacks = ir.scan(step, [limit, x.sum(0)], [x], x.shape[0], reverse, bounded)
        return [*final, *stacks]

    check_sizes(path, function, lambda m, n: [normal(m, n), np.array(bound)], lengths=(0, 1, 4))


@pytest.mark.parametrize(("dtype", "threshold"), [("float32", 0.3), ("float32", 0), ("float32", -1), ("float64", 0.3)])
def test_suppression_by_class_with_broken_boxes(path, dtype, threshold):
    def make(m, n):
        rng = np.random.default_rng(m + n)
        near = rng.uniform(0, 0.4, (m, n, 2))
        boxes = np.concatenate([near, near + rng.uniform(-0.2, 0.7, (m, n, 2))], 2).astype(dtype)
        boxes[:1, 1:2, 0] = np.nan
        return [boxes, rng.choice(np.int32([-4, 0, 10**9]), (m, n)), rng.random((m, n)) < 0.8]

    def function(boxes, classes, valid):
        return [ir.Suppress(threshold)(boxes, kinds, valid) for kinds in (classes, ir.zeros_like(classes))]

    check_sizes(path, function, make, lengths=(0, 1, 40))
    assert ("NonMaxSuppression" in operators_in(path)) == (dtype == "float32" and threshold >= 0)


def test_the_bits_of_floats_need_a_later_opset(path):
    check(path, lambda x: [ir.Bitcast(np.dtype("uint32"))(x)], edges(np.dtype("int32")))
    arguments = path, lambda x: [ir.Bitcast(np.dtype("int32"))(x)], edges(np.dtype("float32"))
    check(*arguments, opset=26)
    with pytest.raises(mx.MXNetError, match="needs opset=26"):
        check(*arguments)


def test_a_checked_index_stops_the_run(path):
    run = graph_runner(path, graph_of(lambda index: [ir.CheckIndex(3, 0)(index)], [((2,), "int64")]))
    assert run(np.array([-3, 2]))[0].tolist() == [-3, 2]
    for outside in -4, 3:
        with pytest.raises(Exception, match="out of data bounds"):
            run(np.array([0, outside]))


def test_random_bits_are_ours_for_the_same_key(path):
    check(path, lambda key: [ir.random_bits(key, (9,)), ir.uniform(key, (9,)), ir.normal(key, (9,))], np.array(5))


def test_an_operator_that_the_opset_lacks_is_refused_with_the_one_that_has_it(path):
    with pytest.raises(mx.MXNetError, match=r"BitwiseAnd on int32, .* needs opset=18 or later, not 17"):
        check(path, lambda x: [x & 1], np.int32([1]), opset=17)
    assert list(path.parent.iterdir()) == []
