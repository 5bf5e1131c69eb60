"""The products of `mx.np`, against NumPy."""

import math

import numpy as onp
import pytest

import hybrid as mx
from hybrid import MXNetError, gluon, np
from hybrid._ops.contraction_order import contraction_order
from numpy_checks import DTYPES, Expressions, check, check_gradients, check_sizes, draw, generator, np_mode

__all__ = ["np_mode"]

PRODUCTS = [
    *(f"np.{name}(a, b)" for name in ("dot", "matmul", "inner", "outer", "vdot", "kron", "tensordot")),
    *("a @ b", "a.dot(b)", "np.tensordot(a, b, 0)", "np.tensordot(a, b, 1)", "np.tensordot(a, b, (0, -1))"),
    "np.tensordot(a, b, ([1, 0], [0, -1]))",
]


def whole(random, shape, dtype):
    """Whole numbers, so that the order of a sum does not matter."""
    return draw(random, shape, dtype if dtype in ("uint8", "bool") else "int8").astype(dtype)


@pytest.mark.parametrize("seed", range(60))
def test_products_take_any_ranks_and_dtypes(seed):
    random = generator("products", seed)
    lengths = random.choice([0, 1, 2, 3], 2, p=[0.1, 0.2, 0.3, 0.4])
    shapes = [random.choice(lengths, random.randint(4), p=[0.8, 0.2]) for _ in range(2)]
    assert check(PRODUCTS, *(whole(random, shape, random.choice(DTYPES)) for shape in shapes), hybridize=seed < 4)


def test_cross():
    random = generator("cross")
    a, b, c = draw(random, (4, 3)), draw(random, (2, 1, 3), "int32"), draw(random, (3, 4))
    crosses = ["np.cross(a, b, axisc=0)", "np.cross(a, c, axisb=0)", "np.cross(c, c * c, axis=0)"]
    assert check(crosses, a, b, c, hybridize=False) == 3
    # Newer NumPy refuses vectors of two elements, which stand for those whose third is 0.
    x, y, flat = mx.np.array(a), mx.np.array(b), onp.array([1, 1, 0], "float32")
    for ours, wanted in (
        (mx.np.cross(x[:, :2], y), onp.cross(a * flat, b)),
        (mx.np.cross(x, y[..., :2]), onp.cross(a, b * flat)),
        (mx.np.cross(x[0, :2], x[1, :2]), onp.cross(a[0], a[1])[2]),
    ):
        onp.testing.assert_allclose(ours.asnumpy(), wanted.astype("float32"), 1e-5, 1e-5, strict=True)


def random_einsum(random, count):
    extents = dict(zip("abcdE", random.choice([0, 1, 2, 3], 5, p=[0.04, 0.16, 0.4, 0.4]), strict=True))
    inputs = ["".join(random.choice(list(extents), random.randint(4))) for _ in range(count)]
    shapes = [tuple(extents[label] for label in labels) for labels in inputs]
    output = "".join(x for x in random.permutation(sorted(set("".join(inputs)))) if random.uniform() < 0.5)
    if random.uniform() < 0.4:
        shapes = [shape + [(), (2,), (3, 1), (3, 2)][random.randint(4)] for shape in shapes]
        inputs, output = [f"{labels}..." for labels in inputs], f"...{output}"
    return ",".join(inputs) + (f"->{output}" if random.uniform() < 0.7 else ""), shapes


@pytest.mark.parametrize("seed", range(80))
def test_einsum(seed):
    random = generator("einsum", seed)
    equation, shapes = random_einsum(random, count := random.randint(1, 5))
    arrays = [whole(random, shape, random.choice(DTYPES[1:])) for shape in shapes]
    assert check([f"np.einsum({equation!r}, {', '.join('abcd'[:count])})"], *arrays, hybridize=seed < 4)


def test_einsum_takes_lists_of_labels():
    random = generator("labels")
    forms = ["a, [30, 1], b, [1, 2]", "a, [0, ...], b, [..., 2], [2, ..., 0]", "a, [0, 1], []", "'i j, jk', a, b"]
    expressions = [f"np.einsum({form}, optimize='greedy')" for form in forms]
    assert check(expressions, draw(random, (2, 3)), draw(random, (3, 4)), hybridize=False) == len(forms)


def test_partial_products_do_not_overflow():
    halves = [onp.full(2, value, "float16") for value in (300, 300, 1e-3)]
    check(["np.einsum('i,i,i', a, b, c)"], *halves, hybridize=False)
    reaches = np.array(onp.pad(onp.ones((30, 30), bool), (0, 1)))
    for power in (np.linalg.multi_dot([reaches] * 30), np.linalg.matrix_power(reaches, 100)):
        onp.testing.assert_array_equal(power.asnumpy(), reaches.asnumpy())


def multiplications(equation, **extents):
    left, output = equation.split("->")
    inputs = left.split(",")

    def labels(group):
        outside = output + "".join(x for at, x in enumerate(inputs) if at not in group)
        return {label for at in group for label in inputs[at] if label in outside}

    steps = contraction_order(inputs, output, extents)
    return sum(math.prod(extents[label] for label in labels(a) | labels(b)) for a, b in steps)


def test_the_order_looks_past_the_cheapest_pair():
    # The cheapest first step is the outer product of the ends, which is of no use.
    assert multiplications("a,ab,bc,cd,d->", a=50, b=100, c=100, d=50) == 20_050
    assert multiplications("a,ab,bc,c->", a=50, b=100, c=50) == 10_050


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_long_chain_starts_at_its_vector(shuffled):
    letters = "abcdefghijklm"
    links = [letters[at : at + 2] for at in range(len(letters))]
    links = generator("chain").permutation(links) if shuffled else links
    assert multiplications(f"{','.join(links)}->a", **dict.fromkeys(letters, 100)) == 12 * 100**2


def test_gradients():
    random = generator("gradients")
    arrays = [draw(random, shape, "float64") for shape in [(2, 1, 3, 3), (4, 3, 2), (3,), ()]]
    products = ["a @ b", "np.dot(d, b)", "np.dot(a, b)", "np.kron(c, b)", "np.cross(a, c)", "np.inner(a, c)"]
    check_gradients([*products, "np.einsum('...ii,i,->...', a, c, d)"], *arrays, hybridize=False)
    check_gradients(["a @ b, np.einsum('xyii,kij,i->kj', a, b, c)"], *arrays)


def test_sizes_vary():
    random = generator("sizes")
    cases = [[draw(random, (rows, 3)), draw(random, (3, rows + 1))] for rows in (2, 5, 7, 4)]
    products = ["np.dot(a, b)", "np.outer(a, b)", "np.kron(a, b)", "np.einsum('ij,jk,lk->il', a, b, b)"]
    check_sizes(products, *cases)


@pytest.mark.parametrize(
    "expression",
    [
        *("a @ a", "np.dot(a, a)", "np.matmul(a, 2)", "np.vdot(a, a[0])", "np.inner(a, a[:, :1])", "np.cross(a, b)"),
        *(f"np.tensordot(a, a, {axes})" for axes in (-1, 3, "([0, 0], [0, 0])", "([0, 1], [1, 0])", "([0], [0, 1])")),
        *("np.tensordot(a, a, [0])", "np.einsum('ij,ji', a, a)", "np.einsum('ij', a, a)", "np.einsum('ii', a)"),
        *("np.einsum(a, [0, 52])", "np.einsum(a, [0, -1])", "np.einsum('ij')", "np.einsum('...i->i', a)"),
    ],
)
def test_misfits_are_refused(expression):
    with pytest.raises((MXNetError, ValueError)):
        Expressions(expression)(np.array(onp.ones((2, 3))), np.array(onp.ones(4)))


class Layer(gluon.HybridBlock):
    def __init__(self, product, shape):
        super().__init__()
        self.product, self.weight = product, self.params.get("weight", shape=shape, allow_deferred_init=True)

    def hybrid_forward(self, F, x, weight):
        return eval(self.product, {"np": F.np, "x": x, "w": weight})


@pytest.mark.usefixtures("np_mode")
@pytest.mark.parametrize(
    ("product", "shape"),
    [
        *((product, (-1, 48)) for product in ("np.dot(x, w)", "x @ w", "np.tensordot(x, w, 1)")),
        *((product, (48, -1)) for product in ("np.inner(x, w)", "np.einsum('oi,...i->...o', w, x)")),
    ],
)
def test_a_weight_is_inferred_and_found(product, shape):
    layer, x = Layer(product, shape), np.array(draw(generator("layer"), (2, 3, 64)))
    layer.initialize()
    exact = layer(x).asnumpy()
    assert layer.weight.shape == tuple(64 if extent < 0 else extent for extent in shape)
    narrow = mx.optimize(layer, "int8")
    assert [x.precision for x in narrow.precision_report.layers] == ["int8"]
    assert 0 < abs(narrow(x).asnumpy() - exact).max() < 0.1


@pytest.mark.usefixtures("np_mode")
@pytest.mark.parametrize(
    ("scores", "mixed"),
    [
        ("np.einsum('bqhd,bkhd->bhqk', a, b)", "np.einsum('bhqk,bkhd->bqhd', {}, c)"),
        ("a.transpose(0, 2, 1, 3) @ b.transpose(0, 2, 3, 1)", "{} @ c.transpose(0, 2, 1, 3)"),
    ],
)
def test_attention_is_fused(scores, mixed):
    random = generator("attention")
    arrays = [np.array(draw(random, (2, 40, 3, 16))) for _ in range(3)] + [np.array(onp.tri(40, dtype=bool))]
    block = Expressions(mixed.format(f"npx.softmax(np.where(d, {scores} / 4, -1e9))"))
    wanted = block(*arrays)[0][0].asnumpy()
    block.hybridize()
    onp.testing.assert_allclose(block(*arrays)[0][0].asnumpy(), wanted, atol=1e-4)
    assert "attention" in mx.explain(block, *arrays)
