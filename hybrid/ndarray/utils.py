"""Saving and loading arrays in MXNet's `.params` format."""

from collections.abc import Mapping, Sequence
from typing import Any

from hybrid import _params
from hybrid._files import PathLike
from hybrid.ndarray.ndarray import NDArray, wrap
from hybrid_ir import Array

__all__ = ["load", "load_frombuffer", "save"]


def load(fname: PathLike) -> Any:
    """The arrays of a `.params` file on `cpu(0)`: a dict if they were saved with names, or else a list."""
    return _wrap_all(_params.read(fname))


def load_frombuffer(buf: bytes) -> Any:
    """As `load`, from the content of a file."""
    return _wrap_all(_params.parse(buf, "the buffer"))


def save(fname: PathLike, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    """Write an array, a list of arrays or a dict of them. A save that fails leaves the previous file as it was."""
    if isinstance(data, Mapping):
        _params.write(fname, {name: _unwrap(array) for name, array in data.items()})
    else:
        _params.write(fname, [_unwrap(array) for array in (data if isinstance(data, list | tuple) else [data])])


def _wrap_all(arrays: _params.Arrays) -> list[NDArray] | dict[str, NDArray]:
    if isinstance(arrays, dict):
        return {name: wrap(array) for name, array in arrays.items()}
    return [wrap(array) for array in arrays]


def _unwrap(array: object) -> Array:
    if not isinstance(array, NDArray):
        raise TypeError(f"save takes an NDArray, or a list or dict of them, not {type(array).__name__}")
    return array._data
