"""Rules that several operators share for inferring a deferred input's shape. An extent of 0 is unknown."""

from collections.abc import Mapping, Sequence
from typing import Any

from hybrid._ops.registry import Attrs, ShapeRule
from hybrid_ir import Shape

Known = Sequence[Shape | None]
Found = Mapping[Any, Shape]


def merged(shapes: Known) -> Shape:
    """All that is known of a shape that `shapes` share."""
    given = [shape for shape in shapes if shape]
    return tuple(map(max, zip(*(shape for shape in given if len(shape) == len(given[0])), strict=True)))


def all_alike(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    """Every input has the shape of the result."""
    return dict.fromkeys(range(len(inputs)), merged([*inputs, *outputs[:1]]))


def first_like_result(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    return {0: outputs[0] or ()}


def per_channel(*names: str) -> ShapeRule:
    """The inputs `names` have one element for each position along the `axis` of the first, by default axis 1."""

    def rule(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
        data = merged([inputs[0], outputs[0]])
        return {0: data, **dict.fromkeys(names, (data[attrs.get("axis", 1)],))} if data else {}

    return rule
