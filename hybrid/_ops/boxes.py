"""Operators on bounding boxes: overlap, suppression, coding and matching."""

import math
from typing import Literal

import hybrid_ir as ir
from hybrid._ops import formulas, integers
from hybrid._ops.registry import Attrs, operator
from hybrid._ops.shape_rules import Found, Known
from hybrid_ir import Tensor

Format = Literal["corner", "center"]


def require_boxes(name: str, boxes: Tensor) -> None:
    if boxes.shape[-1:] != (4,):
        raise ir.ShapeError(f"{name} must have 4 coordinates on its last axis, not the shape {boxes.shape}")


def centers_and_sizes(boxes: Tensor, format: Format) -> tuple[Tensor, Tensor]:
    first, second = boxes[..., :2], boxes[..., 2:]
    return (first, second) if format == "center" else ((first + second) * 0.5, second - first)


def around(centers: Tensor, sizes: Tensor) -> Tensor:
    return ir.concat([centers - sizes * 0.5, centers + sizes * 0.5], -1)


def converted(boxes: Tensor, source: Format, target: Format) -> Tensor:
    if source == target:
        return boxes
    parts = centers_and_sizes(boxes, source)
    return around(*parts) if target == "corner" else ir.concat(parts, -1)


def overlaps(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union of corner boxes that broadcast against each other."""

    def area(boxes: Tensor) -> Tensor:
        return ir.maximum(boxes[..., 2] - boxes[..., 0], 0) * ir.maximum(boxes[..., 3] - boxes[..., 1], 0)

    width, height = (
        ir.maximum(ir.minimum(a[..., low + 2], b[..., low + 2]) - ir.maximum(a[..., low], b[..., low]), 0)
        for low in (0, 1)
    )
    shared = width * height
    return ir.where(shared <= 0, 0, shared / (area(a) + area(b) - shared))


def offsets(anchors: Tensor, targets: Tensor) -> Tensor:
    """How far corner boxes lie from their anchors: a shift in anchor sizes, and the log of a scale."""
    (origin, unit), (center, size) = centers_and_sizes(anchors, "corner"), centers_and_sizes(targets, "corner")
    return ir.concat([(center - origin) / unit, ir.log(size / unit)], -1)


def displaced(anchors: Tensor, format: Format, shifts: Tensor, log_scales: Tensor) -> Tensor:
    """The inverse of `offsets`."""
    origin, unit = centers_and_sizes(anchors, format)
    return around(origin + shifts * unit, ir.exp(log_scales) * unit)


def best_first(scores: Tensor, most: int = -1) -> Tensor:
    """Positions by falling score: all, or up to `most` if that is positive."""
    return ir.ArgSort(descending=True, count=ir.smaller(most, scores.shape[-1]) if most > 0 else None)(scores)


def ranking(scores: Tensor, valid: Tensor, most: int = -1) -> Tensor:
    """Positions by falling score, with the invalid ones last."""
    return best_first(ir.where(valid, scores, math.nan), most)


def rows_at(rows: Tensor, order: Tensor) -> Tensor:
    return formulas.gather(rows, order.expand_dims(-1), 1)


def greedy_matches(scores: Tensor, floor: float, limit: int) -> tuple[Tensor, Tensor]:
    """Pair the rows and columns of `(batch, rows, columns)`, best score first, while that is above `floor`.

    Gives each row's column and each column's row, or -1.
    """
    batch, rows, columns = scores.shape
    row, column = ir.iota((1, rows, 1), "int32"), ir.iota((1, 1, columns), "int32")

    def pair_best(state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        of_row, of_column = state
        left = ir.where((of_row < 0) & (of_column < 0) & (scores > floor), scores, -math.inf)
        best = left.max((1, 2), keepdims=True)
        at = ir.first_position(left, best, (1, 2)).astype("int32")
        best_row, best_column, found = at / columns, at % columns, best > floor
        return [
            ir.where(found & ir.equal(row, best_row), best_column, of_row),
            ir.where(found & ir.equal(column, best_column), best_row, of_column),
        ], []

    unmatched = [ir.full((batch, rows, 1), -1, "int32"), ir.full((batch, 1, columns), -1, "int32")]
    steps = ir.smaller(rows, ir.smaller(columns, limit))
    of_row, of_column = unmatched if ir.same(steps, 0) else ir.scan(pair_best, unmatched, [], steps)[0]
    return of_row.squeeze(2), of_column.squeeze(1)


@operator("_contrib_box_nms", aliases=["_contrib_box_non_maximum_suppression"], numbers_single_output=True)
def box_nms(
    data: Tensor,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: Format = "corner",
    out_format: Format = "corner",
) -> Tensor:
    """Non-maximum suppression of the rows of `(..., boxes, fields)`: those that stay by falling score, then -1s.

    Only the `topk` best rows with a score above `valid_thresh` and a class other than `background_id` take part.
    Without `force_suppress`, a box removes only boxes of its own class, which is the field `id_index`.
    """
    formulas.require_rank("data", data, 2)
    count, fields = data.shape[-2:]
    coordinates = slice(coord_start, coord_start + 4)
    if not (0 <= coord_start <= fields - 4 and 0 <= score_index < fields and id_index < fields):
        raise ir.ShapeError(
            f"coord_start={coord_start}, score_index={score_index} and id_index={id_index} do not fit {fields} fields"
        )
    if topk == 0 or ir.same(data.size, 0):
        return data
    rows = formulas.widened(data).reshape((math.prod(data.shape[:-2]), count, fields))
    valid = rows[..., score_index] > valid_thresh
    if id_index >= 0:
        valid = valid & ir.not_equal(rows[..., id_index], background_id)
    order = ranking(rows[..., score_index], valid, topk)
    ranked = rows_at(rows, order)
    by_class = id_index >= 0 and not force_suppress
    classes = ranked[..., id_index].astype("int32") if by_class else ir.full(order.shape, 0, "int32")
    corners = converted(ranked[..., coordinates], in_format, "corner")
    kept = ir.Suppress(overlap_thresh)(corners, classes, formulas.gather(valid, order, 1))
    if in_format != out_format:
        boxes = converted(ranked[..., coordinates], in_format, out_format)
        ranked = ir.concat([ranked[..., :coord_start], boxes, ranked[..., coordinates.stop :]], -1)
    kept_first = ir.ArgSort(descending=True)(kept.astype(rows.dtype))
    result = ir.where(formulas.gather(kept, kept_first, 1).expand_dims(-1), rows_at(ranked, kept_first), -1)
    return ir.pad(result, [(0, 0), (0, count - order.shape[1]), (0, 0)], -1).reshape(data.shape).astype(data.dtype)


@operator("_contrib_box_iou")
def box_iou(lhs: Tensor, rhs: Tensor, *, format: Format = "corner") -> Tensor:
    """Intersection over union of every box of `lhs` with every box of `rhs`. It has no gradient."""
    require_boxes("lhs", lhs)
    require_boxes("rhs", rhs)
    a, b = (converted(boxes.reshape((boxes.size // 4, 4)), format, "corner") for boxes in (lhs, rhs))
    result = formulas.in_floats(overlaps, a[:, None], b[None])
    return ir.stop_gradient(result.reshape(lhs.shape[:-1] + rhs.shape[:-1]))


def _encoding_shapes(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    samples = inputs[0] or (0, 0)
    return {"matches": samples, "anchors": (*samples, 4), "refs": (samples[0], 0, 4), "means": (4,), "stds": (4,)}


@operator("_contrib_box_encode", outputs=2, input_shapes=_encoding_shapes)
def box_encode(
    samples: Tensor, matches: Tensor, anchors: Tensor, refs: Tensor, means: Tensor, stds: Tensor
) -> tuple[Tensor, Tensor]:
    """Normalized offsets from each anchor to the box `refs[matches]`, and a mask. Both are 0 unless `samples` is 1."""
    formulas.require_rank("samples", samples, 2, 2)
    formulas.require_shape("matches", matches, samples.shape)
    formulas.require_shape("anchors", anchors, (*samples.shape, 4))
    formulas.require_rank("refs", refs, 3, 3)
    require_boxes("refs", refs)
    targets = (offsets(anchors, rows_at(refs, formulas.as_index(matches))) - means) / stds
    positive = (samples > 0.5).expand_dims(-1).broadcast_to(anchors.shape)
    return ir.stop_gradient(ir.where(positive, targets, 0)), positive.astype(anchors.dtype)


@operator("_contrib_box_decode")
def box_decode(
    data: Tensor,
    anchors: Tensor,
    *,
    std0: float = 1,
    std1: float = 1,
    std2: float = 1,
    std3: float = 1,
    clip: float = -1,
    format: Format = "center",
) -> Tensor:
    """Corner boxes from offsets `(batch, n, 4)` to anchors `(1, n, 4)`. A positive `clip` limits the log scales."""
    formulas.require_rank("data", data, 3, 3)
    require_boxes("data", data)
    formulas.require_shape("anchors", anchors, (1, *data.shape[1:]))
    scaled = data * ir.constant([std0, std1, std2, std3], data.dtype)
    log_scales = ir.minimum(scaled[..., 2:], clip) if clip > 0 else scaled[..., 2:]
    return ir.stop_gradient(displaced(anchors, format, scaled[..., :2], log_scales))


@operator("_contrib_bipartite_matching", outputs=2)
def bipartite_matching(
    data: Tensor, *, is_ascend: bool = False, threshold: float, topk: int = -1
) -> tuple[Tensor, Tensor]:
    """Greedily pair rows with columns by score, up to `threshold`. Gives the partner of each row and column, or -1."""
    formulas.require_rank("data", data, 2)
    scores = formulas.widened(data).reshape((math.prod(data.shape[:-2]), *data.shape[-2:]))
    sign = -1 if is_ascend else 1
    matches = greedy_matches(scores * sign, threshold * sign, topk if topk > 0 else data.shape[-1])
    dtype = integers.index_dtype(data.dtype, ir.larger(*data.shape[-2:]) - 1, -1)
    of_row, of_column = (found.reshape(data.shape[:-2] + found.shape[1:]).astype(dtype) for found in matches)
    return of_row, of_column
