"""The idioms of pooling and of means."""

import math

import numpy as np

import hybrid_ir as ir
from hybrid._onnx.write.calls import call, known
from hybrid._onnx.write.matching import Surroundings, idiom, is_count, operands_of
from hybrid._onnx.write.windows import LAYER_DTYPES, geometry, padded
from hybrid_ir import Tensor

_MAX_RANK = 3


def _long_axes(x: Tensor, start: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(start, x.ndim) if not ir.same(x.shape[axis], 1))


def _windows_in(total: Tensor, op: str) -> tuple[Tensor, ir.Unfold] | None:
    """The data and its windows, if `total` combines each of them with `op`."""
    reduction = total.node.primitive
    dtypes = (*LAYER_DTYPES, "int8", "uint8") if op == "max" else LAYER_DTYPES
    if not isinstance(reduction, ir.Reduce) or reduction.op != op or total.dtype not in dtypes:
        return None
    (windows,) = total.node.operands
    if not isinstance(unfold := windows.node.primitive, ir.Unfold) or ir.same(total.size, 0):
        return None
    window, (data,) = unfold.window, windows.node.operands
    is_plain = window.rank <= _MAX_RANK and (op == "max" or max(window.dilation) == 1)
    return (data, unfold) if is_plain and reduction.axes == _long_axes(windows, data.ndim) else None


def _fits_attributes(window: ir.Window) -> bool:
    """Runtimes take no padding that could fill a window."""
    widths = window.low + window.high
    return not ir.varies(*widths) and all(width < size for width, size in zip(widths, window.size * 2, strict=True))


def _pool(op: str, data: Tensor, unfold: ir.Unfold, **attributes: int) -> Tensor:
    window = unfold.window
    if unfold.fill != (ir.lowest(data.dtype) if op == "MaxPool" else 0) or not _fits_attributes(window):
        data, window = padded(data, window, unfold.fill)
    lead, extents = data.shape[: -window.rank], data.shape[-window.rank :]
    images = data if len(lead) == 2 else data.reshape((math.prod(lead), 1, *extents))
    positions = window.positions(extents)
    pooled = call(op, images, shape=images.shape[:2] + positions, **geometry(window), **attributes)
    return pooled.reshape(lead + positions)


def _whole_images(total: Tensor) -> Tensor | None:
    """The images, if the reduction `total` has one element for each of their channels."""
    reduction, (data,) = total.node.primitive, total.node.operands
    images = data.under(ir.Reshape)
    if not isinstance(reduction, ir.Reduce) or data.dtype not in LAYER_DTYPES or not 2 < images.ndim <= 2 + _MAX_RANK:
        return None
    is_whole = ir.same(images.shape[:2], data.shape[:2]) and reduction.axes == _long_axes(data, 2)
    return images if is_whole and all(ir.at_least(extent, 1) for extent in images.shape[1:]) else None


def _globally(op: str, images: Tensor) -> Tensor:
    return call(op, images, shape=images.shape[:2] + (1,) * (images.ndim - 2))


@idiom
def _maximum_or_sum(result: Tensor, surroundings: Surroundings) -> Tensor | None:
    if found := _windows_in(result, "max"):
        return _pool("MaxPool", *found).reshape(result.shape)
    if found := _windows_in(result, "add"):
        return (_pool("AveragePool", *found, count_include_pad=1) * math.prod(found[1].window.size)).reshape(
            result.shape
        )
    if isinstance(reduction := result.node.primitive, ir.Reduce) and reduction.op == "max":
        # Only pooling gives its one window axes of its own. Any other maximum must keep NaN.
        images, (windows,) = _whole_images(result), result.node.operands
        if images is not None and windows.ndim == 2 * images.ndim - 2:
            return _globally("GlobalMaxPool", images).reshape(result.shape)
    return None


def _counts_data_alone(counts: Tensor, data: Tensor, unfold: ir.Unfold) -> bool:
    window, given = unfold.window, known(counts)
    extents = data.shape[-window.rank :]
    if given is None or ir.varies(*extents) or unfold.fill or not _fits_attributes(window):
        return False
    return bool((given == unfold.evaluate(np.ones(extents)).sum(tuple(range(-window.rank, 0)))).all())


@idiom
def _mean(result: Tensor, surroundings: Surroundings) -> Tensor | None:
    if not (quotient := operands_of("div", result)) or result.dtype.kind != "f":
        return None
    total, counts = quotient[0].under(ir.Reshape), quotient[1]
    reduction = total.node.primitive
    if not isinstance(reduction, ir.Reduce) or reduction.op != "add" or not ir.same(quotient[0].shape, result.shape):
        return None
    (data,), windows = total.node.operands, _windows_in(total, "add")
    count = math.prod(data.shape[axis] for axis in reduction.axes)
    if not is_count(counts, count) or not ir.at_least(count, 1) or ir.same(result.size, 0):
        if windows and ir.same(result.shape, total.shape[: windows[0].ndim]) and _counts_data_alone(counts, *windows):
            return _pool("AveragePool", *windows, count_include_pad=0)
        return None
    if windows:
        return _pool("AveragePool", *windows, count_include_pad=1).reshape(result.shape)
    if (images := _whole_images(total)) is not None and max(images.ndim, data.ndim) > 3:
        return _globally("GlobalAveragePool", images).reshape(result.shape)
    return call("ReduceMean", data, shape=total.shape, axes=reduction.axes).reshape(result.shape)
