"""Exact products of integers, and layers that round their operands to bfloat16."""

import numpy as np

from random_programs.reference import bounded, windows
from random_programs.reference.bounded import Bounded

GROUP = 32


def to_codes(x, dtype):
    limits = np.iinfo(dtype)
    return Bounded(bounded.stepped(x, lambda value: np.rint(value.clip(limits.min, limits.max))), dtype)


def _centred(arrays, zeros):
    points = {name: point.value for name, point in zip(zeros, arrays[2:], strict=True)}
    return [x.value.astype("int32") - points.get(name, 0) for name, x in zip("ab", arrays, strict=False)]


def integer_dot(*arrays, zeros, has_headroom):
    a, b = _centred(arrays, zeros)
    return Bounded(a @ b, "int32")


def integer_convolution(*arrays, zeros, has_headroom, **geometry):
    x, weight = (Bounded(x, "int32") for x in _centred(arrays, zeros))
    return windows.convolution(x, weight, Bounded([0], "int32"), num_filter=weight.shape[0], **geometry)


def grouped_dot(x, codes, multipliers):
    return Bounded(x.value @ (codes.value * multipliers.value.astype("int32").repeat(GROUP, 0)), "int32")


def _nearest(value):
    fraction, exponent = np.frexp(value)
    return np.ldexp(np.rint(fraction * 256) / 256, exponent)


def _rounded(x):
    """An element that may round either way gets a bound that covers both. The gradient passes unchanged."""
    low, high = _nearest(x.value - x.error), _nearest(x.value + x.error)
    # Twice the error, which unlike others is always at its limit, so that the margin of a random walk still holds.
    return Bounded((low + high) / 2, x.dtype, high - low, [(x, lambda g: g)])


def in_bfloat16(layer, channel_axis=-1):
    """The products of its gradients round their operands too. The bias stays in float32."""

    def narrow(x, weight, *bias, **options):
        y = layer(_rounded(x), _rounded(weight), *(Bounded(np.zeros(b.shape), b.dtype) for b in bias), **options)
        y = Bounded(y.value, y.dtype, y.error, [(y, _rounded)])
        return y + bias[0].reshape((-1, *[1] * (y.ndim - 1 - channel_axis % y.ndim))) if bias else y

    return narrow
