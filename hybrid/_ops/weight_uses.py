"""How operators read a layer's weight, which is what `hybrid.optimize` must know to store it in fewer bits."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

_Attrs = Mapping[str, Any]


class WeightUse(NamedTuple):
    """`weight` and `data` name inputs. An operator sums over `channel_axis`, or looks up rows along `output_axis`.

    The kind "joined" is a vector that is made from matrices, and the axes are theirs.
    """

    kind: Literal["matrix", "convolution", "table", "joined", "other"]
    weight: str
    output_axis: int = 0
    channel_axis: int = 1
    # Only if its channels can be given scales of their own.
    data: str | None = None
    data_axis: int | None = -1  # None for all axes after the first, as one


# Given an operator's attributes, the inputs that may be weights.
WeightUses = Callable[[_Attrs], Sequence[WeightUse]]
# Given the attributes and a rank, the axis of the input that each axis of the result is.
AxisOrder = Callable[[_Attrs, int], Sequence[int]]


def of_product(left: str, right: str, transposes_left: bool = False, transposes_right: bool = False) -> list[WeightUse]:
    """Either matrix may be the weight."""
    right_axes, left_axes = (0, 1) if transposes_right else (1, 0), (1, 0) if transposes_left else (0, 1)
    return [
        WeightUse("matrix", right, *right_axes, data=None if transposes_left else left),
        WeightUse("matrix", left, *left_axes),
    ]


def of_general_product(attrs: _Attrs) -> list[WeightUse]:
    """As ONNX's operators name their inputs and their attributes."""
    return of_product("a", "b", attrs.get("transA", False), attrs.get("transB", False))


def of_convolution(attrs: _Attrs) -> list[WeightUse]:
    axis = -1 if (attrs.get("layout") or "").endswith("C") else 1
    return [WeightUse("convolution", "weight", 0, axis, "data", axis)]


def of_transposed_convolution(attrs: _Attrs) -> list[WeightUse]:
    if attrs.get("num_group", attrs.get("group")) != 1:
        # No axis counts the outputs of all groups, so each input channel gets a scale.
        return [WeightUse("other", "weight", 0, 1)]
    return [WeightUse("other", "weight", -1 if (attrs.get("layout") or "").endswith("C") else 1, 0)]


def of_lookup(table: str, axis: int = 0) -> list[WeightUse]:
    return [WeightUse("table", table)] if axis == 0 else []


def same_order(attrs: _Attrs, rank: int) -> Sequence[int]:
    return range(rank)
