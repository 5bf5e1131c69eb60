"""MXNet's private functions for unrolling, which cells that override `unroll` import."""

from collections.abc import Iterable
from typing import Any

from hybrid import ndarray
from hybrid._compat.adding import add
from hybrid.gluon.rnn import rnn_cell
from hybrid.gluon.rnn._sequences import frontend, is_whole
from hybrid.gluon.rnn._unrolling import Unrolling
from hybrid.rnn import rnn_cell as symbolic_cells
from hybrid.rnn._base import SymbolicUnrolling


def _cells_state_info(cells: Iterable[Any], batch_size: int) -> list[Any]:
    return [info for cell in cells for info in cell.state_info(batch_size)]


def _cells_begin_state(cells: Iterable[Any], **kwargs: Any) -> list[Any]:
    return [state for cell in cells for state in cell.begin_state(**kwargs)]


def _get_begin_state(cell: Any, F: Any, begin_state: Any, inputs: Any, batch_size: int) -> Any:
    if begin_state is not None:
        return begin_state
    place = {"ctx": (inputs if is_whole(inputs) else inputs[0]).context} if F is ndarray else {}
    return cell.begin_state(func=F.zeros, batch_size=batch_size, **place)


def _format_sequence(
    length: int | None, inputs: Any, layout: str, merge: bool | None, in_layout: str | None = None
) -> tuple[Any, int, Any, int]:
    """The sequence in the form that `merge` asks for, its time axis, `F`, and the batch size or else 0."""
    F, given, wanted = frontend(inputs), Unrolling(length, in_layout or layout), Unrolling(length, layout)
    if is_whole(inputs) and given.axis != wanted.axis:
        inputs = F.swapaxes(inputs, given.axis, wanted.axis)
    batch_size = 0
    if F is ndarray:
        batch_size = inputs.shape[layout.find("N")] if is_whole(inputs) else inputs[0].shape[0]
    return wanted.in_form(inputs, merge), wanted.axis, F, batch_size


def _normalize_sequence(
    length: int | None, inputs: Any, layout: str, merge: bool | None, in_layout: str | None = None
) -> tuple[Any, int]:
    """As `_format_sequence`, for the cells of `mx.rnn`."""
    turned, axis, _, _ = _format_sequence(length, inputs, layout, None, in_layout)
    return SymbolicUnrolling(length, layout).in_form(turned, merge), axis


def _mask_sequence_variable_length(
    F: Any, data: Any, length: int, valid_length: Any, time_axis: int, merge: bool | None
) -> Any:
    return Unrolling(length, "NT" if time_axis else "TN", valid_length).masked(data, bool(merge))


def _reverse_sequences(sequences: list[Any], unroll_step: int, valid_length: Any = None) -> Any:
    return Unrolling(unroll_step, "TN", valid_length)._turned(sequences)


def install() -> None:
    add(symbolic_cells, _normalize_sequence=_normalize_sequence)
    add(rnn_cell, _cells_state_info=_cells_state_info, _cells_begin_state=_cells_begin_state)
    add(rnn_cell, _get_begin_state=_get_begin_state, _format_sequence=_format_sequence)
    add(rnn_cell, _mask_sequence_variable_length=_mask_sequence_variable_length, _reverse_sequences=_reverse_sequences)
