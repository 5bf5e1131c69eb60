"""Small eager calls: replayed graphs against the interpreter, and the shortcut that a repeated call takes."""

import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import hybrid_runtime
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
import hybrid_ir as ir
from compiling import trace
from hybrid import autograd, nd
from hybrid._array import eager
from hybrid._exec.replay import light_executor
from hybrid_ir.primitives.elementwise import _RULES

WILD = [np.nan, np.inf, -np.inf, 0, -0.0, -1, 1, 0.5, 2.5, -7, 300, 1e6, -3e9, 2.0**31, 2.0**63, -1e30, 1e-40]


def sample(shape, dtype="float32", seed=0):
    values = np.random.default_rng(seed).normal(0, 3, shape)
    return np.asarray(
        values > 0 if dtype == "bool" else values.astype("int64") if "int" in str(dtype) else values, dtype
    )


def wild(dtype):
    with np.errstate(all="ignore"):
        return ir.Cast(np.dtype(dtype)).evaluate(np.array(WILD))


def check(function, *arrays, rtol=0):
    graph = trace(function, arrays)
    replay, before = light_executor(graph), [array.copy() for array in arrays]
    assert isinstance(replay, hybrid_runtime.Replay)
    results = replay(arrays)
    for got, wanted in zip(results, ir.Interpreted(graph)(arrays), strict=True):
        assert_allclose(got, wanted, rtol=rtol, strict=True) if rtol else assert_array_equal(got, wanted, strict=True)
        assert got.flags.c_contiguous and got.flags.writeable
    assert not any(itertools.starmap(np.shares_memory, itertools.combinations([*results, *arrays], 2)))
    for array, original in zip(arrays, before, strict=True):
        assert_array_equal(array, original)


@pytest.mark.parametrize("dtype", ir.DTYPES, ids=str)
def test_elementwise_work_and_casts_give_numpys_values(dtype):
    x = wild(dtype)
    for op, rule in _RULES.items():
        if dtype.kind in rule.kinds:
            count = getattr(rule.evaluate, "nin", 2 if op in ("div", "shr") else 1)
            other = np.arange(5).astype(dtype) if op in ("shl", "shr") else x.copy()
            check(lambda *operands, op=op: [ir.elementwise(op, *operands)], *[x[:, None], other][:count])
    check(lambda x: [ir.Cast(target)(x) for target in ir.DTYPES], x)
    if dtype.kind != "b":
        check(lambda x: [ir.Bitcast(np.dtype(f"u{dtype.itemsize}"))(x[::-2])], x)
    check(lambda x, y, chosen: [ir.where(chosen, x, y), ir.where(chosen, x, 0)], x, x[:3, None].copy(), x > 0)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
@pytest.mark.parametrize("width", [4, 8])
def test_elementwise_work_on_a_few_columns(dtype, width):
    x = abs(sample((40, width), dtype)) + 1
    for op, rule in _RULES.items():
        if x.dtype.kind in rule.kinds:
            count = getattr(rule.evaluate, "nin", 2 if op in ("div", "shr") else 1)
            check(lambda x, op=op, count=count: [ir.elementwise(op, *[x[:, :2], x[:, 1:3]][:count])], x, rtol=1e-6)


@pytest.mark.parametrize("dtype", ir.DTYPES, ids=str)
@pytest.mark.parametrize("shape", [(3, 4, 5), (2, 19, 3), (11, 1, 37)])
def test_reductions_over_any_axes_of_any_view(dtype, shape):
    subsets = [axes for count in (1, 2, 3) for axes in itertools.combinations(range(3), count)]

    def reductions(x):
        views = x, x.transpose((2, 0, 1)), x[::-1, ::2], x[:1].broadcast_to(shape)
        return [ir.Reduce(op, axes)(view) for op in ("add", "mul", "max", "min") for axes in subsets for view in views]

    x = sample(shape, dtype)
    if dtype.kind == "f":
        x = (1 + x / 100).astype(dtype)
    check(reductions, x, rtol=8 * np.finfo(dtype).resolution if dtype.kind == "f" else 0)


def test_a_maximum_finds_nan_and_a_sum_keeps_small_terms():
    x = np.ones((9, 40), "float32")
    x[np.arange(8), np.arange(8) * 5] = np.nan
    check(lambda x: [x.max(0), x.max(1), x.min(1), x.sum(1)], x)
    check(lambda x: [x.sum(0), x.mT.sum(1), x.sum()], np.array([[2**24] * 9, *[[1] * 9] * 100], "float32"))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "uint8"])
def test_moves_products_and_lookups(dtype):
    x, y = (np.rint(sample(shape, dtype, seed)).astype(dtype) for seed, shape in enumerate([(2, 5, 9), (9, 3)]))
    window = ir.Window((2, 3), (2, 1), (1, 2), (1, 0), (0, 2))
    check(lambda x: [x, x, x.reshape((10, 9)), x.mT.reshape((-1,)), x[1], x[:, ::-2, 3:], x[0, 0, 0]], x)
    check(lambda x: [(y := x + x), y, y.reshape((90,)), y.mT, y[0], y[::-1]], x)
    check(lambda x: [ir.concat([x, x[:, :2], x[:, ::-1]], 1), ir.pad(x, [(0, 1), (2, 0), (1, 1)], 3)], x)
    check(lambda x: [windows := ir.Unfold(window, 1)(x), ir.Fold(window, (5, 9))(windows)], x)
    check(lambda x, y: [x @ y, y.mT @ x.mT, x[:, :1] @ y[:, :1], x[..., :1] @ y[:1], x[..., ::-1] @ y], x, y)
    for axis, shape in (0, (3, 1, 1)), (1, (2, 7, 9)), (2, (1, 1, 20)), (2, (2, 5, 1)):
        gather, scatter = ir.Gather(axis), ir.ScatterAdd(axis)
        check(lambda x, at, f=gather, g=scatter: [picked := f(x, at), g(x, at, picked)], x, sample(shape, "int32"))


def test_other_primitives_run_between_the_loops():
    check(lambda x: [ir.ArgSort(True)(x.mT * 2) + ir.iota((7, 4)), ir.CumulativeSum()(x) * 2], sample((4, 7)))
    data = nd.arange(6).reshape(2, 3)
    for _ in range(2):
        assert_array_equal(nd.gather_nd(data, nd.array([[1], [2]])), [5])
        with pytest.raises(IndexError, match="index 3 is out of bounds for axis 1"):
            nd.gather_nd(data, nd.array([[1], [3]]))


def test_a_replay_checks_its_inputs_and_takes_any_layout():
    x = sample((4, 6))
    replay = light_executor(trace(lambda x: [x * 2], [x]))
    unaligned = np.frombuffer(b"." + x.tobytes(), "float32", offset=1).reshape(4, 6)
    for layout in np.asfortranarray(x), unaligned:
        assert_array_equal(replay([layout])[0], x * 2)
    for wrong in [], [x, x], [None], [x.T], [x[:2]], [x.view("int32")]:
        with pytest.raises(ValueError, match="expected"):
            replay(wrong)


def test_light_calls_never_load_the_compiler_and_never_change():
    script = """if True:
        import sys
        from hybrid import nd
        x = nd.random.normal(shape=(16, 48))
        calls = lambda: b"".join(y.asnumpy().tobytes() for y in (x.softmax(), x.sum(0), nd.LayerNorm(x, x[0], x[1])))
        assert len({calls() for _ in range(3000)}) == 1
        assert "llvmlite" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_repeated_call_follows_all_that_can_differ():
    values = sample((3, 3))
    x, other = nd.array(values), nd.array(values, mx.cpu(1), "float64")
    for _ in range(3):
        assert_allclose(x.sum(0), values.sum(0), rtol=1e-5)
        assert_allclose(x.sum(1), values.sum(1), rtol=1e-5)
        assert_allclose(x.sum(axis=[1]), values.sum(1), rtol=1e-5)
        assert x.sum(axis=1, keepdims=True).shape == (3, 1) and x[:2].sum(1).shape == (2,)
        assert (other.sum(1).dtype, other.sum(1).context) == (np.float64, mx.cpu(1))
        assert (x.as_in_context(mx.cpu(2)) + x).context == mx.cpu(2) and (x + x).context == mx.cpu(0)
        assert_array_equal(nd.broadcast_sub(rhs=x, lhs=x * 2), values)
        assert_array_equal(nd.broadcast_sub(x * 2, rhs=x), values)
        assert_array_equal(1 - x, -(x - 1))
        assert_array_equal(nd.Dropout(x, 0.5), values)
        with autograd.train_mode():
            assert not np.array_equal(*(nd.Dropout(nd.ones(99), 0.5) for _ in range(2)))
            assert not np.array_equal(nd.Dropout(x, 0.5), values)
        with pytest.raises(mx.MXNetError, match="axis 2"):
            x.sum(2)
        with pytest.raises(TypeError, match="must be of type NDArray"):
            nd.relu(values)


def test_a_repeated_source_follows_the_scope_and_draws_anew():
    for _ in range(3):
        assert len({nd.random.uniform(dtype="float64").asscalar() for _ in range(3)}) == 3
        assert nd.random.uniform(ctx=mx.cpu(2)).context == mx.cpu(2)
        with mx.cpu(1):
            assert nd.random.uniform().context == mx.cpu(1)
        with mx.gpu(), pytest.raises(mx.MXNetError, match="CPU framework"):
            nd.random.uniform()


def test_a_repeated_call_records_and_writes():
    x, out = nd.array([1, -2]), nd.zeros(2)
    x.attach_grad()
    for _ in range(3):
        assert_array_equal(nd.square(x), [1, 4])
        out[:] = 5
        with autograd.record():
            y = nd.square(x) * out
        assert nd.abs(x, out=out) is out
        y.backward()
        assert_array_equal(out, [1, 2])
        assert_array_equal(x.grad, [10, -20])
        with autograd.record(), pytest.raises(mx.MXNetError, match="in place"):
            nd.abs(out, out=x)
        with pytest.raises(mx.MXNetError, match="cannot write"):
            nd.abs(x, out=nd.zeros(3))


def test_shortcuts_are_bounded_and_hold_no_arrays():
    x = nd.ones(2)
    holders = sys.getrefcount(x)
    for number in range(1100):
        nd.relu(x, name=f"relu{number}")
    nd.relu(data=x), nd.relu(x, out=x), nd.concat(x, x, dim=0)
    assert len(eager.shortcuts) <= 1024 and sys.getrefcount(x) == holders


@pytest.mark.parametrize("rows", [2, 100])
def test_threads_share_a_replay(rows):
    inputs = [nd.array(sample((rows, 100), seed=seed)) for seed in range(4)]
    wanted = [x.softmax().asnumpy().tobytes() for x in inputs]
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda x: {x.softmax().asnumpy().tobytes() for _ in range(200)}, inputs)
    assert list(found) == [{one} for one in wanted]
