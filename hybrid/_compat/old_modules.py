"""Modules of MXNet's that new code has no use for, and so exist only under the alias."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from hybrid import autograd, ndarray
from hybrid._compat.importer import MXNET_VERSION, add_module
from hybrid.base import MXNetError
from hybrid.module._group import Shares


class InternalError(MXNetError):
    """A fault in MXNet's own code. Programs name it in order to catch it."""


def _split_input_slice(batch_size: int, work_load_list: Sequence[float]) -> list[slice]:
    return Shares.of_size(batch_size, work_load_list).parts


def _load_general(data: Sequence[Any], targets: Sequence[Any]) -> None:
    """Copy each array to its target, which is an array or a list of (slice of the batch, array)."""
    for array, target in zip(data, targets, strict=False):
        for part, share in [(slice(None), target)] if isinstance(target, ndarray.NDArray) else target:
            array[part].copyto(share)


def set_is_training(is_train: bool) -> bool:
    autograd.set_recording(is_train)
    return autograd.set_training(is_train)


def grad_and_loss(func: Callable[..., Any], argnum: int | Sequence[int] | None = None) -> Callable[..., Any]:
    @functools.wraps(func)
    def differentiated(*args: Any) -> Any:
        positions = range(len(args)) if argnum is None else [argnum] if isinstance(argnum, int) else argnum
        variables = [args[position] for position in positions]
        gradients = [ndarray.zeros_like(variable) for variable in variables]
        autograd.mark_variables(variables, gradients)
        with autograd.record():
            outputs = func(*args)
        autograd.backward(outputs)
        return gradients, outputs

    return differentiated


def grad(func: Callable[..., Any], argnum: int | Sequence[int] | None = None) -> Callable[..., Any]:
    both = grad_and_loss(func, argnum)
    return functools.wraps(func)(lambda *args: both(*args)[0])


def install() -> None:
    add_module("libinfo", __version__=MXNET_VERSION)
    add_module("error", MXNetError=MXNetError, InternalError=InternalError)
    add_module(
        "executor_manager",
        _split_input_slice=_split_input_slice,
        _load_general=_load_general,
        _load_data=lambda batch, targets: _load_general(batch.data, targets),
        _load_label=lambda batch, targets: _load_general(batch.label, targets),
    )
    add_module(
        "contrib.autograd",
        set_is_training=set_is_training,
        train_section=autograd.record,
        test_section=autograd.pause,
        mark_variables=autograd.mark_variables,
        backward=lambda outputs, out_grads=None, retain_graph=False: autograd.backward(
            outputs, out_grads, retain_graph
        ),
        compute_gradient=autograd.backward,
        grad_and_loss=grad_and_loss,
        grad=grad,
    )
