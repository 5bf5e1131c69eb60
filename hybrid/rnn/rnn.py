"""Checkpoints with one array for each gate, which fused and unfused cells can both read."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hybrid._formats.files import PathLike
from hybrid.model import load_checkpoint, save_checkpoint
from hybrid.ndarray.ndarray import NDArray
from hybrid.rnn._base import Arrays, BaseRNNCell
from hybrid.symbol import Symbol, var

__all__ = ["do_rnn_checkpoint", "load_rnn_checkpoint", "rnn_unroll", "save_rnn_checkpoint"]

_Cells = BaseRNNCell | Sequence[BaseRNNCell]


def _each(cells: _Cells) -> Sequence[BaseRNNCell]:
    return [cells] if isinstance(cells, BaseRNNCell) else cells


def save_rnn_checkpoint(
    cells: _Cells,
    prefix: PathLike,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray],
) -> None:
    """As `model.save_checkpoint`, with the weights of `cells` unpacked."""
    for cell in _each(cells):
        arg_params = cell.unpack_weights(arg_params)
    save_checkpoint(prefix, epoch, symbol, arg_params, aux_params)


def load_rnn_checkpoint(cells: _Cells, prefix: PathLike, epoch: int) -> tuple[Symbol, Arrays, Arrays]:
    """As `model.load_checkpoint`, with the weights packed for `cells`."""
    symbol, arg_params, aux_params = load_checkpoint(prefix, epoch)
    for cell in _each(cells):
        arg_params = cell.pack_weights(arg_params)
    return symbol, arg_params, aux_params


def do_rnn_checkpoint(cells: _Cells, prefix: PathLike, period: int = 1) -> Callable[..., None]:
    """An `epoch_end_callback` that calls `save_rnn_checkpoint` after every `period` epochs."""
    period = max(1, int(period))

    def save(iter_no: int, sym: Symbol | None = None, arg: Any = None, aux: Any = None) -> None:
        if (iter_no + 1) % period == 0:
            save_rnn_checkpoint(cells, prefix, iter_no + 1, sym, arg or {}, aux or {})

    return save


def rnn_unroll(
    cell: BaseRNNCell,
    length: int,
    inputs: Any = None,
    begin_state: Any = None,
    input_prefix: str = "",
    layout: str = "NTC",
) -> tuple[Any, list[Any]]:
    """The old spelling of `cell.unroll`. Without `inputs`, step 0 is the variable `input_prefix + "t0_data"`."""
    warnings.warn("rnn_unroll is deprecated; call the cell's unroll", stacklevel=2)
    if inputs is None:
        inputs = [var(f"{input_prefix}t{time}_data") for time in range(length)]
    return cell.unroll(length, inputs, begin_state=begin_state, layout=layout)
