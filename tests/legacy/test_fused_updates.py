"""The optimizer steps of several weights against those of one, and AdamW against NumPy."""

import numpy as np
import pytest

import hybrid as mx
from hybrid import nd
from hybrid._array import eager
from hybrid._exec import backends

SHAPES = [(2, 3), (4,)]
RATES, DECAYS = [0.1, 0.3], [0.2, 0]


def groups(states, master):
    """For each shape: a weight, its gradient, its states and, with `master`, its float32 copy."""
    rng, found = np.random.default_rng(0), []
    for shape in SHAPES:
        weight, grad, *rest = (nd.array(rng.uniform(0.1, 1, shape)) for _ in range(2 + states))
        found.append(
            [weight.astype("float16"), grad.astype("float16"), *rest, weight] if master else [weight, grad, *rest]
        )
    return found


def flat(groups):
    return [array for group in groups for array in group]


def assert_same(got, wanted):
    for x, y in zip(flat(got), flat(wanted), strict=True):
        assert x.dtype == y.dtype
        np.testing.assert_allclose(x.asnumpy(), y.asnumpy(), rtol=1e-3 if x.dtype == np.float16 else 1e-5)


@pytest.mark.parametrize("name", ["sgd_update", "sgd_mom_update", "mp_sgd_update", "mp_sgd_mom_update"])
@pytest.mark.parametrize("preloaded", [False, True])
def test_sgd_of_several_is_that_of_each(name, preloaded):
    got, wanted = (groups("mom" in name, "mp" in name) for _ in range(2))
    shared = {"rescale_grad": 0.5, "clip_gradient": 0.3} | ({"momentum": 0.9} if "mom" in name else {})
    for group, lr, wd in zip(wanted, RATES, DECAYS, strict=True):
        getattr(nd, name)(*group, lr=lr, wd=wd, out=group[0], **shared)
    shared |= {"num_weights": 2, "out": [group[0] for group in got]}
    if preloaded:
        getattr(nd, f"preloaded_multi_{name}")(*flat(got), nd.array(RATES), nd.array(DECAYS), **shared)
    else:
        getattr(nd, f"multi_{name}")(*flat(got), lrs=RATES, wds=DECAYS, **shared)
    assert_same(got, wanted)


def test_adamw_is_numpys():
    group = groups(2, False)[0]
    weight, grad, mean, variance = (x.asnumpy() for x in group)
    nd.contrib.adamw_update(*group, 0.5, lr=0.1, eta=0.7, beta1=0.8, wd=0.2, clip_gradient=0.3, out=group[0])
    scaled = np.minimum(grad * 0.5, 0.3)
    mean, variance = 0.8 * mean + 0.2 * scaled, 0.999 * variance + 0.001 * scaled**2
    weight = weight - 0.7 * (0.1 * mean / (np.sqrt(variance) + 1e-8) + 0.2 * weight)
    assert_same([group], [[nd.array(x) for x in (weight, grad, mean, variance)]])


@pytest.mark.parametrize("prefix", ["", "mp_"])
@pytest.mark.parametrize("scale", [0.5, 0, np.inf, np.nan])
def test_adamw_of_several_is_that_of_each_and_skips_a_bad_scale(prefix, scale):
    got, wanted = groups(2, prefix), groups(2, prefix)
    if scale == 0.5:
        for group, lr, wd in zip(wanted, RATES, DECAYS, strict=True):
            getattr(nd.contrib, f"{prefix}adamw_update")(*group, nd.array([scale]), lr, 2 * lr, wd=wd, out=group[0])
    lists = list(zip(*got, strict=True))
    getattr(nd.contrib, f"multi_{prefix}adamw_update")(*lists, scale, RATES, DECAYS, [0.2, 0.6], out=lists[0])
    assert_same(got, wanted)


@pytest.mark.parametrize("prefix", ["", "mp_"])
def test_lamb_of_several_is_its_two_phases(prefix):
    got, wanted = groups(2, prefix), groups(2, prefix)
    for group, lr, wd, count in zip(wanted, RATES, DECAYS, [1, 3], strict=True):
        direction = getattr(nd, f"{prefix}lamb_update_phase1")(*group, t=count, wd=wd)
        norms = group[-1 if prefix else 0].norm(), direction.norm()
        second = getattr(nd, f"{prefix}lamb_update_phase2")
        second(group[0], direction, *norms, *group[4:], lr=lr, upper_bound=1.2, out=group[0])
    lists = list(zip(*got, strict=True))
    getattr(nd.contrib, f"multi_{prefix}lamb_update")(*lists, [1, 3], RATES, DECAYS, upper_bound=1.2, out=lists[0])
    assert_same(got, wanted)


@pytest.mark.parametrize("shape", [(2,), (2, 1)])
def test_group_adagrad_keeps_one_sum_for_each_row(shape):
    weight, history = nd.ones((2, 2)), nd.ones(shape)
    nd.contrib.group_adagrad_update(weight, nd.array([[0, 4], [0, 0]]), history, lr=0.75, epsilon=0, out=weight)
    assert weight.asnumpy().tolist() == [[1, 0], [1, 1]] and history.asnumpy().ravel().tolist() == [9, 1]


def test_lars_leaves_the_rate_of_a_layer_without_weight_or_gradient():
    rates = nd.multi_lars(*map(nd.array, ([1, 2, 3], [4, 0, 4], [16, 1, 0], [1, 1, 1])), eta=0.5, eps=0, rescale_grad=2)
    np.testing.assert_allclose(rates.asnumpy(), [0.1, 2, 3])


def test_arrays_are_reset_and_checked_in_several_calls():
    x, y, finite = nd.array([np.nan, 1]), nd.ones((2, 2), dtype="int32"), nd.ones(1)
    for array in x, nd.ones(3):
        nd.multi_all_finite(array, num_arrays=1, init_output=False, out=finite)
    assert finite.asscalar() == 0
    assert nd.reset_arrays(x, y, num_arrays=2) == [] and not x.asnumpy().any() and not y.asnumpy().any()


@pytest.mark.parametrize("size", [3, 40_000])
def test_a_schedule_neither_traces_nor_compiles_again(size):
    arrays = [[nd.ones(size)] for _ in range(4)]

    def work_after(count):
        nd.contrib.multi_lamb_update(*arrays, [count], [(count - 1) / 8], [0.1 / count], out=arrays[0])
        return eager._kept_choice.cache_info().misses, backends._shared_plain.cache_info().misses

    assert work_after(1) == work_after(2) == work_after(3)
    np.testing.assert_allclose(arrays[0][0].asnumpy(), (1 - 1 / 8) * (1 - 2 / 8), rtol=1e-4)


def test_a_step_in_a_graph_is_the_eager_one():
    got, wanted = groups(0, False), groups(0, False)
    options = {"lrs": RATES, "wds": DECAYS, "num_weights": 2}
    graph = mx.sym.load_json(mx.sym.multi_sgd_update(*map(mx.sym.var, "abcd"), **options).tojson())
    results = graph.eval(**dict(zip("abcd", flat(got), strict=True)))
    assert_same([results], [nd.multi_sgd_update(*flat(wanted), **options)])


def test_misfits_are_named_and_change_nothing():
    x = nd.ones(2)
    with pytest.raises(mx.MXNetError, match="lrs has 2 entries for 1"):
        nd.multi_sgd_update(x, x, lrs=RATES, wds=[0], out=x)
    with pytest.raises(mx.MXNetError, match="4 arrays, not with 2"):
        nd.multi_sgd_update(x, x, lrs=RATES, wds=DECAYS, num_weights=2)
    with pytest.raises(mx.MXNetError, match="no bias correction"):
        nd.contrib.multi_lamb_update([x], [x], [x], [x], [0], [1], [0])
    with pytest.raises(ValueError, match="1 weights, 2 grads"):
        nd.contrib.multi_adamw_update([x], [x, x], [x], [x], 1, [1], [0], [1])
    assert x.asnumpy().tolist() == [1, 1]
