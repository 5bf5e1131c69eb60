"""A scale for each channel of a layer's input.

Dividing a channel of the input by a number, and multiplying its weights by it, leaves the product as it was. But it
moves rounding error from one operand to the other, and each operand has only one step for all its channels.
"""

import math
from collections.abc import Sequence

import numpy as np

from hybrid._precision.forms import in_groups
from hybrid._precision.observed import Observed
from hybrid_ir import Array

Stored = tuple[Array, tuple[int, int]]  # a weight, and the axes of its outputs and its channels

_STEPS = 255
# Beyond these, scales and their products might leave float32.
_SMALLEST, _LARGEST = 1e-20, 1e20
# A channel that seemed dead may come alive, so none counts as less than this share of the median.
_DEAD = 0.1
# The next three are divided by the root of the number of rows that were seen. The first is the share by which every
# range grows. But a channel stands for something that the calibration data may not have shown, above all after a
# rectifier. So each also gets room for some multiple of what the median channel adds to the outputs.
_MARGIN, _ROOM, _ROOM_IF_RECTIFIED = 3, 55, 180
_MOST_ROOM = 5


def from_observation(seen: Observed, weights: Sequence[Stored], are_convolutions: bool) -> dict[str, Array]:
    """The scale and perhaps the zero point, for the layers that read one tensor."""
    peaks = np.maximum(-seen.low, seen.high)
    # One number for each sample, as after global pooling, tells too little of a channel's range.
    if not are_convolutions or seen.count == seen.samples or not _is_usable(peaks):
        typical = np.sqrt(np.einsum("rc,rc->c", seen.rows, seen.rows, dtype="float64") / len(seen.rows))
        return smoothing(np.sqrt(peaks * typical), weights)
    is_depthwise = any(weight.shape[channel_axis] == 1 for weight, (_, channel_axis) in weights)
    low, high = _with_room(seen, _weight_sizes(weights, peaks.size), is_depthwise)
    scale = (high - low) / _STEPS
    return {"input_scale": scale.astype("float32"), "input_zero_point": np.rint(-low / scale).astype("uint8")}


def smoothing(input_sizes: Array, weights: Sequence[Stored]) -> dict[str, Array]:
    """The scale that gives each channel's inputs and its weights the same size, which is SmoothQuant's idea."""
    if not _is_usable(input_sizes):
        return {}
    scale = np.sqrt(_at_least(input_sizes) / _weight_sizes(weights, input_sizes.size))
    return {"input_scale": (scale / np.median(scale)).astype("float32")}


def _is_usable(sizes: Array) -> bool:
    return bool(_SMALLEST < sizes.max() < _LARGEST)


def _weight_sizes(weights: Sequence[Stored], channels: int) -> Array:
    grouped = (in_groups(weight, axes, channels) for weight, axes in weights)
    return _at_least(np.sqrt(sum(np.einsum("goct,goct->gc", x, x, dtype="float64").ravel() for x in grouped)))


def _at_least(sizes: Array) -> Array:
    live = sizes[sizes > _SMALLEST * _DEAD]
    return np.maximum(sizes, _DEAD * np.median(live) if live.size else 1)


def _with_room(seen: Observed, weight_sizes: Array, is_depthwise: bool) -> tuple[Array, Array]:
    """Ranges that hold zero, and other data than was seen. No end goes far beyond that of the whole tensor."""
    low, high = np.minimum(seen.low, 0), np.maximum(seen.high, 0)
    spans, doubt = high - low, 1 / math.sqrt(seen.count)
    is_rectified = -4 * low.min() < high.max()
    multiple = min(1 + doubt * (_ROOM_IF_RECTIFIED if is_rectified else _ROOM), _MOST_ROOM)
    least = multiple * np.median((spans * weight_sizes)[spans > _SMALLEST * _DEAD]) / weight_sizes
    if is_depthwise:
        # A norm after it scales each channel alone, so one that adds little here may matter as much as any.
        least = np.minimum(least, multiple * _at_least(spans))
    margin = min(doubt * _MARGIN, 1)
    lowest, highest = low.min() * (1 + margin), high.max() * (1 + margin)
    room = np.maximum(margin * spans, least - spans) / (highest - lowest)
    return np.maximum(low + room * lowest, lowest), np.minimum(high + room * highest, highest)
