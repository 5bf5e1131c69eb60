"""The region proposals of Faster R-CNN. Its boxes count pixels inclusively, so a width is `right - left + 1`."""

import math
from typing import Annotated

import hybrid_ir as ir
from hybrid._ops import boxes, formulas, integers
from hybrid._ops.attributes import Count, Floats, Range
from hybrid._ops.registry import Attrs, operator
from hybrid._ops.shape_rules import Found, Known
from hybrid_ir import Tensor

Positive = Annotated[Floats, Range(1e-6, 1e6)]


def _anchor_sizes(stride: int, scales: Floats, ratios: Floats) -> list[tuple[float, float]]:
    widths = [math.floor(math.sqrt(math.floor(stride * stride / ratio)) + 0.5) for ratio in ratios]
    return [
        (width * scale, math.floor(width * ratio + 0.5) * scale)
        for width, ratio in zip(widths, ratios, strict=True)
        for scale in scales
    ]


def _outputs(attrs: Attrs) -> int:
    return 2 if attrs["output_score"] else 1


def _input_shapes(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    """Each anchor has two scores and four offsets."""
    scores = inputs[0]
    return {"bbox_pred": (scores[0], 2 * scores[1], *scores[2:]), "im_info": (scores[0], 3)} if scores else {}


@operator("_contrib_Proposal", outputs=_outputs, input_shapes=_input_shapes, output_names=["output", "score"])
@operator("_contrib_MultiProposal", outputs=_outputs, input_shapes=_input_shapes, output_names=["output", "score"])
def proposals(
    cls_prob: Tensor,
    bbox_pred: Tensor,
    im_info: Tensor,
    *,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: Count = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: Positive = (4, 8, 16, 32),
    ratios: Positive = (0.5, 1, 2),
    feature_stride: Count = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> list[Tensor]:
    """Move anchors by `bbox_pred`, and keep the best that survive suppression, as rows `(image, *corners)`.

    A row of `im_info` is an image's height, width and scale. Too few survivors repeat to fill `rpn_post_nms_top_n`.
    """
    formulas.require_rank("cls_prob", cls_prob, 4, 4)
    formulas.same_dtype(cls_prob, bbox_pred, im_info)
    if cls_prob.dtype.kind != "f":
        raise ir.ShapeError(f"it takes floats, not {cls_prob.dtype}")
    result_dtype = integers.index_dtype(cls_prob.dtype, cls_prob.shape[0] - 1)
    cls_prob, bbox_pred, im_info = map(formulas.widened, (cls_prob, bbox_pred, im_info))
    (batch, _, height, width), kinds, dtype = cls_prob.shape, len(scales) * len(ratios), cls_prob.dtype
    if not kinds * height * width:
        raise ir.ShapeError("it needs pixels, a scale and a ratio")
    formulas.require_shape("cls_prob", cls_prob, (batch, 2 * kinds, height, width))
    formulas.require_shape("bbox_pred", bbox_pred, (batch, 4 * kinds, height, width))
    formulas.require_shape("im_info", im_info, (batch, 3))
    deltas = bbox_pred.moveaxis(1, -1).reshape((batch, height, width, kinds, 4))
    info = im_info[:, None, None, None]
    cell = ir.where(ir.equal(ir.iota(2), 0), ir.iota((width, 1, 1), dtype), ir.iota((height, 1, 1, 1), dtype))
    centers = cell * feature_stride + (feature_stride - 1) / 2
    sizes = ir.constant(_anchor_sizes(feature_stride, scales, ratios), dtype)
    if iou_loss:
        corners = boxes.around(centers, sizes - 1) + deltas
    else:
        corners = boxes.around(centers + deltas[..., :2] * sizes, ir.exp(deltas[..., 2:]) * sizes - 1)
    image = info[..., 1::-1]
    corners = ir.maximum(ir.minimum(corners, ir.concat([image, image], -1) - 1), 0)
    least = info[..., 2:] * rpn_min_size
    small = (corners[..., 2:] - corners[..., :2] + 1 < least).max(-1, keepdims=True)
    corners = ir.where(small, corners + least * ir.constant([-0.5, -0.5, 0.5, 0.5], dtype), corners)
    in_padding = (cell >= ir.floor(image / feature_stride)).max(-1)
    scores = formulas.rows(ir.where(small[..., 0] | in_padding, -1, cls_prob[:, kinds:].moveaxis(1, -1)))
    order = boxes.best_first(scores, rpn_pre_nms_top_n)
    ranked = boxes.rows_at(corners.reshape((*scores.shape, 4)), order)
    exclusive = ranked + ir.constant([0, 0, 1, 1], dtype)
    kept = ir.Suppress(threshold)(exclusive, ir.full(order.shape, 0, "int32"), ir.full(order.shape, True, "bool"))
    turns = ir.iota((1, rpn_post_nms_top_n)) % kept.astype("int64").sum(1, keepdims=True)
    chosen = formulas.gather(ir.ArgSort(descending=True)(kept.astype("float32")), turns, 1)
    numbers = ir.iota((batch, 1, 1), dtype).broadcast_to((*chosen.shape, 1))
    regions = ir.concat([numbers, boxes.rows_at(ranked, chosen)], 2)
    results = [regions, formulas.gather(formulas.gather(scores, order, 1), chosen, 1)]
    return [ir.stop_gradient(formulas.rows(result, 2).astype(result_dtype)) for result in results[: 1 + output_score]]
