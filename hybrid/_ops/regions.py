"""Pooling over regions of interest. A region is a row `(image, left, top, right, bottom)`."""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

import hybrid_ir as ir
from hybrid._ops import formulas
from hybrid._ops.attributes import Count, Ints, Range
from hybrid._ops.registry import operator
from hybrid_ir import Tensor

Size = Annotated[Ints, Range(1)]
# Adaptive samples lie more than half a pixel apart, so no more than these can touch one pixel.
_SAMPLES_NEAR_A_PIXEL = 6


def _check(data: Tensor, rois: Tensor, pooled_size: Ints) -> None:
    formulas.require_rank("data", data, 4, 4)
    formulas.same_dtype(data, rois)
    if rois.ndim != 2 or rois.shape[1] != 5 or len(pooled_size) != 2:
        raise ir.ShapeError(f"rois {rois.shape} must be rows of five, and pooled_size {pooled_size} two numbers")


def _each_region(function: Callable[..., Tensor], data: Tensor, images: Tensor, *per_region: Tensor) -> Tensor:
    """`function(image, *rows of per_region)`, one region at a time, which bounds the memory."""

    def step(state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [], [function(ir.take(data, items[0], 0), *items[1:])]

    return ir.scan(step, [], [formulas.as_index(images), *per_region], images.shape[0])[1][0]


def _without_strays(pooled: Tensor, data: Tensor, rois: Tensor) -> Tensor:
    image = rois[:, 0, None, None, None]
    return ir.where((image >= 0) & (image < data.shape[0]), pooled, 0)


class Bins(NamedTuple):
    """The bins of all regions along one axis. Tensors are `(regions, bins, 1, 1)` or broadcast to that."""

    start: Tensor
    size: Tensor
    extent: int

    def _share(self, sample: Tensor, pixel: Tensor) -> Tensor:
        inside = (sample >= -1) & (sample <= self.extent) & (pixel < self.extent)
        return ir.where(inside, ir.maximum(1 - abs(sample.clip(0, self.extent - 1) - pixel), 0), 0)

    def taps(self, count: int, samples: Tensor | int) -> tuple[Tensor, Tensor]:
        """The pixels that each bin's `samples` read, and their shares, as `(regions, bins, 2 * count)`.

        A bin with fewer than `count` samples repeats its last.
        """
        number = ir.iota((count, 1), self.size.dtype)
        number = ir.minimum(number, samples - 1) if isinstance(samples, Tensor) else number
        sample = self.start + (number + 0.5) * self.size / samples
        pixel = ir.floor(sample.clip(0, self.extent - 1)) + ir.iota(2, sample.dtype)
        shape = (*pixel.shape[:2], 2 * count)
        index = formulas.as_index(pixel).clip(0, self.extent - 1)
        return index.reshape(shape), self._share(sample, pixel).reshape(shape)

    @property
    def adaptive_samples(self) -> Tensor:
        return ir.maximum(ir.elementwise("ceil", self.size), 1)

    def weights(self) -> Tensor:
        """The weight of every pixel in each bin, with about one sample a pixel: `(regions, bins, extent)`."""
        samples = self.adaptive_samples
        spacing, pixel = self.size / samples, ir.iota((self.extent, 1), self.size.dtype)
        first = ir.where(samples > 1, ir.maximum(ir.floor((pixel - 1 - self.start) / spacing - 0.5), 0), 0)
        number = first + ir.iota(_SAMPLES_NEAR_A_PIXEL, pixel.dtype)
        shares = self._share(self.start + (number + 0.5) * spacing, pixel)
        return ir.where(number < samples, shares / samples, 0).sum(3)


def bins_of(data: Tensor, boxes: Tensor, pooled_size: Ints, scale: float, aligned: bool) -> tuple[Bins, Bins]:
    """Down and across the rows `(left, top, right, bottom)`."""
    edges = ir.stop_gradient(boxes)[..., None, None, None] * scale - (0.5 if aligned else 0)

    def bins(low: Tensor, high: Tensor, count: int, extent: int) -> Bins:
        size = (high - low if aligned else ir.maximum(high - low, 1)) / count
        return Bins(low + ir.iota((count, 1, 1), data.dtype) * size, size, extent)

    down = bins(edges[:, 1], edges[:, 3], pooled_size[0], data.shape[2])
    return down, bins(edges[:, 0], edges[:, 2], pooled_size[1], data.shape[3])


def weighted_pixels(data: Tensor, images: Tensor, down: tuple[Tensor, Tensor], across: tuple[Tensor, Tensor]) -> Tensor:
    """For taps along each axis: `(regions, bins down, bins across, taps down, taps across, channels)`."""
    (y, y_weight), (x, x_weight), (batch, _, height, width) = down, across, data.shape
    image = formulas.as_index(images[:, None, None, None, None]).clip(0, batch - 1)
    index = (image * height + y[:, :, None, :, None]) * width + x[:, None, :, None, :]
    weight = y_weight[:, :, None, :, None] * x_weight[:, None, :, None, :]
    return ir.take(formulas.rows(data.moveaxis(1, -1), 3), index, 0) * weight.expand_dims(-1)


def bin_means(data: Tensor, images: Tensor, down: Bins, across: Bins, samples: int) -> Tensor:
    """Over so many samples along each axis of a bin, or else about one a pixel."""
    if samples <= 0:
        return _each_region(lambda image, y, x: y @ (image @ x.mT), data, images, down.weights(), across.weights())
    (y, y_share), (x, x_share) = down.taps(samples, samples), across.taps(samples, samples)
    return weighted_pixels(data, images, (y, y_share / samples), (x, x_share / samples)).sum((3, 4)).moveaxis(-1, 1)


@operator("_contrib_ROIAlign", in_float32=True)
def roi_align(
    data: Tensor,
    rois: Tensor,
    *,
    pooled_size: Size,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Tensor:
    """Average bilinear samples over a grid of bins in each region.

    A bin takes `sample_ratio` samples along each axis, or about one a pixel. `aligned` shifts regions by half a pixel.
    With `position_sensitive`, each bin reads channels of its own.
    """
    _check(data, rois, pooled_size)
    rois, channels = ir.stop_gradient(rois), data.shape[1]
    pooled = bin_means(data, rois[:, 0], *bins_of(data, rois[:, 1:], pooled_size, spatial_scale, aligned), sample_ratio)
    if position_sensitive:
        cells = math.prod(pooled_size)
        if channels % cells:
            raise ir.ShapeError(f"{channels} channels do not divide among {cells} bins")
        spread = pooled.reshape((rois.shape[0], channels // cells, cells, cells))
        pooled = formulas.gather(spread, ir.iota((1, 1, 1, cells)), 2).reshape((*spread.shape[:2], *pooled_size))
    return _without_strays(pooled, data, rois)


@operator("ROIPooling", in_float32=True)
def roi_pooling(data: Tensor, rois: Tensor, *, pooled_size: Size, spatial_scale: float) -> Tensor:
    """The maximum over each of a grid of bins in each region, whose edges round to pixels. An empty bin gives 0."""
    _check(data, rois, pooled_size)
    edges = formulas.round_half_away(ir.stop_gradient(rois)[:, 1:, None, None] * spatial_scale)

    def members(low: Tensor, high: Tensor, count: int, extent: int) -> Tensor:
        size, number = ir.maximum(high - low + 1, 1) / count, ir.iota((count, 1), data.dtype)
        pixel = ir.iota(extent, data.dtype) - low
        return (pixel >= ir.floor(number * size)) & (pixel < ir.elementwise("ceil", (number + 1) * size))

    def pool(image: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        by_row = formulas.first_max(ir.where(columns, image[:, :, None], -math.inf), (3,))[..., 0]
        largest = formulas.first_max(ir.where(rows[..., None], by_row[:, None], -math.inf), (2,))[:, :, 0]
        return ir.where(rows.max(1, keepdims=True) & columns.max(1), largest, 0)

    rows = members(edges[:, 1], edges[:, 3], pooled_size[0], data.shape[2])
    columns = members(edges[:, 0], edges[:, 2], pooled_size[1], data.shape[3])
    return _without_strays(_each_region(pool, data, rois[:, 0], rows, columns), data, rois)


@operator("_contrib_PSROIPooling", in_float32=True)
def position_sensitive_pooling(
    data: Tensor,
    rois: Tensor,
    *,
    spatial_scale: float,
    output_dim: Count,
    pooled_size: Count,
    group_size: Annotated[int, Range(0)] = 0,
) -> Tensor:
    """The mean over each bin of each region, from channels of its own in a grid of `group_size` or `pooled_size`."""
    _check(data, rois, (pooled_size, pooled_size))
    groups = group_size or pooled_size
    formulas.require_shape("data", data, ir.with_extent(data.shape, 1, output_dim * groups * groups))
    corners = formulas.round_half_away(ir.stop_gradient(rois)[:, 1:, None, None])

    def weights(first: Tensor, last: Tensor, extent: int) -> Tensor:
        low, number = first * spatial_scale, ir.iota((pooled_size, 1), data.dtype)
        size, pixel = ir.maximum((last + 1) * spatial_scale - low, 0.1) / pooled_size, ir.iota(extent, data.dtype)
        inside = (pixel >= ir.floor(number * size + low)) & (pixel < ir.elementwise("ceil", (number + 1) * size + low))
        return inside.astype(data.dtype) / ir.maximum(inside.astype(data.dtype).sum(2, keepdims=True), 1)

    def pool(image: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        cells = image.reshape((output_dim, groups, groups, *image.shape[1:]))
        if groups != pooled_size:
            group = ir.iota(pooled_size) * groups / pooled_size
            cells = ir.take(ir.take(cells, group, 1), group, 2)
        return ((cells * columns[:, None]).sum(4) * rows[:, None]).sum(3)

    rows = weights(corners[:, 1], corners[:, 3], data.shape[2])
    columns = weights(corners[:, 0], corners[:, 2], data.shape[3])
    return _without_strays(_each_region(pool, data, rois[:, 0], rows, columns), data, rois)
