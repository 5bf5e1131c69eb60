"""Operators on batches of sequences with their own lengths. Time is `axis`, and the batch the other of 0 and 1."""

from collections.abc import Sequence
from typing import Literal

import hybrid_ir as ir
from hybrid._ops import formulas
from hybrid._ops.registry import Attrs, operator
from hybrid._ops.shape_rules import Found, Known
from hybrid_ir import Tensor


def _inputs(attrs: Attrs) -> Sequence[str]:
    return ("data", "sequence_length") if attrs["use_sequence_length"] else ("data",)


def _length_shape(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    return {"sequence_length": (inputs[0][1 - attrs["axis"]],)} if inputs[0] else {}


def steps_and_lengths(data: Tensor, lengths: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Each position's time and its sequence's length, shaped to broadcast against `data`."""
    formulas.require_rank("data", data, 2)
    formulas.require_shape("sequence_length", lengths, (data.shape[1 - axis],))
    steps = formulas.along(ir.iota(data.shape[axis]), axis, data.ndim)
    return steps, formulas.along(formulas.as_index(lengths).clip(0, data.shape[axis]), 1 - axis, data.ndim)


@operator("SequenceMask", used_inputs=_inputs, input_shapes=_length_shape)
def sequence_mask(
    data: Tensor,
    sequence_length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0,
    axis: Literal[0, 1] = 0,
) -> Tensor:
    """Put `value` past the end of each sequence."""
    if sequence_length is None:
        return data
    step, length = steps_and_lengths(data, sequence_length, axis)
    return ir.where(step < length, data, value)


@operator("SequenceLast", used_inputs=_inputs, input_shapes=_length_shape)
def sequence_last(
    data: Tensor, sequence_length: Tensor | None = None, *, use_sequence_length: bool = False, axis: Literal[0, 1] = 0
) -> Tensor:
    """The last element of each sequence, or zeros for one of length 0."""
    formulas.require_rank("data", data, 2)
    if sequence_length is None:
        return ir.take(data, ir.constant(data.shape[axis] - 1), axis)
    _, length = steps_and_lengths(data, sequence_length, axis)
    return ir.where(length > 0, formulas.gather(data, length - 1, axis), 0).squeeze(axis)


@operator("SequenceReverse", used_inputs=_inputs, input_shapes=_length_shape)
def sequence_reverse(
    data: Tensor, sequence_length: Tensor | None = None, *, use_sequence_length: bool = False, axis: Literal[0, 1] = 0
) -> Tensor:
    """Reverse each sequence. What lies past its end stays."""
    if sequence_length is None:
        return data.slice_axis(axis, None, None, -1)
    step, length = steps_and_lengths(data, sequence_length, axis)
    return formulas.gather(data, ir.where(step < length, length - 1 - step, step), axis)
