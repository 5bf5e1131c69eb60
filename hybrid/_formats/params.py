"""MXNet's `.params` format, to and from NumPy arrays. It reads every version, and writes versions 2 and 3."""

import io
import math
import os
import struct
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from hybrid._base.errors import MXNetError
from hybrid._formats import dtype_codes
from hybrid._formats.files import PathLike, atomic_write, identify
from hybrid_ir import Array, Shape

Arrays = list[Array] | dict[str, Array]

MAX_ARRAYS = 1_000_000
MAX_RANK = 32
MAX_NAME_BYTES = 65_536
# Sparse arrays load as dense ones, whose size the length of the file does not bound.
MAX_EXPANDED_BYTES = 1 << 30

MAGIC = 0x112
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE, _ROW_SPARSE, _CSR = 0, 1, 2
_CPU = 1
_ENCODINGS = dtype_codes.readable("params")
_CODES = {encoding.name: code for code, encoding in _ENCODINGS.items()}


def starts_like(start: bytes) -> bool:
    return start.startswith(struct.pack("<Q", MAGIC))


def parse(file: io.BufferedIOBase, name: str) -> Arrays:
    """The arrays of a file that errors will call `name`, by name if it has names."""
    return _Reader(file, name).arrays()


def write(path: PathLike, arrays: Sequence[Array] | Mapping[str, Array], np_shape: bool = False) -> None:
    with atomic_write(path) as file:
        dump(file, arrays, np_shape)


def dump(file: BinaryIO, arrays: Sequence[Array] | Mapping[str, Array], np_shape: bool = False) -> None:
    """Write the bytes that MXNet would, in or outside NumPy-shape mode. What `parse` would refuse is refused here."""
    version = _V3 if np_shape else _V2
    named = arrays.items() if isinstance(arrays, Mapping) else enumerate(arrays)
    names = [_encode_name(name) for name in arrays] if isinstance(arrays, Mapping) else []
    if len(arrays) > MAX_ARRAYS:
        raise MXNetError(f"cannot save {len(arrays)} arrays in one file; the limit is {MAX_ARRAYS}")
    file.write(struct.pack("<3Q", MAGIC, 0, len(arrays)))
    for name, array in named:
        if (code := _CODES.get(array.dtype.name)) is None or array.ndim > MAX_RANK:
            raise MXNetError(f"a .params file cannot hold {name!r}, with dtype {array.dtype} and {array.ndim} axes")
        array = np.asarray(array if np_shape else np.atleast_1d(array), array.dtype.newbyteorder("<"), order="C")
        file.write(struct.pack(f"<Iii{array.ndim}q3i", version, _DENSE, array.ndim, *array.shape, _CPU, 0, code))
        file.write(array.reshape(-1).view(np.uint8).data)
    file.write(struct.pack("<Q", len(names)))
    file.writelines(struct.pack("<Q", len(name)) + name for name in names)


def _encode_name(name: object) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"an array's name must be a string, not {name!r:.100}")
    if len(encoded := name.encode()) > MAX_NAME_BYTES:
        raise MXNetError(f"the name {name!r:.50}... is longer than the limit of {MAX_NAME_BYTES} bytes")
    return encoded


class MissingFileError(MXNetError, FileNotFoundError):
    """MXNet programs catch the first, and other Python programs the second."""


class _Reader:
    """Checks every size against what is left of the file before it allocates."""

    def __init__(self, file: io.BufferedIOBase, name: str) -> None:
        self.file, self.name = file, name
        self.left = file.seek(0, os.SEEK_END)
        file.seek(0)
        self.expanded = 0
        self.place = "the header"

    def refusal(self, reason: str) -> MXNetError:
        return MXNetError(f"cannot load {self.name}: {reason}")

    def claim(self, size: int) -> None:
        if size > self.left:
            raise self.refusal(
                f"it is cut short or damaged: {self.place} needs {size} more bytes, and {self.left} are left"
            )
        self.left -= size

    def fill(self, buffer: Any) -> None:
        if self.file.readinto(buffer) != len(buffer):
            raise self.refusal("it was cut short while it was being read")

    def numbers(self, layout: str) -> tuple[Any, ...]:
        buffer = bytearray(struct.calcsize(f"<{layout}"))
        self.claim(len(buffer))
        self.fill(buffer)
        return struct.unpack(f"<{layout}", buffer)

    def limited(self, count: int, limit: int, what: str) -> int:
        if not 0 <= count <= limit:
            raise self.refusal(f"{self.place} claims {count} {what}, and the limit is {limit}")
        return count

    def arrays(self) -> Arrays:
        start = self.file.read(512)
        self.file.seek(0)
        if not start or not struct.pack("<Q", MAGIC).startswith(start[:8]):
            is_json = start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
            kind = identify(start) or ("JSON, perhaps a -symbol.json" if is_json else "not a .params file")
            raise self.refusal(f"it is {kind}")
        count = self.limited(self.numbers("3Q")[2], MAX_ARRAYS, "arrays")
        arrays = []
        for position in range(count):
            self.place = f"array {position}"
            arrays.append(self.array())
        self.place = "the list of names"
        (named,) = self.numbers("Q")
        if named == 0:
            return arrays
        if named != count:
            raise self.refusal(f"it has {count} arrays but {named} names")
        by_name: dict[str, Array] = {}
        for array in arrays:
            length = self.limited(self.numbers("Q")[0], MAX_NAME_BYTES, "bytes for one name")
            try:
                name = self.numbers(f"{length}s")[0].decode()
            except UnicodeDecodeError:
                raise self.refusal(f"the name of array {len(by_name)} is not UTF-8") from None
            if by_name.setdefault(name, array) is not array:
                raise self.refusal(f"two arrays are named {name!r:.200}")
        return by_name

    def shape(self, rank: int | None = None, extent: str = "q") -> Shape | None:
        """None for a shape that is marked unknown."""
        rank = self.numbers("i")[0] if rank is None else rank
        if rank == -1:
            return None
        shape = self.numbers(f"{self.limited(rank, MAX_RANK, 'axes')}{extent}")
        if min(shape, default=0) < -1 or math.prod(max(length, 1) for length in shape) > 2**48:
            raise self.refusal(f"{self.place} claims the impossible shape {shape}")
        return None if -1 in shape else shape

    def known_shape(self) -> Shape:
        if (shape := self.shape()) is None:
            raise self.refusal(f"a part of {self.place} has an unknown shape")
        return shape

    def array(self) -> Array:
        (version,) = self.numbers("I")
        storage = self.numbers("i")[0] if version in (_V2, _V3) else _DENSE
        if storage not in (_DENSE, _ROW_SPARSE, _CSR):
            raise self.refusal(f"{self.place} has the unknown storage type {storage}")
        stored_shape = None if storage == _DENSE else self.known_shape()
        shape = self.shape() if version in (_V1, _V2, _V3) else self.shape(version, "I")
        if shape is None and version != _V3:
            raise self.refusal(f"{self.place} has a negative rank or extent")
        if shape is None or (not shape and version != _V3):
            return np.empty(0, np.float32)  # a record that holds no array
        code = self.numbers("3i")[2]
        if stored_shape is None:
            return self.values(code, shape).reshape(shape)
        layouts = [(self.numbers("i")[0], self.known_shape()) for _ in range(2 if storage == _CSR else 1)]
        return self.expand(shape, self.values(code, stored_shape), [self.values(*layout) for layout in layouts])

    def values(self, code: int, shape: Shape) -> Array:
        if code not in _ENCODINGS:
            raise self.refusal(f"{self.place} has the unknown dtype code {code}")
        encoding = _ENCODINGS[code]
        self.claim(math.prod(shape) * encoding.stored.itemsize)
        array = np.empty(shape or (1,), encoding.stored)
        self.fill(array.reshape(-1).view(np.uint8))
        return encoding.values(array)

    def expand(self, shape: Shape, values: Array, indices: list[Array]) -> Array:
        """A dense array from a row-sparse one, which has one index array, or from CSR, which has two."""
        self.expanded += math.prod(shape) * values.itemsize
        self.limited(self.expanded, MAX_EXPANDED_BYTES, "bytes, with earlier sparse arrays, when made dense")
        damaged = self.refusal(f"the indices of the sparse {self.place} are damaged")
        if not values.size:
            return np.zeros(shape, values.dtype)
        if any(index.ndim != 1 or index.dtype.kind != "i" or index.min(initial=0) < 0 for index in indices):
            raise damaged
        if len(indices) == 2:
            offsets, lengths = indices[0], np.diff(indices[0])
            if not lengths.size or offsets[0] or offsets[-1] != len(values) or lengths.min() < 0:
                raise damaged
            indices[0] = np.repeat(np.arange(len(lengths)), lengths)
        if len(shape) < len(indices) or values.shape[1:] != shape[len(indices) :]:
            raise damaged
        if any(len(index) != len(values) or index.max() >= shape[axis] for axis, index in enumerate(indices)):
            raise damaged
        dense = np.zeros(shape, values.dtype)
        dense[tuple(indices)] = values
        return dense
