"""Arrays to and from files, for `nd.save` and `nd.load` and for their twins in `npx`."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from hybrid._array.ndarray import NDArray
from hybrid._array.sparse.arrays import BaseSparseNDArray, from_content
from hybrid._base import modes
from hybrid._base.errors import MXNetError, printable
from hybrid._formats import array_files
from hybrid._formats.compressed import Compressed
from hybrid._formats.files import PathLike
from hybrid._formats.safetensors import WIDER, Contents
from hybrid_ir import Array, bfloat16

Saveable = NDArray | Sequence[NDArray] | Mapping[str, NDArray]
Wrap = Callable[[Array], NDArray]


def save(path: PathLike, data: Saveable) -> None:
    if isinstance(data, Mapping):
        save_named(path, data)
    else:
        _write(path, [_unwrap(array) for array in (data if isinstance(data, list | tuple) else [data])])


def save_named(
    path: PathLike, data: Mapping[str, NDArray], in_bfloat16: Collection[str] = (), np_shape: bool = False
) -> None:
    """With `np_shape`, the file is for NumPy-shape mode even if that is off."""
    arrays = {name: _unwrap(array) for name, array in data.items()}
    _write(path, arrays | {name: data[name].asnumpy().astype(bfloat16()) for name in in_bfloat16}, np_shape)


def _write(path: PathLike, arrays: list[Any] | dict[str, Any], np_shape: bool = False) -> None:
    # Only that mode's records can hold an array without axes.
    has_scalar = not all(x.shape for x in (arrays.values() if isinstance(arrays, dict) else arrays))
    array_files.write(path, arrays, np_shape or has_scalar or modes.current.np_shape)


def _unwrap(array: object) -> Array | Compressed:
    if not isinstance(array, NDArray):
        raise TypeError(f"save takes an NDArray, or a list or dict of them, not {type(array).__name__}")
    return array._content if isinstance(array, BaseSparseNDArray) else array._data


def load(path: PathLike, wrap: Wrap, sparse: bool = False) -> Any:
    """Unless `sparse`, all arrays are made dense."""
    return wrap_all(array_files.read(path, sparse), printable(os.fsdecode(path)), wrap)


def as_stored(array: Array) -> NDArray:
    """A `Wrap` that leaves an array without axes as it is, in any mode."""
    return NDArray(np.asarray(array, order="C"))


def wrap_all(contents: Contents, source: str, wrap: Wrap) -> list[NDArray] | dict[str, NDArray]:
    def adopt(name: str | int, array: Array | Compressed) -> NDArray:
        if isinstance(array, Compressed):
            return from_content(array)
        if not contents.widens:
            return wrap(array)
        if array.dtype == np.uint64 and array.max(initial=0) > np.iinfo(np.int64).max:
            raise MXNetError(f"cannot load {source}: array {name!r:.100} is uint64, with values that int64 cannot hold")
        return wrap(array.astype(WIDER.get(array.dtype.name, array.dtype), copy=False))

    arrays = contents.arrays
    if isinstance(arrays, dict):
        return {name: adopt(name, array) for name, array in arrays.items()}
    return [adopt(position, array) for position, array in enumerate(arrays)]
