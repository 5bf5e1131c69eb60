"""Pooling over regions, and the suppression of boxes."""

from typing import Annotated, Literal

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator, scalar
from hybrid._ops import OpContext, formulas, regions
from hybrid._ops.attributes import Count, Range
from hybrid._ops.boxes import converted, rows_at
from hybrid._ops.formulas import widened
from hybrid._ops.getitem import checked_index
from hybrid._ops.masks import true_positions
from hybrid_ir import Tensor


@onnx_operator("MaxRoiPool", settings=["rois"])
def max_roi_pool(data: Tensor, rois: Tensor, *, pooled_shape: regions.Size, spatial_scale: float = 1) -> Tensor:
    pooled = regions.roi_pooling(widened(data), widened(rois), pooled_size=pooled_shape, spatial_scale=spatial_scale)
    return pooled.astype(data.dtype)


def _largest(counts: Tensor) -> Tensor:
    """Of any number of counts, as an integer that is at least 1."""
    return ir.pad(counts.reshape((counts.size,)).astype("int64"), [(0, 1)], 1).max()


@onnx_operator("RoiAlign", settings=["rois"])
def roi_align(
    data: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: Count = 1,
    output_width: Count = 1,
    sampling_ratio: Annotated[int, Range(0)] = 0,
    spatial_scale: float = 1,
    opset: int,
    context: OpContext,
) -> Tensor:
    formulas.require_rank("the input", data, 4, 4)
    formulas.require_rank("batch_indices", batch_indices, 1, 1)
    formulas.require_shape("rois", rois, (batch_indices.size, 4))
    source, images = widened(data), checked_index(batch_indices, data.shape[0], 0)
    aligned = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    down, across = regions.bins_of(source, widened(rois), (output_height, output_width), spatial_scale, aligned)
    if mode == "avg":
        pooled = regions.bin_means(source, images, down, across, sampling_ratio)
    else:
        if sampling_ratio:
            taps = [bins.taps(sampling_ratio, sampling_ratio) for bins in (down, across)]
        else:
            counts = context.values.sizes(_largest(down.adaptive_samples), _largest(across.adaptive_samples))
            taps = [bins.taps(n, bins.adaptive_samples) for bins, (n,) in zip((down, across), counts, strict=True)]
        # ONNX takes the largest of the weighted corners, and not of the samples that they add up to.
        pooled = formulas.first_max(regions.weighted_pixels(source, images, *taps), (3, 4))
        pooled = pooled.squeeze((3, 4)).moveaxis(-1, 1)
    if aligned and not sampling_ratio:  # a region without area has no samples
        pooled = ir.where((down.size > 0) & (across.size > 0), pooled, 0)
    return pooled.astype(data.dtype)


@onnx_operator("NonMaxSuppression", settings=["iou_threshold", "score_threshold"])
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: bool = False,
    context: OpContext,
) -> Tensor:
    formulas.require_rank("scores", scores, 3, 3)
    batch, classes, count = scores.shape
    formulas.require_shape("boxes", boxes, (batch, count, 4))
    if max_output_boxes_per_class is None or ir.same(scores.size, 0):
        return ir.full((0, 3), 0, "int64")
    overlap = 0 if iou_threshold is None else context.values.numbers(scalar(iou_threshold, "iou_threshold"))[0][0]
    if not 0 <= overlap <= 1:
        raise ir.ShapeError(f"iou_threshold must be from 0 to 1, not {overlap}")
    rows, ranks = formulas.rows(widened(scores), 2), count
    if score_threshold is None:
        valid = ir.equal(rows, rows)
    else:
        valid = rows > scalar(score_threshold, "score_threshold").astype(rows.dtype)
        # Few of a detector's boxes pass, and only those need be sorted.
        ranks = ir.smaller(context.values.sizes(_largest(valid.astype("int64").sum(1)))[0][0], count)
    order = ir.ArgSort(descending=True, count=ranks)(rows)
    corners = converted(widened(boxes), "center" if center_point_box else "corner", "corner")
    if not center_point_box:  # either diagonal may be given
        ends = corners[..., :2], corners[..., 2:]
        corners = ir.concat([ir.minimum(*ends), ir.maximum(*ends)], -1)
    ranked = rows_at(corners, order.reshape((batch, classes * ranks))).reshape((*order.shape, 4))
    kept = ir.Suppress(overlap)(ranked, ir.full(order.shape, 0, "int32"), formulas.gather(valid, order, 1))
    limit = scalar(max_output_boxes_per_class, "max_output_boxes_per_class").astype("int64")
    kept = kept & (ir.CumulativeSum()(kept.astype("int64")) <= limit)
    chosen = true_positions(kept.reshape((kept.size,)), context)
    row = chosen / ranks
    return ir.stack([row / classes, row % classes, ir.take(order.reshape((order.size,)), chosen, 0)], 1)
