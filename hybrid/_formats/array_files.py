"""Choosing between `.params` and `.safetensors`: by the suffix to write, and by the content to read."""

import io
import os

from hybrid import _params, _safetensors
from hybrid._files import PathLike, printable
from hybrid._params import Arrays, _MissingFile
from hybrid._safetensors import Contents
from hybrid.base import MXNetError


def read(path: PathLike) -> Contents:
    """Any fault, a missing file included, raises MXNetError."""
    source = printable(os.fsdecode(path))
    try:
        with open(path, "rb") as file:
            return _parse(file, source)
    except OSError as error:
        kind = _MissingFile if isinstance(error, FileNotFoundError) else MXNetError
        raise kind(f"cannot load {source}: {error.strerror or error}") from None


def parse(content: bytes, source: str) -> Contents:
    """As `read`, from bytes that errors will call `source`."""
    return _parse(io.BytesIO(content), source)


def write(path: PathLike, arrays: Arrays) -> None:
    if _named_safetensors(path):
        _safetensors.write(path, arrays)
    else:
        _params.write(path, arrays)


def holds_safetensors(start: bytes, path: PathLike) -> bool:
    """A file whose first bytes fit neither format goes by its suffix, so that the reader meant for it objects."""
    return _safetensors.starts_like(start) or (_named_safetensors(path) and not _params.starts_like(start))


def _named_safetensors(path: PathLike) -> bool:
    return os.fsdecode(path).lower().endswith(_safetensors.SUFFIX)


def _parse(file: io.BufferedIOBase, source: str) -> Contents:
    start = file.read(16)
    file.seek(0)
    if holds_safetensors(start, source):
        return _safetensors.parse(file.read(), source)
    return Contents(_params.parse(file, source), {})
