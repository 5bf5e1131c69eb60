"""NumPy's own functions, matplotlib and pandas on the arrays of `mx.np`."""

from collections import deque

import numpy as onp
import pytest

import hybrid as mx
from hybrid import autograd, gluon, np

VALUES = onp.array([[1, 2, 4], [3, 0.5, 2]], "float32")
OURS = """onp.exp(a); x + a; x < a; x.T @ a; onp.float32(2) * a; onp.divide(2, a); onp.sum(a, 0); onp.add.reduce(a)
onp.maximum.reduce(a, axis=None); onp.add.accumulate(a, 1); onp.concatenate([a, x]); onp.mean(a, 1, None, None, True)
onp.linalg.norm(a); onp.where(a > 1, a, 0); onp.nanmax(a); a.astype('float64') + onp.add(a, [0.1, 0.2, 0.3])"""
NUMPYS = """onp.cumprod(a); onp.fft.fft(a); onp.multiply.outer(a, a); onp.add.reduceat(a, [0, 1]); onp.asarray(a)
onp.add(a, a, dtype='float64'); onp.sum(a, where=a > 1); onp.linalg.svd(a)[2]; onp.roots(a[0]); onp.emath.sqrt(-a)
onp.ma.masked_greater(a, 2); onp.ma.masked_greater(x, 2) * a; onp.add(a, onp.ma.masked_greater(x, 2))
onp.ma.sum(a, 0); onp.flip(onp.asarray(a)); onp.block([[a], [a]]); onp.stack(deque([a, a]), casting='no')"""


def _listed(text):
    return [part.strip() for part in text.replace("\n", ";").split(";")]


@pytest.mark.parametrize("expression", _listed(OURS) + _listed(NUMPYS))
def test_a_call_goes_to_our_function_if_that_can_take_it(expression):
    got, wanted = (
        eval(expression, {"onp": onp, "deque": deque, "x": VALUES, "a": a}) for a in (np.array(VALUES), VALUES)
    )
    assert type(got) is (np.ndarray if expression in _listed(OURS) else type(wanted))
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    onp.testing.assert_allclose(got, wanted, 1e-6)
    onp.testing.assert_array_equal(onp.ma.getmask(got), onp.ma.getmask(wanted))


def test_gradients_are_kept_or_their_loss_is_refused():
    a, total = np.array(VALUES), onp.zeros((2, 3))
    a.attach_grad()
    with autograd.record():
        y = onp.sum(VALUES * onp.square(a))
        total += a
        assert onp.logical_xor.reduce(a > 1).shape == (3,)
        with pytest.raises(mx.MXNetError, match="no gradient"):
            onp.fft.fft(a)
    y.backward()
    onp.testing.assert_array_equal(a.grad, 2 * VALUES**2)
    assert type(total) is onp.ndarray
    onp.testing.assert_array_equal(total, VALUES)


def test_numpy_writes_to_our_arrays():
    a = np.array([1, 2, 3])
    assert onp.add(onp.ones(3, "float32"), 1, out=a) is a
    assert onp.multiply(a, 5, out=a, where=onp.array([True, False, False])) is a
    onp.add.at(a, [1, 1], 1)
    onp.putmask(a, a == 2, 7)
    assert a.tolist() == [10, 4, 7]
    view = onp.lib.stride_tricks.sliding_window_view(a, 2)
    a[0] = 0
    assert view[0, 0] == 10


def test_none_is_left_to_numpy():
    assert onp.broadcast_arrays(np.array([1, 2]), None)[1].tolist() == [None, None]


def test_errors_are_numpys():
    a = np.array(VALUES)
    with pytest.raises(ValueError, match="broadcast"):
        onp.ones(2) + a
    with pytest.raises(AssertionError, match="Mismatched elements"):
        onp.testing.assert_allclose(a, a + 1)


def test_another_librarys_arrays_get_their_turn():
    class Other:
        def __array_function__(self, function, types, arguments, keywords):
            return "theirs"

    assert onp.concatenate([np.array([1]), Other()]) == "theirs"


def test_a_hybridized_block_takes_the_same_calls():
    block = gluon.nn.HybridLambda(lambda F, x: onp.sum(VALUES * onp.sqrt(x), 1) * onp.float32(2))
    block.hybridize()
    onp.testing.assert_allclose(block(np.array(VALUES)), 2 * (VALUES**1.5).sum(1), 1e-6)
    block = gluon.nn.HybridLambda(lambda F, x: onp.fft.fft(x))
    block.hybridize()
    with pytest.raises(mx.MXNetError, match="NumPy's fft cannot be traced"):
        block(np.array(VALUES))


def test_matplotlib_draws_what_it_does_for_numpys_arrays():
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    def picture(m):
        figure = Figure((3, 1.5), 40)
        flat, deep, (x, y) = figure.add_subplot(121), figure.add_subplot(122, projection="3d"), m
        flat.imshow(m)
        flat.contour(m)
        flat.hist(m)
        flat.bar(x, y, yerr=y / 8)
        flat.scatter(x, y, c=y)
        flat.plot(list(x), y)
        flat.add_patch(Rectangle((x[0], y[1]), x[1], y[2]))
        flat.text(x[0], y[0], f"{y[1]:.1f}")
        deep.plot_wireframe(m, m * m, -m)
        deep.plot_surface(m, -m, m * m)
        (canvas := FigureCanvasAgg(figure)).draw()
        return onp.array(canvas.buffer_rgba(), int)

    assert abs(picture(np.array(VALUES)) - picture(VALUES)).max() <= 2


def test_pandas_takes_and_gives_arrays():
    import pandas as pd

    a = np.array(VALUES)
    assert np.array(pd.DataFrame([[1, 2.5]])).dtype == "float32"
    frame, wanted = pd.DataFrame(a), pd.DataFrame(VALUES)
    frame["new"], wanted["new"] = a[:, 0], VALUES[:, 0]
    pd.testing.assert_frame_equal(frame, wanted)
    for total in pd.Series(a[0]) + a[1], a[1] + pd.Series(a[0]), onp.add(a[1], pd.Series(a[0])):
        pd.testing.assert_series_equal(total, pd.Series(VALUES.sum(0)))
    assert np.array(frame).tolist() == wanted.to_numpy().tolist()
