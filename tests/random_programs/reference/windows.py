"""Convolution and pooling, as a table of every window's elements."""

import math

import numpy as np

from random_programs.reference import bounded

# Winograd's error is a share of the largest result, wherever that is: see docs/numerics.md.
_WINOGRAD_ERROR = 2e-5


def _windows(positions, kernel, stride, dilate, widths):
    """From `(batch, channels, *space)` to `(batch, channels, *windows, taps)`."""
    padded = np.pad(positions, [(0, 0), (0, 0), *widths])
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilate, strict=True)]
    every = np.lib.stride_tricks.sliding_window_view(padded, spans, tuple(range(2, padded.ndim)))
    kept = every[(..., *(slice(None, None, step) for step in (*stride, *dilate)))]
    return kept.reshape((*kept.shape[: padded.ndim], -1))


def _columns(shape, kernel, stride, dilate, pad, groups):
    """Positions as `(groups, batch and windows, channels and taps)`, and the shape of the batch and windows."""
    windows = _windows(bounded.positions_in(shape), kernel, stride, dilate, [(width, width) for width in pad])
    places = (shape[0], *windows.shape[2:-1])
    table = windows.reshape((shape[0], groups, shape[1] // groups, -1, math.prod(kernel))).transpose((1, 0, 3, 2, 4))
    return table.reshape((groups, math.prod(places), -1)), places


def _with_winograd(convolve, x, weight, bias, kernel, stride):
    error = _WINOGRAD_ERROR if kernel == (3, 3) and stride == (1, 1) and x.dtype != "float64" else 0
    result = convolve(bounded.blurred(x, backward=error), bounded.blurred(weight, backward=error))
    return bounded.blurred(result, forward=error) + bias.reshape((-1, *[1] * len(kernel)))


def convolution(x, weight, bias, kernel, stride, dilate, pad, num_filter, num_group):
    columns, places = _columns(x.shape, kernel, stride, dilate, pad, num_group)

    def convolve(x, weight):
        filters = weight.reshape((num_group, num_filter // num_group, -1)).mT
        rows = bounded.matmul(bounded.rearranged(x, lambda _: columns), filters, random_signs=True)
        channels_last = rows.transpose((1, 0, 2)).reshape((*places, num_filter))
        return channels_last.transpose((0, x.ndim - 1, *range(1, x.ndim - 1)))

    return _with_winograd(convolve, x, weight, bias, kernel, stride)


def deconvolution(x, weight, bias, kernel, stride, dilate, pad, num_filter, num_group, no_bias):
    axes = zip(x.shape[2:], kernel, stride, dilate, pad, strict=True)
    space = [(extent - 1) * step + (size - 1) * gap + 1 - 2 * width for extent, size, step, gap, width in axes]
    shape = (x.shape[0], num_filter, *space)
    columns, places = _columns(shape, kernel, stride, dilate, pad, num_group)

    def convolve(x, weight):
        rows = x.transpose((0, *range(2, x.ndim), 1)).reshape((math.prod(places), num_group, -1)).transpose((1, 0, 2))
        filters = weight.reshape((num_group, x.shape[1] // num_group, -1))
        return bounded.scattered(bounded.matmul(rows, filters, random_signs=True), columns, shape)

    return _with_winograd(convolve, x, weight, bias * (not no_bias), kernel, stride)


def pooling(x, kernel, stride, pad, pool_type, pooling_convention, count_include_pad):
    axes = list(zip(x.shape[2:], kernel, stride, pad, strict=True))
    overhangs = [
        (size - extent - 2 * width) % step * (pooling_convention == "full") for extent, size, step, width in axes
    ]

    def windows(positions, widths):
        widths = [(width, width + overhang) for width, overhang in zip(widths, overhangs, strict=True)]
        return _windows(positions, kernel, stride, [1] * len(kernel), widths)

    if pool_type == "max":
        lowest = -np.inf if x.is_float else np.iinfo(x.dtype).min
        result = bounded.extreme(bounded.rearranged(x, lambda at: windows(at, pad), lowest), (-1,), first_only=True)
    else:
        result = bounded.total(bounded.rearranged(x.astype(bounded.wide(x.dtype)), lambda at: windows(at, pad)), (-1,))
    if pool_type == "avg":
        counted = np.pad(np.ones(x.shape[2:]), [(width, width) for width in pad], constant_values=count_include_pad)
        counts = windows(counted[None, None], [0] * len(pad)).sum(-1, keepdims=True)
        result = result / bounded.Bounded(counts, result.dtype)
    return result.astype(x.dtype).reshape(result.shape[:-1])
