"""Calibration data, the report of errors, and `max_error`."""

import numpy as np
import pytest

import hybrid as mx
from hybrid import gluon, nd
from hybrid._precision import forms, search
from hybrid.gluon import _calibration, nn
from optimizing import (
    Language,
    Residual,
    batches,
    dense_net,
    error,
    normal,
    notes,
    parts,
    precisions,
    products,
    ready,
    same,
    stack,
    tokens,
)

X = normal(8, 32)


def test_compiled_convolutions_are_static_and_take_any_size():
    net, x = ready(Residual(), normal(2, 4, 6, 6)), normal(3, 4, 7, 7)
    small = mx.optimize(net, "int8", batches(4, 4, 7, 7))
    assert products(small, x) == ["int8"] * 5 and error(small(x), net(x)) < 0.05


def refilled():
    """One array, which is written to between its turns."""
    array = np.empty((4, 32))
    for start in 0, 4:
        array[:] = X[start : start + 4].asnumpy()
        yield array


@pytest.mark.parametrize(
    "source",
    [
        refilled,
        lambda: [(X[:4],), [X[4:]], (X[:0],)],
        lambda: [{"x": X[:4]}, {"x": X[4:].asnumpy()}],
        lambda: gluon.data.DataLoader(gluon.data.ArrayDataset(X.asnumpy().astype("float64"), np.arange(8)), 4),
        lambda: mx.io.NDArrayIter(X, nd.zeros(8), 4),
    ],
)
def test_any_iterable_of_inputs_calibrates(source, compiles, capsys):
    net = ready(dense_net(), X)
    small, expected = mx.optimize(net, "int8", source()), mx.optimize(net, "int8", [X[:4], X[4:]])
    assert same(small(X), expected(X)) and "calibrating" in capsys.readouterr().err
    assert small.precision_report.output_error == pytest.approx(expected.precision_report.output_error)


def test_one_array_is_one_batch(compiles):
    net = ready(dense_net(), X)
    assert mx.optimize(net, "int8", X.asnumpy()).precision_report == mx.optimize(net, "int8", [X]).precision_report


@pytest.mark.parametrize(
    ("source", "kind", "message"),
    [
        ([], ValueError, "holds no batch"),
        ([X[:0]], ValueError, "are all empty"),
        (3, TypeError, "must be an iterable of inputs"),
        ("data.npz", TypeError, "must be an iterable of inputs"),
        ([[1.0, 2.0, 3.0]], TypeError, "each item of calibration must be an array"),
        ([X, X * np.nan], ValueError, "holds NaN\nin batch 1"),
        ([X / 0], mx.MXNetError, r"layer of dense\d+_weight holds NaN or infinity"),
        ([X, X[:, :5]], mx.MXNetError, "in batch 1 of the calibration data"),
    ],
)
def test_bad_data_is_refused(source, kind, message, compiles):
    with pytest.raises(kind, match=message):
        mx.optimize(ready(dense_net(), X), "int8", source)


def test_the_report_gives_the_errors_that_a_user_would_measure(compiles, capsys):
    net = ready(stack(nn.Dense(16, prefix="first\x1b_"), nn.Dense(4)), X)
    small = mx.optimize(net, "int8", [X])
    report, hidden = small.precision_report, net[0](X)
    assert report.output_error == pytest.approx(error(small(X), net(X)), 1e-3)
    measured = [error(small[0](X), hidden), error(small[1](hidden), net(X))]
    assert [layer.error for layer in report.layers] == pytest.approx(measured, 1e-3)
    printed = capsys.readouterr().out
    assert printed == f"{report}\n" and "\x1b" not in printed and f"{report.output_error:.2e}" in printed


def test_calibration_leaves_the_callers_cache_and_random_numbers_alone(compiles):
    net = ready(Language(), tokens(1, 4))
    cache = net.attention.begin_cache(1, 4)
    mx.random.seed(1)
    small = mx.optimize(net, "int8", [(tokens(1, 4), cache)])
    drawn = nd.random.uniform()
    mx.random.seed(1)
    assert same(drawn, nd.random.uniform()) and not cache.length.asscalar()
    assert small.precision_report.output_error < 0.05


def test_ranges_come_from_every_batch_though_few_are_kept(compiles, monkeypatch):
    monkeypatch.setattr(_calibration, "MAX_KEPT_BYTES", 1)
    x = normal(2, 4, 6, 6)
    net = ready(stack(nn.Conv2D(4, 1)), x)
    small = mx.optimize(net, "int8", [x, x * 50])
    assert small.precision_report.batches == 1 and error(small(x * 50), net(x * 50)) < 0.03


@pytest.mark.filterwarnings("ignore:.* is mostly convolutions")
def test_channels_of_any_size_keep_their_digits_in_a_depthwise_layer(compiles):
    sizes = nd.array(10.0 ** np.arange(-2, 2)).reshape((1, 4, 1, 1))
    x = normal(4, 4, 8, 8) * sizes
    net = ready(stack(nn.Conv2D(4, 3, groups=4)), x)
    net[0].weight.data()[:] /= sizes.reshape((4, 1, 1, 1))
    assert error(mx.optimize(net, "int8", [x])(x), net(x)) < 0.05 < error(mx.optimize(net, "int8")(x), net(x))


def test_a_small_channel_keeps_its_digits_where_a_norm_follows_a_depthwise_layer(compiles):
    sizes = nd.array([0.02, 1, 1, 1, 1]).reshape((1, 5, 1, 1))
    x = nd.relu(normal(16, 5, 24, 24)) * sizes
    net = ready(stack(nn.Conv2D(5, 3, groups=5, use_bias=False), nn.BatchNorm(epsilon=1e-12)), x)
    net[1].running_var.set_data(net[0](x).square().mean((0, 2, 3)))
    assert error(mx.optimize(net, "int8", [x])(x), net(x)) < 0.04


def test_convolutions_without_calibration_get_a_warning(compiles):
    net = ready(stack(nn.Conv2D(4, 1)), normal(1, 4, 2, 2))
    with pytest.warns(UserWarning, match="mostly convolutions.* without calibration"):
        mx.optimize(net, "int8")


def test_a_channel_that_was_dead_may_come_alive(compiles):
    x = nd.relu(normal(4, 4, 8, 8))
    net, quiet = ready(stack(nn.Conv2D(4, 1)), x), x.copy()
    quiet[:, 0] = 0
    assert error(mx.optimize(net, "int8", [quiet])(x), net(x)) < 0.05
    blind = mx.optimize(net, "int8", [x * 0])
    assert not parts(blind, "input_scale") and error(blind(x), net(x)) < 0.05


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize("channels", [32, 288])
def test_rounding_errors_cancel_on_correlated_inputs(precision, channels):
    weight, rows = normal(16, channels).asnumpy(), normal(400, channels).asnumpy() + 3

    def error_with(sample):
        parameter = gluon.Parameter("weight")
        gluon._narrowing.install({parameter: forms.quantized(weight, precision, (0, 1), {}, sample)})
        return np.linalg.norm(rows[200:] @ (parameter.data().asnumpy() - weight).T)

    assert error_with(rows[:200]) < 0.6 * error_with(None)


def test_compensated_codes_keep_their_headroom():
    weight, rows = 1 + normal(8, 48, 3).asnumpy() / 9, normal(50, 48).asnumpy() + 3
    codes = forms.quantized(weight, "int8", (0, 1), {}, rows).parts["codes"].astype(int)
    assert 120 < codes.reshape(8, 3, 4, 2, 2, 3).sum((2, 4)).max() <= 128


@pytest.mark.parametrize(("limit", "expected"), [(1, ["int4"] * 3), (0.03, None), (0, ["float32"] * 3)])
def test_max_error_is_met(limit, expected, compiles):
    net = ready(dense_net(), X)
    net.hybridize()
    small = mx.optimize(net, "int4", [X], limit)
    assert error(small(X), net(X)) == pytest.approx(small.precision_report.output_error, 1e-3)
    assert small.precision_report.output_error <= limit and products(small, X) == precisions(small)
    assert precisions(small) == expected if expected else "int8" in precisions(small)


def test_max_error_raises_only_the_layer_at_fault(compiles):
    net = ready(stack(*(nn.Dense(32) for _ in range(5))), X)
    # Its result is a small difference of large numbers.
    net[1].bias.data()[:] = 100
    net[2].bias.data()[:] = -100 * net[2].weight.data().sum(1)
    small = mx.optimize(net, "bfloat16", [X], 0.05)
    assert precisions(small) == ["bfloat16", "bfloat16", "float32", "bfloat16", "bfloat16"]
    assert notes(small)[2].startswith("raised for max_error")


@pytest.mark.parametrize("needed", [0, 1, 37, 199, 200])
def test_the_search_takes_few_trials_however_the_errors_mislead(needed):
    tried = []

    def measure(steps):
        tried.append(steps)
        return 0.11 if steps < needed else 0.09

    steps = search.fewest_steps(np.linspace(0.02, 0.01, 200), 0.1, measure)
    assert needed <= steps <= needed + 12 and len(tried) <= 7 and steps in (*tried, 200)
