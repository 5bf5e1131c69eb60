"""Primitives that move elements without changing them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid_ir.tensor import Gradients, Primitive, Tensor
from hybrid_ir.types import (
    Array,
    Shape,
    ShapeError,
    TensorType,
    broadcast_shapes,
    common_dtype,
    normalize_axis,
    sum_dtype,
    with_extent,
)
from hybrid_ir.window import Window


@dataclass(frozen=True)
class Reshape(Primitive):
    shape: Shape

    def infer(self, data: TensorType) -> TensorType:
        if math.prod(self.shape) != data.size or min(self.shape, default=0) < 0:
            raise ShapeError(f"cannot reshape {data.shape} to {self.shape}")
        return TensorType(self.shape, data.dtype)

    def evaluate(self, data: Array) -> Array:
        return data.reshape(self.shape)

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        return [grad.reshape(data.shape)]


@dataclass(frozen=True)
class Transpose(Primitive):
    axes: tuple[int, ...]

    def infer(self, data: TensorType) -> TensorType:
        if sorted(self.axes) != list(range(len(data.shape))):
            raise ShapeError(f"axes {self.axes} are not an order of the axes of {data.shape}")
        return TensorType(tuple(data.shape[axis] for axis in self.axes), data.dtype)

    def evaluate(self, data: Array) -> Array:
        return data.transpose(self.axes)

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        return [grad.transpose(map(self.axes.index, range(data.ndim)))]


@dataclass(frozen=True)
class Broadcast(Primitive):
    shape: Shape

    def infer(self, data: TensorType) -> TensorType:
        if broadcast_shapes(data.shape, self.shape) != self.shape:
            raise ShapeError(f"cannot broadcast {data.shape} to {self.shape}")
        return TensorType(self.shape, data.dtype)

    def evaluate(self, data: Array) -> Array:
        return np.broadcast_to(data, self.shape)

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        return [grad]


@dataclass(frozen=True)
class Slice(Primitive):
    """The positions in `ranges[axis]` along each axis."""

    ranges: tuple[range, ...]

    def infer(self, data: TensorType) -> TensorType:
        for kept, extent in zip(self.ranges, data.shape, strict=True):
            if kept and not (0 <= kept[0] < extent and 0 <= kept[-1] < extent):
                raise ShapeError(f"{kept} is outside the shape {data.shape}")
        return TensorType(tuple(map(len, self.ranges)), data.dtype)

    def evaluate(self, data: Array) -> Any:
        return data[
            tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in self.ranges)
        ]

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        if not result.size:
            return [None]
        grad = grad[tuple(slice(None, None, 1 if kept.step > 0 else -1) for kept in self.ranges)]
        ranges = [kept if kept.step > 0 else kept[::-1] for kept in self.ranges]
        if any(kept.step > 1 and len(kept) > 1 for kept in ranges):
            ones, zeros = (1,) * data.ndim, (0,) * data.ndim
            window = Window(ones, tuple(kept.step if len(kept) > 1 else 1 for kept in ranges), ones, zeros, zeros)
            grad = Fold(window, tuple(kept[-1] - kept[0] + 1 for kept in ranges))(grad.reshape(grad.shape + ones))
        return [pad(grad, [(kept[0], extent - 1 - kept[-1]) for kept, extent in zip(ranges, data.shape, strict=True)])]


@dataclass(frozen=True)
class Pad(Primitive):
    widths: tuple[tuple[int, int], ...]
    fill: float

    def infer(self, data: TensorType) -> TensorType:
        if len(self.widths) != len(data.shape) or min(map(min, self.widths)) < 0:
            raise ShapeError(f"cannot pad {data.shape} by {self.widths}")
        return TensorType(tuple(n + sum(width) for n, width in zip(data.shape, self.widths, strict=True)), data.dtype)

    def evaluate(self, data: Array) -> Array:
        return np.pad(data, self.widths, constant_values=np.asarray(self.fill).astype(data.dtype))

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        return [grad[tuple(slice(low, low + n) for (low, _), n in zip(self.widths, data.shape, strict=True))]]


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int

    def infer(self, *parts: TensorType) -> TensorType:
        first = parts[0].shape
        for shape, _ in parts:
            if len(shape) != len(first) or with_extent(shape, self.axis, 0) != with_extent(first, self.axis, 0):
                raise ShapeError(f"shapes {first} and {shape} must match on every axis but {self.axis}")
        extent = sum(part.shape[self.axis] for part in parts)
        return TensorType(with_extent(first, self.axis, extent), common_dtype(*parts))

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def vjp(self, grad: Tensor, result: Tensor, *parts: Tensor) -> Gradients:
        edges = itertools.accumulate((part.shape[self.axis] for part in parts), initial=0)
        return [grad.slice_axis(self.axis, start, stop) for start, stop in itertools.pairwise(edges)]


@dataclass(frozen=True)
class Unfold(Primitive):
    """Every window over the last axes: `(..., *extents)` becomes `(..., *positions, *window.size)`."""

    window: Window
    fill: float = 0

    def infer(self, data: TensorType) -> TensorType:
        lead = max(len(data.shape) - self.window.rank, 0)
        return TensorType(data.shape[:lead] + self.window.positions(data.shape[lead:]) + self.window.size, data.dtype)

    def evaluate(self, data: Array) -> Any:
        window, lead = self.window, data.ndim - self.window.rank
        padded = Pad(((0, 0),) * lead + tuple(zip(window.low, window.high, strict=True)), self.fill).evaluate(data)
        spans: Any = np.lib.stride_tricks.sliding_window_view(padded, window.span, tuple(range(lead, data.ndim)))
        return spans[(..., *(slice(None, None, step) for step in window.stride + window.dilation))]

    def vjp(self, grad: Tensor, result: Tensor, data: Tensor) -> Gradients:
        return [Fold(self.window, data.shape[data.ndim - self.window.rank :])(grad)]


@dataclass(frozen=True)
class Fold(Primitive):
    """The adjoint of `Unfold`: add every window back onto the `extents` that it came from."""

    window: Window
    extents: Shape

    def infer(self, windows: TensorType) -> TensorType:
        lead = len(windows.shape) - 2 * self.window.rank
        if windows.shape[lead:] != self.window.positions(self.extents) + self.window.size:
            raise ShapeError(f"{windows.shape} does not hold the windows of {self.extents}")
        return TensorType(windows.shape[:lead] + self.extents, windows.dtype)

    def evaluate(self, windows: Any) -> Any:
        window = self.window
        total: Any = np.zeros(windows.shape[: -2 * window.rank] + window.padded(self.extents), sum_dtype(windows.dtype))
        for tap, reached in self._taps():
            total[(..., *reached)] += windows[(..., *tap)]
        inside = (slice(low, low + n) for low, n in zip(window.low, self.extents, strict=True))
        return total[(..., *inside)].astype(windows.dtype, copy=False)

    def _taps(self) -> Iterator[tuple[tuple[int, ...], list[slice]]]:
        window, positions = self.window, self.window.positions(self.extents)
        for tap in np.ndindex(window.size):
            axes = zip(tap, window.dilation, window.stride, positions, strict=True)
            yield tap, [slice(at * gap, at * gap + count * stride, stride) for at, gap, stride, count in axes]

    def vjp(self, grad: Tensor, result: Tensor, windows: Tensor) -> Gradients:
        return [Unfold(self.window)(grad)]


def pad(data: Tensor, widths: Sequence[tuple[int, int]], fill: float = 0) -> Tensor:
    return Pad(tuple(widths), fill)(data) if any(map(any, widths)) else data


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    axis = normalize_axis(axis, parts[0].ndim)
    return parts[0] if len(parts) == 1 else Concat(axis)(*parts)


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concat([part.expand_dims(axis) for part in parts], axis)


def basic_index(data: Tensor, key: Any) -> Tensor:
    entries = list(key) if isinstance(key, tuple) else [key]
    spare = data.ndim - sum(entry is not None and entry is not ... for entry in entries)
    if spare < 0 or entries.count(...) > 1:
        raise IndexError(f"too many indices for the shape {data.shape}")
    at = entries.index(...) if ... in entries else len(entries)
    entries[at : at + 1] = [slice(None)] * spare
    ranges: list[range] = []
    shape: list[int] = []
    for entry in entries:
        if entry is None:
            shape.append(1)
            continue
        whole = range(data.shape[len(ranges)])
        if isinstance(entry, slice):
            ranges.append(whole[entry])
            shape.append(len(ranges[-1]))
        elif -len(whole) <= entry < len(whole):
            ranges.append(range(whole[entry], whole[entry] + 1))
        else:
            raise IndexError(f"index {entry} is out of bounds for axis {len(ranges)} of the shape {data.shape}")
    unchanged = ranges == [range(extent) for extent in data.shape]
    return (data if unchanged else Slice(tuple(ranges))(data)).reshape(shape)
