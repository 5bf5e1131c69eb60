"""Each primitive's generated code against its NumPy rule, with odd tails, at every vector width."""

import numpy as np
import pytest

import hybrid_ir as ir
from compiling import assert_same, check, fenced, normal, recurrence, window
from hybrid_codegen.compiled import Compiled

pytestmark = pytest.mark.usefixtures("every_width")
SPECIAL = [0, -0.0, 1, -1, 0.5, -2.5, 3, 1e-40, 70000, -3e9, 1e30, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", [dtype.name for dtype in ir.DTYPES if dtype.kind != "b"])
def test_arithmetic_is_exact(dtype):
    with np.errstate(all="ignore"):
        values = np.array(SPECIAL if "f" in dtype else [0, 1, -1, 7, -7, -128, -(2**31), -(2**63)]).astype(dtype)

    def operations(a, b):
        binary = [ir.elementwise(op, a, b) for op in ("add", "sub", "mul", "div", "rem", "max", "min", *ir.COMPARISONS)]
        return [*binary, -a, abs(a), ir.where(a > b, a, b), *(a.astype(other) for other in ir.DTYPES)]

    check(operations, values[:, None].copy(), values, gradients=False, tolerance=0)


@pytest.mark.parametrize("shape", [(), (1,), (5,), (67,), (3, 33), (2, 5, 3), (130, 129), (0, 3)])
def test_elementwise_chains(shape):
    check(lambda a, b: ir.tanh(a * b + 1) * ir.exp(-a * a) + ir.log(b * b + 2), normal(*shape), normal(*shape[-1:]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.transpose((2, 0, 1)) * 2,
        lambda x: (x + 1).transpose((0, 2, 1)).reshape((-1, 7)) * 2,
        lambda x: x[:, ::-1, ::2] + x[:, :, ::-2],
        lambda x: x[1, 2:, ::5] - x[0, :-2, ::5],
        lambda x: ir.pad(x * 2, [(1, 0), (0, 2), (3, 1)], 1.5),
        lambda x: ir.pad(x[:, :, ::2], [(0, 0), (1, 1), (1, 0)]),
        lambda x: ir.concat([x * 2, x[:, :0], x[:, :3], x.sum(1, keepdims=True)], 1),
        lambda x: x + ir.iota(x.shape, "float32") * ir.constant(np.arange(37), "float32"),
        lambda x: [x, x, x.reshape((-1,)), x.broadcast_to((2, *x.shape))],
        lambda x: ir.CumulativeSum()(x.mT),
        lambda x: ir.Gather(2)(x, ir.ArgSort(True)(x)),
        lambda x: ir.Gather(2)(x, ir.ArgSort(True, 1)(x)),
        lambda x: ir.Gather(2)(x, ir.ArgSort(False, (x.shape[2] + 1) // 2)(x)),
        lambda x: ir.take(x, (x[0, 0] * 9).astype("int32"), 1),
        lambda x: ir.Gather(1)(x, (x * 9).astype("int64")),
    ],
)
def test_views_and_indexing(function):
    check(function, normal(3, 7, 37))


@pytest.mark.parametrize("op", ["add", "max", "mul"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((3, 5), 1), ((3, 131), 1), ((131, 21), 0), ((5, 3, 7), (0, 2)), ((9001,), 0), ((601, 2, 3), 0), ((4, 0), 1)],
)
def test_reductions(op, shape, axes):
    check(lambda x: ir.reduce(op, x * 0.01 + 1, axes) * 2, normal(*shape), tolerance=1e-4)


@pytest.mark.parametrize("shape", [(4, 10), (301, 203), (7, 13, 300)])
def test_row_kernels_fuse_in_strips(shape):
    def softmax(x):
        grown = ir.exp(x - x.max(-1, keepdims=True))
        return grown / grown.sum(-1, keepdims=True)

    check(softmax, normal(*shape))


@pytest.mark.parametrize("weights", [0, 1])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((1, 1), (1, 1)), ((1, 33), (19, 33)), ((37, 5), (1, 5)), ((17, 33), (84, 33)), ((131, 300), (301, 300)),
        ((2, 1, 5, 9), (3, 4, 9)), ((3, 5003), (5, 5003)), ((5, 0), (3, 0)), ((1, 70), (1, 70)),
        ((37, 2503), (41, 2503)), ((403, 601), (409, 601)), ((1301, 9), (503, 9)),
    ],
)  # fmt: skip
def test_matrix_products(a, b, weights):
    check(lambda x, w: ir.tanh(x @ w.mT * 0.01 + 1), normal(*a), normal(*b), weights=weights)


@pytest.mark.parametrize("dtype", ["float64", "float16", "int32"])
def test_matrix_products_in_other_types(dtype):
    check(lambda x, w: x @ w, (normal(9, 21) * 3).astype(dtype), (normal(21, 35) * 3).astype(dtype))


@pytest.mark.parametrize(
    ("data", "weight", "options"),
    [
        ((2, 3, 11), (4, 3, 3), {}),
        ((1, 1, 32, 32), (6, 1, 5, 5), {}),
        ((35, 6, 9, 9), (5, 6, 5, 5), {"pad": 1}),
        ((1, 3, 23, 21), (40, 3, 7, 7), {"stride": 2, "pad": 3}),
        ((2, 17, 5, 6), (35, 17, 1, 1), {"stride": 2}),
        ((2, 6, 8, 9), (9, 2, 3, 2), {"dilation": (2, 3), "stride": (2, 3), "pad": (1, 2)}),
        ((2, 37, 9, 11), (37, 1, 3, 3), {"pad": 1}),
        ((1, 20, 9, 11), (40, 1, 3, 3), {"pad": 1, "stride": 2}),
        ((1, 4, 3, 5, 6), (2, 2, 3, 2, 2), {"stride": (1, 2, 2), "pad": (1, 0, 1)}),
        ((3, 48, 19, 22), (64, 48, 3, 3), {"pad": 1}),
        ((1, 35, 30, 7), (37, 35, 3, 3), {"pad": (0, 2)}),
        ((2, 5, 3, 4), (67, 5, 3, 2), {"pad": 1, "stride": (2, 1)}),
        ((1, 301, 5, 6), (35, 301, 3, 3), {"pad": 1, "stride": (1, 2)}),
    ],
)
def test_convolutions(data, weight, options):
    convolve = ir.Conv(window(weight[2:], **options), data[1] // weight[1])
    check(lambda x, w: ir.tanh(convolve(x, w) * 0.05), normal(*data), normal(*weight), weights=1, tolerance=5e-5)


@pytest.mark.parametrize(
    "geometry",
    [window((2, 2), 2), window((3, 3), 2, pad=1), window((2, 3), (3, 1), high=1), window((6, 5), 2, pad=2)],
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_pooling(geometry, channels_last):
    def pool(x):
        x = x.transpose((0, 3, 1, 2)) if channels_last else x
        return ir.Unfold(geometry, -np.inf)(x).max((-1, -2)), ir.Unfold(geometry)(x).mean((-1, -2))

    check(pool, normal(2, 10, 8, 18))


@pytest.mark.parametrize("reverse", [False, True])
def test_loops(reverse):
    check(recurrence(reverse), normal(5, 3, 19), normal(3, 19), normal(19, 19), weights=1)


def test_updates_see_only_old_values():
    a, b, c, d = inputs = [ir.placeholder((70, 70), "float32") for _ in range(4)]
    momentum = b * 0.9 + c
    graph = ir.Graph(inputs, [a + 0], {0: a - momentum, 1: momentum, 2: c.mT + d @ a, 3: c})
    results = []
    for runner in Compiled(graph), ir.Interpreted(graph):
        arrays = [normal(70, 70) + n for n in range(4)]
        results.append(runner(arrays) + arrays)
    assert_same(*results)


def test_random_numbers_match_the_interpreter():
    check(lambda key: ir.uniform(key, (5, 21)), np.array(12345), tolerance=0)


def test_callbacks_run_between_kernels():
    double = ir.Callback(lambda x: [x * 2], (ir.TensorType((3, 2), np.dtype("float32")),))
    check(lambda x: double.apply(x.mT + 1)[0] * 3, normal(2, 3), gradients=False)


@pytest.mark.parametrize("rows", [211, 256, 1009])
def test_a_state_is_replaced_once_in_each_step(rows):
    def normalised(xs, start):
        def step(state, items):
            grown = ir.tanh(state[0] * 3 + items[0])
            return [grown - grown.mean(1, keepdims=True)], []

        return ir.scan(step, [start], [xs], 3)[0]

    check(normalised, normal(3, rows, 100), normal(rows, 100), gradients=False)


def test_an_output_lends_its_memory_until_it_is_written():
    def layers(x, w):
        return (ir.tanh(w * x.sum(0)) @ w).sum(0) * w  # two arrays as large as the result are alive at once

    x, w = normal(520, 520), normal(520, 520) / 23
    compiled = check(layers, x, w, weights=1, gradients=False)
    assert compiled.arena_bytes < 1.5 * x.nbytes
    (wanted,), call = compiled([x, w]), compiled.bind([w])
    assert_same(call([x], (), None, [x]), [wanted], 0)


def test_an_output_lends_no_memory_while_an_input_is_still_to_be_read():
    x, w = normal(520, 520), normal(520, 520) / 23
    compiled = check(lambda x, w: ir.tanh((x @ w).mT @ x).mT @ w, x, w, weights=1, gradients=False)
    (wanted,), call = compiled([x, w]), compiled.bind([w])
    assert_same(call([x], (), None, [x]), [wanted], 0)


@pytest.mark.parametrize(("rows", "columns", "batch"), [(192, 256, 20), (1031, 64, 300), (257, 131, 9)])
def test_an_update_in_the_epilogue_of_its_gradient_happens_once_and_after_the_old_value_is_read(rows, columns, batch):
    shapes = (batch, rows), (batch, columns), (rows, columns), (rows, columns)
    slope, x, weight, momentum = inputs = [ir.placeholder(shape, "float32") for shape in shapes]
    moved = momentum * 0.9 - slope.mT @ x
    graph, results = ir.Graph(inputs, [slope @ weight], {2: weight + moved, 3: moved}), []
    for runner in Compiled(graph), ir.Interpreted(graph):
        arrays = [fenced(normal(*shape) + n) for n, shape in enumerate(shapes)]
        results.append(runner(arrays) + arrays)
    assert_same(*results)
    assert columns % 64 or "and update" in Compiled(graph).explain("fusion")
