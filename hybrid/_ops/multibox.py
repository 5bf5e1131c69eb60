"""The three operators of the single-shot detector (SSD)."""

import math
from typing import Annotated

import numpy as np

import hybrid_ir as ir
from hybrid._ops import boxes, formulas, integers, scalars
from hybrid._ops.attributes import Floats, Range
from hybrid._ops.registry import Attrs, operator
from hybrid._ops.shape_rules import Found, Known
from hybrid_ir import Tensor

_VARIANCES = (0.1, 0.1, 0.2, 0.2)
_LEAST_OVERLAP = 1e-6


def _variances(variances: Floats, like: Tensor) -> Tensor:
    if len(variances) != 4:
        raise ir.ShapeError(f"variances must be four numbers, not {variances}")
    return ir.constant(variances, like.dtype)


@operator("_contrib_MultiBoxPrior")
def multibox_prior(
    data: Tensor,
    *,
    sizes: Floats = (1,),
    ratios: Annotated[Floats, Range(1e-30)] = (1,),
    clip: bool = False,
    steps: Floats = (-1, -1),
    offsets: Floats = (0.5, 0.5),
) -> Tensor:
    """Anchors `(1, n, 4)` around each pixel: every size at the first ratio, then the first size at the other ratios."""
    formulas.require_rank("data", data, 4, 4)
    height, width = data.shape[2:]
    if not (sizes and ratios and height and width) or len(steps) != 2 or len(offsets) != 2:
        raise ir.ShapeError("it needs pixels, a size, a ratio, two steps and two offsets")
    dtype = formulas.widened(data).dtype
    kinds = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    down, across = scalars.real(height), scalars.real(width)
    sides = [x for size, ratio in kinds for x in (size * down / across * math.sqrt(ratio), size / math.sqrt(ratio))]
    y, x = (
        (ir.iota(shape, dtype) + offset) * (step if step > 0 else scalars.ratio(1, math.prod(shape), dtype))
        for shape, offset, step in zip([(height, 1, 1, 1), (1, width, 1, 1)], offsets, steps, strict=True)
    )
    centers = ir.where(ir.equal(ir.iota(2), 0), x, y)
    anchors = boxes.around(centers, scalars.vector(sides, dtype).reshape((len(kinds), 2))).reshape((1, -1, 4))
    return (anchors.clip(0, 1) if clip else anchors).astype(data.dtype)


@operator("_contrib_MultiBoxTarget", outputs=3, in_float32=True, output_names=["loc_target", "loc_mask", "cls_target"])
def multibox_target(
    anchor: Tensor,
    label: Tensor,
    cls_pred: Tensor,
    *,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1,
    negative_mining_ratio: float = -1,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: Floats = _VARIANCES,
) -> list[Tensor]:
    """Training targets for each anchor: box offsets, their mask, and a class, where 0 is the background.

    A row of `label` is a class and a corner box; the first class of -1 ends an image's rows. With a positive
    `negative_mining_ratio`, only the hardest background anchors get 0, and the others get `ignore_label`.
    """
    formulas.require_rank("cls_pred", cls_pred, 3, 3)
    batch, _, count = cls_pred.shape
    formulas.require_shape("anchor", anchor, (1, count, 4))
    if label.ndim != 3 or label.shape[0] != batch or not label.shape[1] or label.shape[2] < 5:
        raise ir.ShapeError(f"label must have the shape ({batch}, objects, 5), not {label.shape}")
    real = ir.equal(ir.CumulativeSum()(ir.equal(label[..., 0], -1).astype("int32")), 0)
    overlap = ir.where(real[:, None], boxes.overlaps(anchor[:, :, None], label[:, None, :, 1:5]), -1)
    best = overlap.max(2)
    # Each object first takes the anchor that suits it best, however little.
    claimed, _ = boxes.greedy_matches(overlap, _LEAST_OVERLAP, label.shape[1])
    positive = (claimed >= 0) | (best > (overlap_threshold if overlap_threshold > 0 else math.inf))
    matched = boxes.rows_at(
        label, ir.where(claimed >= 0, claimed, formulas.arg_max(overlap, 2)[..., 0].astype("int32"))
    )
    negative = ~positive & real[:, :1]
    if negative_mining_ratio > 0:
        negative = negative & (best < negative_mining_thresh)
        wanted = (positive.astype("float32").sum(1, keepdims=True) * negative_mining_ratio).astype("int64")
        rank = ir.ArgSort()(boxes.ranking(-ir.softmax(formulas.widened(cls_pred), 1)[:, 0], negative))
        negative = negative & (rank < ir.maximum(wanted, minimum_negative_samples))
    mask = positive.expand_dims(-1).broadcast_to((batch, count, 4))
    offsets = ir.where(mask, boxes.offsets(anchor, matched[..., 1:5]) / _variances(variances, anchor), 0)
    classes = ir.where(positive, matched[..., 0] + 1, ir.where(negative, 0, ir.like(ignore_label, label)))
    return [ir.stop_gradient(x) for x in (formulas.rows(offsets), formulas.rows(mask.astype(anchor.dtype)), classes)]


def _detection_shapes(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    scores = inputs[0] or (0, 0, 0)
    return {"loc_pred": (scores[0], scores[2] * 4), "anchor": (1, scores[2], 4)}


@operator("_contrib_MultiBoxDetection", input_shapes=_detection_shapes)
def multibox_detection(
    cls_prob: Tensor,
    loc_pred: Tensor,
    anchor: Tensor,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Floats = _VARIANCES,
    nms_topk: int = -1,
) -> Tensor:
    """Rows of class, score and corner box, by falling score. A suppressed row has the class -1."""
    formulas.require_rank("cls_prob", cls_prob, 3, 3)
    batch, classes, count = cls_prob.shape
    formulas.require_shape("loc_pred", loc_pred, (batch, count * 4))
    formulas.require_shape("anchor", anchor, (1, count, 4))
    if classes < 2 or not 0 <= background_id < classes:
        raise ir.ShapeError(f"cls_prob must hold the background class {background_id} and one more")
    objects = formulas.widened(ir.concat([cls_prob[:, :background_id], cls_prob[:, background_id + 1 :]], 1))
    scores, kinds = objects.max(1), formulas.arg_max(objects, 1)[:, 0].astype(objects.dtype)
    offsets = formulas.widened(loc_pred).reshape((batch, count, 4)) * _variances(variances, objects)
    corners = boxes.displaced(formulas.widened(anchor), "corner", offsets[..., :2], offsets[..., 2:])
    valid, suppresses = scores >= threshold, 0 < nms_threshold <= 1
    order = boxes.ranking(scores if suppresses else ir.zeros_like(scores), valid)
    valid, scores, kinds = (formulas.gather(x, order, 1) for x in (valid, scores, kinds))
    corners = boxes.rows_at(corners.clip(0, 1) if clip else corners, order)
    if suppresses:
        # Unlike in box_nms, an overlap equal to the threshold suppresses.
        below = float(np.nextafter(objects.dtype.type(nms_threshold), objects.dtype.type(0)))
        groups = (ir.zeros_like(kinds) if force_suppress else kinds).astype("int32")
        entrants = valid & (ir.iota(count) < (nms_topk if nms_topk > 0 else count))
        kinds = ir.where(ir.Suppress(below)(corners, groups, entrants), kinds, -1)
    rows = ir.concat([kinds.expand_dims(-1), scores.expand_dims(-1), corners], -1)
    dtype = integers.index_dtype(cls_prob.dtype, classes - 2, -1)
    return ir.stop_gradient(ir.where(valid.expand_dims(-1), rows, -1).astype(dtype))
