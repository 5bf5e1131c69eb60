"""Saving and loading arrays, as MXNet's `.params` or as `.safetensors`."""

from collections.abc import Mapping, Sequence
from typing import Any

from hybrid._array import saving
from hybrid._formats import array_files
from hybrid._formats.files import PathLike
from hybrid.ndarray.ndarray import NDArray, wrap

__all__ = ["load", "load_frombuffer", "save"]


def load(fname: PathLike) -> Any:
    """The arrays of a `.params` or `.safetensors` file on `cpu(0)`: a dict if they were saved with names, or a list."""
    return saving.load(fname, wrap, sparse=True)


def load_frombuffer(buf: bytes) -> Any:
    """As `load`, from the content of a file."""
    return saving.wrap_all(array_files.parse(buf, "the buffer", sparse=True), "the buffer", wrap)


def save(fname: PathLike, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    """Write an array, a list of arrays or a dict of them: as `.safetensors` under that suffix, or else as `.params`.

    A save that fails leaves the previous file as it was.
    """
    saving.save(fname, data)
