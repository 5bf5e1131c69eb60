"""The format of checkpoints and optimizer states: JSON, and the arrays that it numbers. docs/training.md has it."""

import json
import math
import os
import struct
import zlib
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from hybrid._formats import dtype_codes
from hybrid._formats.files import identify
from hybrid_ir import Array

MAGIC = b"HYBRIDCK"
VERSION = 2
MAX_RANK = 32
MAX_INDEX_BYTES = 64 << 20

_HEADER = struct.Struct("<8sIIQ")  # magic, version, CRC-32 of all that follows, length of the JSON index


def chunks(content: Any, arrays: Sequence[Array]) -> list[Any]:
    """The bytes of a file, in parts, so that no array is copied."""
    index = json.dumps({"arrays": [[x.dtype.name, x.shape] for x in arrays], "content": content}).encode()
    if len(index) > MAX_INDEX_BYTES:
        raise ValueError(f"the plain values take more than {MAX_INDEX_BYTES >> 20} MB; save long lists as arrays")
    body: list[Any] = [index, *(array.reshape(-1).view("uint8") for array in arrays)]
    checksum = 0
    for chunk in body:
        checksum = zlib.crc32(chunk, checksum)
    return [_HEADER.pack(MAGIC, VERSION, checksum, len(index)), *body]


def _array_type(entry: Any) -> tuple[list[int], np.dtype[Any]]:
    match entry:
        case [str(name), list(shape)] if name in dtype_codes.BY_NAME and len(shape) <= MAX_RANK:
            if all(type(extent) is int and 0 <= extent < 1 << 48 for extent in shape):
                return shape, dtype_codes.BY_NAME[name]
    raise ValueError("an array has an impossible dtype or shape")


def parse(file: BinaryIO) -> tuple[Any, dict[int, Array], int]:
    """The content, the arrays by number, and the format's number. A ValueError says what is wrong with the file."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(512)
    if not start.startswith(MAGIC):
        kind = "a .params file; use load_parameters" if start.startswith(b"\x12\x01\0\0") else identify(start)
        raise ValueError(f"it is {kind or 'not a checkpoint'}")
    if size < _HEADER.size:
        raise ValueError("it is cut short")
    _, version, checksum, length = _HEADER.unpack_from(start)
    if not 1 <= version <= VERSION:
        raise ValueError(f"it has format {version}, but this release reads up to format {VERSION}; upgrade hybrid")
    if length > min(size - _HEADER.size, MAX_INDEX_BYTES):
        raise ValueError(f"it is cut short or damaged: its index claims {length} bytes, of {size} in the file")
    file.seek(_HEADER.size)
    text = file.read(length)
    try:
        index = json.loads(text)
        types, content = [_array_type(entry) for entry in index["arrays"]], index["content"]
    except (KeyError, TypeError, ValueError, RecursionError):
        raise ValueError("its index is damaged") from None
    expected = _HEADER.size + length + sum(math.prod(shape) * dtype.itemsize for shape, dtype in types)
    if expected != size:
        raise ValueError(f"it is {'cut short' if size < expected else 'damaged'}: it has {size} bytes, not {expected}")
    arrays, found = {}, zlib.crc32(text)
    for at, (shape, dtype) in enumerate(types):
        arrays[at] = np.empty(shape, dtype)
        raw = arrays[at].reshape(-1).view("uint8").data
        file.readinto(raw)  # type: ignore[attr-defined]
        found = zlib.crc32(raw, found)
    if found != checksum:
        raise ValueError("it is damaged: its checksum does not match")
    return content, arrays, version
