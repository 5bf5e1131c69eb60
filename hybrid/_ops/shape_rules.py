"""Rules that several operators share for inferring a deferred input's shape. An extent of 0 is unknown."""

from collections.abc import Mapping, Sequence
from typing import Any

import hybrid_ir as ir
from hybrid._ops.registry import Attrs, ShapeRule
from hybrid_ir import Shape

Known = Sequence[Shape | None]
Found = Mapping[Any, Shape]


def is_known(extent: int) -> bool:
    """One that varies is known, even in a call where it is 0."""
    return not ir.same(extent, 0)


def _best_known(extents: Sequence[int]) -> int:
    return next(filter(ir.varies, extents)) if ir.varies(*extents) else max(extents)


def merged(shapes: Known) -> Shape:
    """All that is known of a shape that `shapes` share."""
    given = [shape for shape in shapes if shape]
    return tuple(map(_best_known, zip(*(shape for shape in given if len(shape) == len(given[0])), strict=True)))


def all_alike(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    """Every input has the shape of the result."""
    return dict.fromkeys(range(len(inputs)), merged([*inputs, *outputs[:1]]))


def first_like_result(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    return {0: outputs[0] or ()}


def inputs_alike(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    """All inputs have one shape, which the result need not have."""
    return dict.fromkeys(range(len(inputs)), merged(inputs))


def without_axis(shape: Shape, axis: int) -> Shape:
    """A classic array keeps one axis."""
    axis = ir.normalize_axis(axis, len(shape))
    return shape[:axis] + shape[axis + 1 :] or (1,)


def per_channel(*names: str) -> ShapeRule:
    """The inputs `names` have one element for each position along the `axis` of the first, by default axis 1."""

    def rule(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
        data = merged([inputs[0], outputs[0]])
        return {0: data, **dict.fromkeys(names, (data[attrs.get("axis", 1)],))} if data else {}

    return rule
