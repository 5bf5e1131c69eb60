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
from hybrid._formats.compressed import Compressed, Csr, RowSparse
from hybrid._formats.files import PathLike, atomic_write, identify
from hybrid_ir import Array, Shape

# Some are `Compressed` where sparse arrays were asked for.
Arrays = list[Any] | dict[str, Any]

MAX_ARRAYS = 1_000_000
MAX_RANK = 32
MAX_NAME_BYTES = 65_536
# What the sparse arrays of a file may grow by for a reader that needs dense ones, since its length does not bound that.
MAX_EXPANDED_BYTES = 1 << 30

MAGIC = 0x112
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE, _ROW_SPARSE, _CSR = 0, 1, 2
_CPU = 1
_ENCODINGS = dtype_codes.readable("params")
_CODES = {encoding.name: code for code, encoding in _ENCODINGS.items()}


def starts_like(start: bytes) -> bool:
    return start.startswith(struct.pack("<Q", MAGIC))


def parse(file: io.BufferedIOBase, name: str, sparse: bool = False) -> Arrays:
    """The arrays of a file that errors will call `name`, by name if it has names. Unless `sparse`, all are dense."""
    return _Reader(file, name, sparse).arrays()


def parse_record(record: bytes, name: str, np_shape: bool) -> Array | Compressed:
    """One array without a file's header, as MXNet's pickles hold it. With `np_shape`, a rank of 0 has one value."""
    if np_shape and record.startswith(struct.pack("<I", _V2)):
        record = struct.pack("<I", _V3) + record[4:]
    reader = _Reader(io.BytesIO(record), name, sparse=True)
    reader.place = "its record"
    return reader.array()


def write(path: PathLike, arrays: Sequence[Any] | Mapping[str, Any], np_shape: bool = False) -> None:
    with atomic_write(path) as file:
        dump(file, arrays, np_shape)


def dump(file: BinaryIO, arrays: Sequence[Any] | Mapping[str, Any], np_shape: bool = False) -> None:
    """Write the bytes that MXNet would, in or outside NumPy-shape mode. What `parse` would refuse is refused here."""
    version = _V3 if np_shape else _V2
    named = arrays.items() if isinstance(arrays, Mapping) else enumerate(arrays)
    names = [_encode_name(name) for name in arrays] if isinstance(arrays, Mapping) else []
    if len(arrays) > MAX_ARRAYS:
        raise MXNetError(f"cannot save {len(arrays)} arrays in one file; the limit is {MAX_ARRAYS}")
    file.write(struct.pack("<3Q", MAGIC, 0, len(arrays)))
    for name, array in named:
        if (code := _CODES.get(array.dtype.name)) is None or len(array.shape) > MAX_RANK:
            raise MXNetError(f"a .params file cannot hold {name!r}, which is {array.dtype} of shape {array.shape}")
        if isinstance(array, Compressed):
            _dump_sparse(file, array.canonical, code)
            continue
        array = np.asarray(array if np_shape else np.atleast_1d(array), array.dtype.newbyteorder("<"), order="C")
        file.write(struct.pack(f"<Iii{array.ndim}q3i", version, _DENSE, array.ndim, *array.shape, _CPU, 0, code))
        file.write(array.reshape(-1).view(np.uint8).data)
    file.write(struct.pack("<Q", len(names)))
    file.writelines(struct.pack("<Q", len(name)) + name for name in names)


def _dump_sparse(file: BinaryIO, array: Compressed, code: int) -> None:
    """MXNet has sparse arrays in version 2 only."""

    def packed(shape: Shape) -> bytes:
        return struct.pack(f"<i{len(shape)}q", len(shape), *shape)

    storage, indices = (
        (_CSR, [array.indptr, array.indices]) if isinstance(array, Csr) else (_ROW_SPARSE, [array.indices])
    )
    file.write(struct.pack("<Ii", _V2, storage) + packed(array.values.shape) + packed(array.shape))
    file.write(struct.pack("<3i", _CPU, 0, code))
    file.writelines(struct.pack("<i", _CODES["int64"]) + packed(index.shape) for index in indices)
    for part in array.values, *indices:
        file.write(np.asarray(part, part.dtype.newbyteorder("<"), order="C").reshape(-1).view(np.uint8).data)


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

    def __init__(self, file: io.BufferedIOBase, name: str, sparse: bool) -> None:
        self.file, self.name, self.sparse = file, name, sparse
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
        by_name: dict[str, Any] = {}
        for array in arrays:
            length = self.limited(self.numbers("Q")[0], MAX_NAME_BYTES, "bytes for one name")
            try:
                name = self.numbers(f"{length}s")[0].decode()
            except UnicodeDecodeError:
                raise self.refusal(f"the name of array {len(by_name)} is not UTF-8") from None
            if by_name.setdefault(name, array) is not array:
                raise self.refusal(f"two arrays are named {name!r:.200}")
        return by_name

    def shape(self, rank: int | None = None, extent: str = "q", most: int = 2**48) -> Shape | None:
        """None for a shape that is marked unknown."""
        rank = self.numbers("i")[0] if rank is None else rank
        if rank == -1:
            return None
        shape = self.numbers(f"{self.limited(rank, MAX_RANK, 'axes')}{extent}")
        if min(shape, default=0) < -1 or math.prod(max(length, 1) for length in shape) > most:
            raise self.refusal(f"{self.place} claims the impossible shape {shape}")
        return None if -1 in shape else shape

    def known_shape(self) -> Shape:
        if (shape := self.shape()) is None:
            raise self.refusal(f"a part of {self.place} has an unknown shape")
        return shape

    def array(self) -> Array | Compressed:
        (version,) = self.numbers("I")
        storage = self.numbers("i")[0] if version in (_V2, _V3) else _DENSE
        if storage not in (_DENSE, _ROW_SPARSE, _CSR):
            raise self.refusal(f"{self.place} has the unknown storage type {storage}")
        stored_shape = None if storage == _DENSE else self.known_shape()
        most = 2**48 if storage == _DENSE else 2**63 - 1
        shape = self.shape(most=most) if version in (_V1, _V2, _V3) else self.shape(version, "I")
        if shape is None and version != _V3:
            raise self.refusal(f"{self.place} has a negative rank or extent")
        if shape is None or (not shape and version != _V3):
            return np.empty(0, np.float32)  # a record that holds no array
        code = self.numbers("3i")[2]
        if stored_shape is None:
            return self.values(code, shape).reshape(shape)
        layouts = [(self.numbers("i")[0], self.known_shape()) for _ in range(2 if storage == _CSR else 1)]
        found = self.compressed(shape, self.values(code, stored_shape), [self.values(*layout) for layout in layouts])
        return found if self.sparse else self.expand(found)

    def values(self, code: int, shape: Shape) -> Array:
        if code not in _ENCODINGS:
            raise self.refusal(f"{self.place} has the unknown dtype code {code}")
        encoding = _ENCODINGS[code]
        self.claim(math.prod(shape) * encoding.stored.itemsize)
        array = np.empty(shape or (1,), encoding.stored)
        self.fill(array.reshape(-1).view(np.uint8))
        return encoding.values(array)

    def compressed(self, shape: Shape, values: Array, indices: list[Array]) -> Compressed:
        """A row-sparse array has one index array, and a CSR matrix two."""
        damaged = self.refusal(f"the indices of the sparse {self.place} are damaged")
        if any(index.dtype.kind != "i" for index in indices):
            raise damaged
        *indptr, numbers = (index.astype("int64", copy=False) for index in indices)
        if indptr and not values.size and shape:
            # The file need not hold the offsets, which are zeros.
            self.grow(8 * max(shape[0] + 1 - indptr[0].size, 0), "bytes for offsets, with earlier sparse arrays")
            indptr = [np.zeros(shape[0] + 1, "int64")]
        try:
            if not values.size:
                values, numbers = np.empty((0, *shape[1 + len(indptr) :]), values.dtype), np.empty(0, "int64")
            return (Csr(shape, values, numbers, indptr[0]) if indptr else RowSparse(shape, values, numbers)).canonical
        except (MXNetError, ValueError):
            raise damaged from None

    def grow(self, nbytes: int, what: str) -> None:
        self.expanded += nbytes
        self.limited(self.expanded, MAX_EXPANDED_BYTES, what)

    def expand(self, array: Compressed) -> Array:
        growth = (math.prod(array.shape) - array.values.size) * array.dtype.itemsize
        self.grow(growth, "more bytes, with earlier sparse arrays, when made dense")
        return array.dense()
