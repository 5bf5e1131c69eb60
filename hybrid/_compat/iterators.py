"""The fields of MXNet's NDArrayIter, with which its subclasses shuffle, rewind and find their place."""

from collections.abc import Callable
from typing import Any

from hybrid import io
from hybrid._compat.adding import Default, add
from hybrid.io import NDArrayIter
from hybrid.io._arrays import _named


def _cursor(batches: NDArrayIter) -> Any:
    """Where the present batch starts. Samples that rolled over come before 0."""
    if "cursor" in vars(batches):
        return vars(batches)["cursor"]
    return batches._cursor - batches.batch_size - batches._rolled


def _move(batches: NDArrayIter, cursor: int) -> None:
    # A subclass may keep a cursor of its own, and never call our constructor.
    if "_order" in vars(batches):
        batches._cursor = cursor + batches.batch_size + batches._rolled
    else:
        vars(batches)["cursor"] = cursor


def _idx(batches: NDArrayIter) -> Any:
    """The epoch's order. As in MXNet, shuffling it changes no batch until the caller reorders `data` by it."""
    source, order = vars(batches).get("_shown_order", (None, None))
    if source is not batches._order:
        order = batches._order[batches._rolled :].copy()
        vars(batches)["_shown_order"] = batches._order, order
    return order


def _init_data(data: Any, allow_empty: bool, default_name: str) -> Any:
    if not (named := _named(data, default_name)) and not allow_empty:
        raise ValueError(f"{default_name} must hold an array")
    return named


def install() -> None:
    derived: dict[str, Callable[[NDArrayIter], Any]] = {
        "idx": _idx,
        "data_list": lambda batches: [array for _, array in batches.data + batches.label],
        "num_source": lambda batches: len(batches.data + batches.label),
    }
    add(NDArrayIter, **{name: Default(read) for name, read in derived.items()})
    add(NDArrayIter, cursor=property(_cursor, _move))
    add(io, _init_data=_init_data)
