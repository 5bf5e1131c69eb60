"""MXNet's private names for blocks."""

from collections.abc import Sequence
from typing import Any

from hybrid._compat.adding import add
from hybrid.gluon import block
from hybrid.ndarray import NDArray
from hybrid.symbol import Symbol

# How arrays nest: 0 is an array, -1 is None, a larger number is a symbol with so many outputs, and a list is a list.
Format = Any


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], Format]:
    if isinstance(args, list | tuple):
        parts = [_flatten(item, inout_str) for item in args]
        return [leaf for leaves, _ in parts for leaf in leaves], [form for _, form in parts]
    if isinstance(args, Symbol):
        return [args], len(args) if len(args) > 1 else 0
    if args is None or isinstance(args, NDArray):
        return [args], -1 if args is None else 0
    raise ValueError(f"a block's {inout_str} must be arrays, symbols or lists of them, not {type(args).__name__}")


def _regroup(args: Sequence[Any], fmt: Format) -> Any:
    waiting = list(args)

    def take(form: Format) -> Any:
        if not isinstance(form, int):
            return [take(part) for part in form]
        return [waiting.pop(0) for _ in range(form)] if form > 0 else waiting.pop(0)

    return take(fmt)


def install() -> None:
    add(block, _flatten=_flatten, _regroup=_regroup)
