"""The IDX format, in which MNIST and its kin are published."""

import gzip
import io
import math
import os
import struct
import zlib

import numpy as np

from hybrid._base.errors import MXNetError
from hybrid._formats.files import PathLike, identify
from hybrid_ir import Array

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_RANK = 8
_MAX_BYTES = 2**34
_CHUNK = 2**22


def read_idx(path: PathLike) -> Array:
    """The array in an IDX file, gzipped or not."""
    with open(path, "rb") as file:
        try:
            return _parse(gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file)
        except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            reason = "it is cut short, probably by a failed download" if isinstance(error, EOFError) else error
            raise MXNetError(f"cannot read {os.fspath(path)!r} as IDX: {reason}") from None


def read_labelled_images(images_path: PathLike, labels_path: PathLike) -> tuple[Array, Array]:
    """Grey images of shape (count, height, width), and one label for each."""
    images, labels = read_idx(images_path), read_idx(labels_path)
    if images.ndim != 3 or images.dtype != np.uint8 or labels.shape != images.shape[:1]:
        raise MXNetError(
            f"{os.fspath(images_path)!r} and {os.fspath(labels_path)!r} must hold uint8 images and a label for each, "
            f"but hold {images.dtype} {images.shape} and {labels.dtype} {labels.shape}"
        )
    return images, labels


def _parse(stream: io.BufferedIOBase) -> Array:
    magic = stream.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _DTYPES:
        raise ValueError(f"the file is {identify(magic + stream.read(508)) or 'in another format'}")
    dtype, rank = np.dtype(_DTYPES[magic[2]]), magic[3]
    if not 1 <= rank <= _MAX_RANK:
        raise ValueError(f"it has {rank} axes, and 1 to {_MAX_RANK} are allowed")
    shape = struct.unpack(f">{rank}I", _read_exactly(stream, 4 * rank))
    size = math.prod(shape) * dtype.itemsize
    if size > _MAX_BYTES:
        raise ValueError(f"its shape {shape} is past the limit of {_MAX_BYTES >> 30} GiB")
    content = _read_exactly(stream, size)
    if stream.read(1):
        raise ValueError(f"it holds more than its shape {shape} says")
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def _read_exactly(stream: io.BufferedIOBase, size: int) -> bytearray:
    """Reads in chunks, so that memory follows what the file holds and not what it claims."""
    content = bytearray()
    while len(content) < size:
        chunk = stream.read(min(_CHUNK, size - len(content)))
        if not chunk:
            raise ValueError(f"it is cut short by {size - len(content)} bytes, probably by a failed download")
        content += chunk
    return content
