"""One compile for all sizes against the interpreter at each: around every tile's edge, and far from the hints."""

import itertools

import numpy as np
import pytest

import hybrid_ir as ir
from compiling import check_sizes, recurrence, window
from graph_helpers import Function
from hybrid import nd
from hybrid_codegen.compiled import Compiled
from hybrid_codegen.costs import AVX2
from hybrid_codegen.target import current_target

pytestmark = pytest.mark.usefixtures("every_width")
LENGTHS = [*range(18), 23, 31, 32, 33, 65, 131]
PAIRS = [(0, 0), (0, 5), (5, 0), (1, 1), (1, 19), (19, 1), (3, 4), (7, 16), (16, 7), (33, 35)]


def softmax(x):
    grown = ir.exp(x - x.max(-1, keepdims=True))
    return grown / grown.sum(-1, keepdims=True)


@pytest.mark.parametrize("shape", [("n",), ("n", 3), (3, "n"), ("n", 64)])
def test_elementwise_chains(shape):
    check_sizes(lambda a, b: ir.tanh(a * b + 1) * ir.exp(-a * a), [shape, shape[-1:]], {"n": 40}, LENGTHS)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.transpose((2, 0, 1)) * 2,
        lambda x: (x + 1).transpose((0, 2, 1)).reshape((x.size,)) * 2,
        lambda x: [x[:, ::-1, ::2], x[:, 1:, ::-3], x[:, -2:, :4]],
        lambda x: ir.pad(x * 2, [(1, 0), (0, 2), (3, x.shape[1])], 1.5),
        lambda x: ir.concat([x * 2, x[:, :3], x.sum(1, keepdims=True)], 1),
        lambda x: x + ir.iota(x.shape, "float32") / (x.shape[1] + 1),
        lambda x: [x, x.broadcast_to((x.shape[2], *x.shape))],
        lambda x: ir.CumulativeSum()(x.mT),
        lambda x: ir.Gather(2)(x, ir.ArgSort(True)(x)),
        lambda x: ir.Gather(2)(x, ir.ArgSort(True, ir.smaller(x.shape[2], 1))(x)),
        lambda x: ir.Gather(2)(x, ir.ArgSort(False, (x.shape[2] + 1) // 2)(x)),
        lambda x: ir.Gather(1)(x, ir.constant(2).broadcast_to(x.shape)),
        lambda x: ir.pad(ir.Gather(1)(x, ir.constant(2).broadcast_to(x.shape)), [(0, 0), (0, 1), (0, 0)], 1.5),
    ],
)
def test_views_and_indexing(function):
    check_sizes(function, [(3, "n", "m")], {"n": 20, "m": 30}, PAIRS)


@pytest.mark.parametrize("hint", [8, 700])
@pytest.mark.parametrize(
    ("op", "axes"), [("add", 0), ("add", 2), ("add", (0, 2)), ("add", None), ("max", 2), ("mul", 0)]
)
def test_reductions(op, axes, hint):
    calls = [*PAIRS, (601, 2), (2, 5003)]
    function = lambda x: ir.reduce(op, x * 0.01 + 1, axes) * 2  # noqa: E731
    check_sizes(function, [("n", 5, "m")], {"n": hint, "m": hint}, calls, gradients=op != "max", tolerance=1e-4)


@pytest.mark.parametrize(
    ("function", "limit"), [(lambda x: x.sum(0), 1e-5), (lambda x: x.sum(), 1e-5), (lambda x: x.mT @ x, 1e-4)]
)
def test_a_sum_far_longer_than_its_hint_stays_accurate(function, limit):
    sizes = ir.Sizes([ir.Size("n", 8, 8)])
    x = ir.placeholder((sizes["n"], 8), "float32")
    graph = sizes.settle(lambda: ir.Graph([x], [function(x)]))
    data = np.full((1 << 22, 8), 0.1, "float32")
    (got,), (wanted,) = Compiled(graph)([data], data.shape[:1]), function(data.astype("float64")).reshape(1, -1)
    np.testing.assert_allclose(got.ravel(), wanted, rtol=limit)


@pytest.mark.parametrize("shape", [("n", 203), (7, "n", "n"), (301, "n")])
def test_row_kernels_fuse_in_strips(shape):
    compiled = check_sizes(softmax, [shape], {"n": 200}, [*LENGTHS, 301])
    assert "in strips" in compiled.explain("fusion")


@pytest.mark.parametrize("weights", [0, 1])
@pytest.mark.parametrize(("depth", "columns", "hint"), [(33, 19, 8), (70, 1, 50), (601, 130, 400), (9, 503, 1301)])
def test_products_of_any_number_of_rows(depth, columns, hint, weights):
    function = lambda x, w: ir.tanh(x @ w.mT * 0.01 + 1)  # noqa: E731
    check_sizes(function, [("n", depth), (columns, depth)], {"n": hint}, [*LENGTHS, 467], weights=weights)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_attention(dtype):
    function = lambda q, k, v: softmax(q @ k.mT * 0.2) @ v  # noqa: E731
    shapes = [(2, "n", 24), (2, "m", 24), (2, "m", 24)]
    check_sizes(function, shapes, {"n": 90, "m": 90}, [*PAIRS, (70, 131)], dtype=dtype)


def test_a_product_whose_every_axis_varies():
    calls = [*itertools.product([0, 1, 7, 37], repeat=3), (3, 5003, 2)]
    check_sizes(lambda a, b: a @ b, [("n", "k"), ("k", "m")], {"n": 40, "k": 3000, "m": 40}, calls)


def test_a_part_of_the_weights_that_varies_is_not_packed():
    function = lambda x, w: [x @ w[: x.shape[1]], x[:, :1] * w[x.shape[1] : x.shape[1] + 1].sum()]  # noqa: E731
    check_sizes(function, [(20, "n"), (40, 33)], {"n": 30}, [1, 2, 17, 39], weights=1)


@pytest.mark.parametrize(
    ("channels", "weight", "options"),
    [
        (1, (6, 1, 5, 5), {"pad": 2}),
        (3, (40, 3, 7, 7), {"stride": 2, "pad": 3}),
        (17, (35, 17, 1, 1), {"stride": 2}),
        (20, (20, 1, 3, 3), {"pad": 1}),
        (20, (40, 1, 3, 3), {"pad": 1, "stride": 2}),
        (48, (64, 48, 3, 3), {"pad": 1}),
        (5, (131, 5, 3, 3), {"pad": 1, "stride": 2}),
    ],
)
@pytest.mark.parametrize("hints", [(2, 3, 3), (8, 30, 30)])
def test_convolutions(channels, weight, options, hints):
    convolve = ir.Conv(window(weight[2:], **options), channels // weight[1])
    calls = [(0, 4, 4), (1, 1, 1), (1, 2, 5), (3, 9, 4), (2, 7, 18), (9, 3, 13)]
    function = lambda x, w: ir.tanh(convolve(x, w) * 0.05)  # noqa: E731
    shapes = [("n", channels, "h", "w"), weight]
    check_sizes(function, shapes, dict(zip("nhw", hints, strict=True)), calls, weights=1, tolerance=5e-5)


def test_winograd_gives_both_gradients_at_any_size():
    convolve = ir.Conv(window((3, 3), pad=1))

    def gradients(x, w):
        result = convolve(x, w)
        return ir.gradients([result], [result], [x, w])

    shapes, calls = [("n", 64, "h", "w"), (64, 64, 3, 3)], [(0, 4, 4), (1, 1, 1), (3, 9, 4), (2, 7, 18)]
    compiled = check_sizes(gradients, shapes, {"n": 8, "h": 30, "w": 30}, calls, gradients=False, tolerance=5e-5)
    assert "winograd filter gradient" in compiled.explain("fusion")


def test_an_operand_that_is_broadcast_from_far_apart_is_transposed():
    compiled = check_sizes(lambda a, b: a.mT @ b, [("n", 515), ("n", 520)], {"n": 90}, [0, 1, 37], gradients=False)
    assert compiled.explain("fusion").count("pack [") == 1 + (current_target().costs is AVX2)


@pytest.mark.parametrize("geometry", [window((2, 2), 2), window((3, 3), 2, pad=1), window((6, 5), 2, pad=2)])
@pytest.mark.parametrize("channels_last", [False, True])
def test_pooling(geometry, channels_last):
    def pool(x):
        x = x.transpose((0, 3, 1, 2)) if channels_last else x
        return ir.Unfold(geometry, -np.inf)(x).max((-1, -2)), ir.Unfold(geometry)(x).mean((-1, -2))

    shape = (2, "h", "w", 10) if channels_last else (2, 10, "h", "w")
    check_sizes(pool, [shape], {"h": 20, "w": 20}, [(2, 2), (3, 5), (8, 19), (19, 8)])


@pytest.mark.parametrize("reverse", [False, True])
def test_loops(reverse):
    shapes = [("t", "n", 19), ("n", 19), (19, 19)]
    check_sizes(recurrence(reverse), shapes, {"t": 9, "n": 9}, PAIRS[:-1], weights=1)


@pytest.mark.parametrize("size", [1 << 17, 1 << 40, (1 << 63) - 1, -1])
def test_sizes_whose_products_overflow_are_refused(size):
    sizes = ir.Sizes([ir.Size("n", 8, 8)])
    x = ir.placeholder((1,), "float32")
    graph = sizes.settle(lambda: ir.Graph([x], [x.broadcast_to([sizes["n"]] * 3).sum()]))
    compiled = Compiled(graph)
    assert compiled([np.ones(1, "float32")], [5]) == [125]
    with pytest.raises(ValueError, match=f"n={size}"):
        compiled([np.ones(1, "float32")], [size])


@pytest.mark.parametrize("size", [1 << 31, 1 << 32, 1 << 40])
def test_a_block_refuses_an_empty_input_whose_other_axis_overflows_a_product(size):
    block = Function(lambda F, x: F.broadcast_mul(x.sum(0).expand_dims(0), x.sum(0).expand_dims(1)).sum())
    block.hybridize(dynamic={"data": {0: "n", 1: "m"}})
    assert block(nd.ones((2, 3))).asscalar() == 36
    with pytest.raises(ValueError, match=f"m={size}"):
        block(nd.zeros((0, size)))


def test_a_size_whose_value_overflows_in_a_formula_is_refused():
    sizes = ir.Sizes([ir.Size("n", 1, 1)])
    graph = sizes.settle(lambda: ir.Graph([], [ir.constant(sizes["n"] * 2**61 // (2**61 + 1))]))
    compiled = Compiled(graph)
    assert compiled([], [3]) == [2]
    with pytest.raises(ValueError, match="too large"):
        compiled([], [4])
