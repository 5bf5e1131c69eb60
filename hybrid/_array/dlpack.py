"""Lending an array's memory to other libraries, through DLPack."""

from __future__ import annotations

import weakref
from typing import Any

from hybrid._array.base import NDArrayBase
from hybrid._base.errors import MXNetError


def export(array: NDArrayBase, **options: Any) -> Any:
    """A capsule. The array counts as changed for as long as the capsule or its consumer lives."""
    view = array._data.view()
    capsule = view.__dlpack__(**options)
    if not options.get("copy"):
        array._storage.lend()
        weakref.finalize(view, array._storage.take_back)
    return capsule


def to_dlpack_for_read(data: NDArrayBase) -> Any:
    """A DLPack capsule that shares the memory of `data`. That of read-only memory needs a DLPack 1.0 consumer."""
    # An older capsule cannot say that it is read-only, so its consumer might write to it.
    return export(data) if data._data.flags.writeable else export(data, max_version=(1, 0))


def to_dlpack_for_write(data: NDArrayBase) -> Any:
    """A DLPack capsule that shares the memory of `data`. What its consumer writes reaches compiled blocks too."""
    if not data._data.flags.writeable:
        raise MXNetError("to_dlpack_for_write cannot share read-only memory; use to_dlpack_for_read, or copy the array")
    return export(data)
