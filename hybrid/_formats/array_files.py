"""Choosing between `.params` and `.safetensors`: by the suffix to write, and by the content to read."""

import io
import os

from hybrid._base.errors import MXNetError, printable
from hybrid._base.fallback import announce_fallback
from hybrid._formats import params, safetensors
from hybrid._formats.compressed import Compressed
from hybrid._formats.files import PathLike
from hybrid._formats.params import Arrays, MissingFileError
from hybrid._formats.safetensors import Contents
from hybrid_ir import Array


def read(path: PathLike, sparse: bool = False) -> Contents:
    """Any fault, a missing file included, raises MXNetError. Unless `sparse`, all arrays are made dense."""
    source = printable(os.fsdecode(path))
    try:
        with open(path, "rb") as file:
            return _parse(file, source, sparse)
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else MXNetError
        raise kind(f"cannot load {source}: {error.strerror or error}") from None


def parse(content: bytes, source: str, sparse: bool = False) -> Contents:
    """As `read`, from bytes that errors will call `source`."""
    return _parse(io.BytesIO(content), source, sparse)


def write(path: PathLike, arrays: Arrays, np_shape: bool = False) -> None:
    if _named_safetensors(path):
        dense = (
            {name: _dense(x) for name, x in arrays.items()} if isinstance(arrays, dict) else list(map(_dense, arrays))
        )
        safetensors.write(path, dense)
    else:
        params.write(path, arrays, np_shape)


def _dense(array: Array | Compressed) -> Array:
    if not isinstance(array, Compressed):
        return array
    announce_fallback(f"a {safetensors.SUFFIX} file", array.stype, array.shape, array.dtype)
    return array.dense()


def holds_safetensors(start: bytes, path: PathLike) -> bool:
    """A file whose first bytes fit neither format goes by its suffix, so that the reader meant for it objects."""
    return safetensors.starts_like(start) or (_named_safetensors(path) and not params.starts_like(start))


def _named_safetensors(path: PathLike) -> bool:
    return os.fsdecode(path).lower().endswith(safetensors.SUFFIX)


def _parse(file: io.BufferedIOBase, source: str, sparse: bool) -> Contents:
    start = file.read(16)
    file.seek(0)
    if holds_safetensors(start, source):
        return safetensors.parse(file.read(), source)
    return Contents(params.parse(file, source, sparse), {})
