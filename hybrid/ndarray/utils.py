"""Saving and loading arrays, as MXNet's `.params` or as `.safetensors`."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from hybrid._base.errors import printable
from hybrid._formats import array_files
from hybrid._formats.files import PathLike
from hybrid._formats.safetensors import WIDER, Contents
from hybrid.base import MXNetError
from hybrid.ndarray.ndarray import NDArray, wrap
from hybrid_ir import Array, bfloat16

__all__ = ["load", "load_frombuffer", "save"]


def load(fname: PathLike) -> Any:
    """The arrays of a `.params` or `.safetensors` file on `cpu(0)`: a dict if they were saved with names, or a list."""
    return _wrap_all(array_files.read(fname), printable(os.fsdecode(fname)))


def load_frombuffer(buf: bytes) -> Any:
    """As `load`, from the content of a file."""
    return _wrap_all(array_files.parse(buf, "the buffer"), "the buffer")


def save(fname: PathLike, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    """Write an array, a list of arrays or a dict of them: as `.safetensors` under that suffix, or else as `.params`.

    A save that fails leaves the previous file as it was.
    """
    if isinstance(data, Mapping):
        _save_named(fname, data)
    else:
        array_files.write(fname, [_unwrap(array) for array in (data if isinstance(data, list | tuple) else [data])])


def _save_named(fname: PathLike, data: Mapping[str, NDArray], in_bfloat16: Collection[str] = ()) -> None:
    arrays = {name: _unwrap(array) for name, array in data.items()}
    array_files.write(fname, arrays | {name: arrays[name].astype(bfloat16()) for name in in_bfloat16})


def _wrap_all(contents: Contents, source: str) -> list[NDArray] | dict[str, NDArray]:
    def adopt(name: str | int, array: Array) -> NDArray:
        if not contents.widens:
            return wrap(array)
        if array.dtype == np.uint64 and array.max(initial=0) > np.iinfo(np.int64).max:
            raise MXNetError(f"cannot load {source}: array {name!r:.100} is uint64, with values that int64 cannot hold")
        return wrap(array.astype(WIDER.get(array.dtype.name, array.dtype), copy=False))

    arrays = contents.arrays
    if isinstance(arrays, dict):
        return {name: adopt(name, array) for name, array in arrays.items()}
    return [adopt(position, array) for position, array in enumerate(arrays)]


def _unwrap(array: object) -> Array:
    if not isinstance(array, NDArray):
        raise TypeError(f"save takes an NDArray, or a list or dict of them, not {type(array).__name__}")
    return array._data
