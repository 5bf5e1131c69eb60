"""`np.random` and `npx.random`."""

import numpy as onp
import pytest

import hybrid as mx
from hybrid import autograd, np, npx
from numpy_checks import Expressions, evaluate, np_mode  # noqa: F401

DRAWS = 5000
# The same call serves NumPy, with `n` for the size.
DISTRIBUTIONS = """uniform(-1,3,n) normal(2,.5,n) lognormal(.5,.3,n) exponential(2,n) gumbel(1,2,n) logistic(1,2,n)
pareto(3,n) power(3,n) rayleigh(2,n) weibull(1.5,n) gamma(3,2,n) gamma(.2,1,n) chisquare(3,n) beta(2,3,n) beta(.3,.1,n)
randint(-2,6,n) randint([0,10],[3,14],(n//2,2)) choice(7,n) choice([4,5,9],n,p=[.2,0,.8])
choice(99,n,p=onp.arange(99)/4851) multinomial(10,[.3,.1,.1],n)[:,2] normal([0,9],[1,2],(n//2,2))
beta([1,2],3,(n//2,2)) multivariate_normal([1,2],[[2,1],[1,3]],n)@[1,-2]"""


def _distance(ours, numpys):
    """The largest gap between the two cumulative distributions."""
    ours, numpys = onp.sort(ours.ravel()), onp.sort(numpys.ravel().astype(ours.dtype))
    places = onp.concatenate([ours, numpys])
    return abs(ours.searchsorted(places, "right") - numpys.searchsorted(places, "right")).max() / len(ours)


@pytest.mark.parametrize("call", DISTRIBUTIONS.split())
def test_samples_are_distributed_as_numpys(call):
    np.random.seed(0)
    ours, numpys = (eval(f"r.{call}", {"r": r, "n": DRAWS, "onp": onp}) for r in (np.random, onp.random.RandomState(0)))
    assert type(ours) is np.ndarray
    assert ours.shape == numpys.shape
    assert _distance(ours.asnumpy(), numpys) < 0.04


def test_shapes_and_dtypes():
    r, column, empty = np.random, np.array([[1], [2], [3]]), np.array([])
    cases = [
        (r.uniform(), (), "float32"),
        (r.randint(5), (), "int64"),
        (r.randint(2, size=np.array(3, "int32"), dtype=bool), (3,), "bool"),
        (r.randint(column.astype("int32"), 9, dtype="int8"), (3, 1), "int8"),
        (r.choice(np.array([1, 2], "int8")), (), "int8"),
        (r.permutation(np.array(3, "int64")), (3,), "int64"),
        (r.choice(0, 0), (0,), "int64"),
        (r.randn(2, 0), (2, 0), "float32"),
        (r.normal(column.astype("int64"), [1, 2], dtype="float16"), (3, 2), "float16"),
        (r.gamma(empty), (0,), "float32"),
        (r.beta(2, column, dtype="float64"), (3, 1), "float64"),
        (r.multinomial(0, np.array([0.5, 0.5]), (2, 3)), (2, 3, 2), "int64"),
        (
            r.multivariate_normal([0, 0], onp.ones((4, 1, 1), "float32") * onp.eye(2, dtype="f"), 3),
            (3, 4, 2),
            "float32",
        ),
        (r.uniform(out=np.array([1, 2], "float64")), (2,), "float64"),
        (npx.random.uniform_n(0, column, 2), (2, 3, 1), "float32"),
        (npx.random.normal_n(), (), "float32"),
        (npx.random.bernoulli(logit=column, dtype="bool"), (3, 1), "bool"),
    ]
    assert [(x.shape, x.dtype) for x, _, _ in cases] == [(shape, dtype) for _, shape, dtype in cases]
    assert r.normal(ctx=npx.cpu(1)).ctx == r.normal(np.array(1, ctx=npx.cpu(1))).ctx == npx.cpu(1)


def test_beta_of_tiny_parameters_does_not_underflow():
    np.random.seed(0)
    assert np.random.beta(1e-3, 3e-3, 2000).asnumpy().mean() == pytest.approx(0.25, abs=0.04)


def test_bernoulli():
    npx.seed(0)
    assert npx.random.bernoulli([0, 1], size=(99, 2)).asnumpy().sum(0).tolist() == [0, 99]
    assert npx.random.bernoulli(logit=1, size=5000).asnumpy().mean() == pytest.approx(0.731, abs=0.03)


def test_drawing_without_replacement():
    np.random.seed(0)
    drawn = onp.array([np.random.choice(4, 2, False, [0.6, 0, 0.3, 0.1]).tolist() for _ in range(400)])
    assert (drawn[:, 0] != drawn[:, 1]).all()
    assert 1 not in drawn
    assert (drawn[:, 0] == 0).mean() == pytest.approx(0.6, abs=0.08)
    rows = np.array(onp.arange(40).reshape(20, 2))
    copy, items = np.random.permutation(rows), list(range(20))
    np.random.shuffle(rows)
    np.random.shuffle(items)
    for order in copy[:, 0] // 2, rows[:, 1] // 2, np.random.permutation(20), onp.array(items):
        assert order.tolist() != sorted(order.tolist()) == list(range(20))


def test_bisecting_finds_the_positions_that_comparing_does(monkeypatch):
    chances = onp.random.RandomState(0).uniform(-1, 1, (3, 128)).clip(0)
    found = []
    for few in 64, 999:
        monkeypatch.setattr("hybrid._ops.sampling._FEW_POSITIONS", few)
        mx._array.eager.forget_traces()
        mx.random.seed(1)
        found.append(mx.nd.random.multinomial(mx.nd.array(chances), 200).asnumpy())
    onp.testing.assert_array_equal(*found)


@pytest.mark.usefixtures("np_mode")
@pytest.mark.filterwarnings("error")
def test_hybridized_draws_are_the_eager_ones_for_all_sizes():
    calls = "uniform(size=a.shape) normal(a,2) gumbel(1,a) randint(0,a.shape[0],a.shape) choice(a,3,p=a) rand()"
    expressions = [f"np.random.{call}" for call in calls.split()]
    expressions += ["npx.random.bernoulli(.5, size=a.shape)", "npx.random.normal_n(a, 1, (a.shape[0], 2))"]
    block = Expressions(*expressions)
    block.hybridize()
    for length in 3, 5, 9:
        a = np.array(onp.arange(1.0, length + 1), "float32")
        npx.seed(length)
        eager = [evaluate(expression, np, [a])[0] for expression in expressions]
        npx.seed(length)
        for (got,), wanted in zip(block(a), eager, strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
            onp.testing.assert_allclose(got.asnumpy(), wanted.asnumpy(), 1e-5, 1e-5)
    assert len({id(call.program) for call in block._cache.calls.values()}) <= 2
    assert onp.isnan(block(-a)[2][0].asnumpy()).all()


@pytest.mark.parametrize(
    "call",
    "normal(a,a) lognormal(a,.1) exponential(a) gumbel(a,a) logistic(0,a) pareto(a) rayleigh(a) weibull(a)".split(),  # noqa: SIM905
)
def test_gradients_are_those_of_the_same_noise(call):
    def draw(a):
        np.random.seed(3)
        return eval(f"r.{call}", {"r": np.random, "a": a})

    a = np.array([1.5, 2, 3])
    a.attach_grad()
    with autograd.record():
        samples = draw(a)
    samples.backward()
    onp.testing.assert_allclose(a.grad.asnumpy(), (draw(a + 0.01) - draw(a - 0.01)).asnumpy() / 0.02, 2e-3, 1e-3)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("r.normal(0, -1)", "scale must not be negative"),
        ("r.weibull(np.array([1, 0]))", "a must be positive"),
        ("r.beta(1, [0])", "b must be positive"),
        ("r.normal([1, 2], size=3)", "do not broadcast"),
        ("r.uniform(size=-1)", "size must be"),
        ("r.uniform(dtype='int32')", "float type"),
        ("r.randint(3, 3)", "below high"),
        ("r.randint(999, dtype='int8')", "no range of int8"),
        ("r.choice(3, 4, replace=False)", "without replacement"),
        ("r.choice(3, 2, False, [1, 0, 0])", "not zero"),
        ("r.choice(3, p=[1, 0])", "p must have the shape"),
        ("r.choice(0)", "nothing to draw"),
        ("r.multinomial(3, [.7, .7, 0])", "more than 1"),
        ("r.shuffle(mx.sym.var('a').as_np_ndarray())", "permutation"),
        ("npx.random.bernoulli(2)", "from 0 to 1"),
        ("npx.random.bernoulli()", "either"),
    ],
)
def test_refusals(call, error):
    with pytest.raises((ValueError, mx.MXNetError), match=error):
        eval(call, {"r": np.random, "np": np, "npx": npx, "mx": mx})
