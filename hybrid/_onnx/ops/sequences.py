"""Sequences whose items are known when the graph is built, as exporters write `unbind`, `chunk` and lists."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import hybrid_ir as ir
from hybrid._onnx.operators import OWN, onnx_operator, scalar
from hybrid._ops import OpContext
from hybrid._ops.borders import stretch_of
from hybrid_ir import DType, Tensor

MAX_ITEMS = 100_000
# Each reader makes the sequence anew, so an item is built only when it is wanted.
Items = list[Callable[[], Tensor]]


@onnx_operator("FromSequence", domain=OWN)
def from_sequence(*inputs: Tensor, steps: Any, context: OpContext) -> Any:
    result, tensors = None, iter(inputs)
    for op, attrs, count in steps:
        keywords = {**op.defaults, **attrs, **({"context": context} if op.takes_context else {})}
        given = [result] if op.takes_sequence else []
        result = op.function(*given, *itertools.islice(tensors, count), **keywords)
    return result


def _item(tensor: Tensor) -> Callable[[], Tensor]:
    return lambda: tensor


def _position(position: Tensor, items: Items, context: OpContext, may_be_end: bool = False) -> int:
    ((at,),) = context.values.numbers(scalar(position, "the position"))
    if not -len(items) <= at < len(items) + may_be_end:
        raise ir.ShapeError(f"a sequence of {len(items)} items has no position {at}")
    return int(at)


@onnx_operator("SequenceEmpty", gives_sequence=True)
def empty(*, dtype: DType | None = None) -> Items:
    """No reader can show the `dtype` of no items."""
    return []


@onnx_operator("SequenceConstruct", gives_sequence=True)
def construct(first: Tensor, *others: Tensor) -> Items:
    return list(map(_item, (first, *others)))


@onnx_operator("SplitToSequence", gives_sequence=True)
def split_to_sequence(
    data: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: bool = True, context: OpContext
) -> Items:
    axis = ir.normalize_axis(axis, data.ndim)
    extent, lengths = data.shape[axis], [1] if split is None else context.values.sizes(split)[0]
    if split is None or not split.ndim:
        (each,) = lengths
        if each < 1 or (count := int(ir.ceil_divide(extent, each))) > MAX_ITEMS:
            raise ir.ShapeError(f"split must be positive, and give at most {MAX_ITEMS:,} parts; it is {each}")
        lengths = [each] * (count - 1) + [extent - each * (count - 1)] if count else []
    elif sum(lengths) != extent or any(length < 0 for length in lengths):
        raise ir.ShapeError(f"the lengths {lengths} do not add up to {extent}")

    def part(start: int, length: int) -> Tensor:
        kept = stretch_of(data, axis, ir.Stretch(start, length))
        return kept.squeeze(axis) if split is None and not keepdims else kept

    starts = itertools.accumulate(lengths, initial=0)
    return [functools.partial(part, start, length) for start, length in zip(starts, lengths, strict=False)]


@onnx_operator("SequenceInsert", takes_sequence=True, gives_sequence=True)
def insert(items: Items, tensor: Tensor, position: Tensor | None = None, *, context: OpContext) -> Items:
    items.insert(len(items) if position is None else _position(position, items, context, True), _item(tensor))
    return items


@onnx_operator("SequenceErase", takes_sequence=True, gives_sequence=True)
def erase(items: Items, position: Tensor | None = None, *, context: OpContext) -> Items:
    del items[_position(ir.constant(-1, "int64") if position is None else position, items, context)]
    return items


@onnx_operator("SequenceAt", takes_sequence=True)
def item_at(items: Items, position: Tensor, *, context: OpContext) -> Tensor:
    return items[_position(position, items, context)]()


@onnx_operator("SequenceLength", takes_sequence=True)
def length_of(items: Items) -> Tensor:
    return ir.constant(len(items), "int64")


@onnx_operator("ConcatFromSequence", takes_sequence=True)
def joined(items: Items, *, axis: int, new_axis: bool = False) -> Tensor:
    if not items:
        raise ir.ShapeError("the sequence is empty")
    return (ir.stack if new_axis else ir.concat)([item() for item in items], axis)
