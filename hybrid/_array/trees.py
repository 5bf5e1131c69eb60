"""The file format of checkpoints and optimizer states: a tree of plain values and arrays. docs/training.md has it."""

import io
import json
import math
import os
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from hybrid._files import PathLike, atomic_write, identify, printable
from hybrid.base import MXNetError
from hybrid.ndarray.ndarray import NDArray, wrap
from hybrid_ir import DTYPES, Array

MAGIC = b"HYBRIDCK"
VERSION = 1
MAX_DEPTH = 32
MAX_RANK = 32
MAX_INDEX_BYTES = 64 << 20

_HEADER = struct.Struct("<8sIIQ")  # magic, version, CRC-32 of all that follows, length of the JSON index
_DTYPES = {dtype.name: dtype for dtype in (*DTYPES, *map(np.dtype, ("int16", "uint16", "uint32", "uint64")))}


def _encode(value: Any, arrays: list[Array], where: str, depth: int = 0) -> Any:
    def stored(array: Array) -> int:
        if array.dtype.name not in _DTYPES or array.ndim > MAX_RANK:
            raise TypeError(f"{where} is a {array.ndim}-dimensional array of {array.dtype}, which cannot be saved")
        arrays.append(np.asarray(array, _DTYPES[array.dtype.name], order="C"))
        return len(arrays) - 1

    def inner(part: Any, name: object) -> Any:
        return _encode(part, arrays, f"{where}/{name}".lstrip("/"), depth + 1)

    if depth > MAX_DEPTH:
        raise TypeError(f"{where} is nested more than {MAX_DEPTH} deep, or contains itself")
    match value:
        case NDArray():
            return {"ndarray": stored(value._data)}
        case np.ndarray():
            return {"numpy": stored(value)}
        case np.number() | np.bool_():
            return {"scalar": stored(np.asarray(value))}
        case bytes():
            return {"bytes": stored(np.frombuffer(value, "uint8"))}
        case None | bool() | int() | float() | str():
            return value
        case list() | tuple():
            parts = [inner(part, at) for at, part in enumerate(value)]
            return parts if isinstance(value, list) else {"tuple": parts}
        case dict():
            return {"dict": [[inner(key, key), inner(part, key)] for key, part in value.items()]}
    raise TypeError(
        f"{where} is a {type(value).__name__}, which cannot be saved: "
        "use numbers, strings, bytes, None, arrays, and lists, tuples or dicts of those"
    )


def _decode(node: Any, arrays: dict[int, Array], depth: int = 0) -> Any:
    """Each array is taken out of `arrays`, so that no two values share memory."""
    if depth > MAX_DEPTH:
        raise ValueError(f"values are nested more than {MAX_DEPTH} deep")
    match node:
        case list():
            return [_decode(part, arrays, depth + 1) for part in node]
        case {"tuple": list(parts)}:
            return tuple(_decode(parts, arrays, depth))
        case {"dict": list(pairs)}:
            return {_decode(key, arrays, depth + 1): _decode(part, arrays, depth + 1) for key, part in pairs}
        case {"ndarray": int(at)} if at in arrays and arrays[at].ndim and arrays[at].dtype in DTYPES:
            return wrap(arrays.pop(at))
        case {"numpy": int(at)} if at in arrays:
            return arrays.pop(at)
        case {"scalar": int(at)} if at in arrays:
            return arrays.pop(at)[()]
        case {"bytes": int(at)} if at in arrays:
            return arrays.pop(at).tobytes()
        case dict():
            raise ValueError("a value is of no known kind")
    return node


def can_save(value: Any) -> bool:
    try:
        _encode(value, [], "")
    except TypeError:
        return False
    return True


def _chunks(tree: dict[str, Any]) -> list[Any]:
    arrays: list[Array] = []
    content = _encode(tree, arrays, "")
    index = json.dumps({"arrays": [[x.dtype.name, x.shape] for x in arrays], "content": content}).encode()
    if len(index) > MAX_INDEX_BYTES:
        raise ValueError(f"the plain values take more than {MAX_INDEX_BYTES >> 20} MB; save long lists as arrays")
    body: list[Any] = [index, *(array.reshape(-1).view("uint8") for array in arrays)]
    checksum = 0
    for chunk in body:
        checksum = zlib.crc32(chunk, checksum)
    return [_HEADER.pack(MAGIC, VERSION, checksum, len(index)), *body]


def dumps(tree: dict[str, Any]) -> bytes:
    return b"".join(_chunks(tree))


def write(path: PathLike, tree: dict[str, Any]) -> None:
    chunks = _chunks(tree)
    with atomic_write(path) as file:
        file.writelines(chunks)


def _array_type(entry: Any) -> tuple[list[int], np.dtype[Any]]:
    match entry:
        case [str(name), list(shape)] if name in _DTYPES and len(shape) <= MAX_RANK:
            if all(type(extent) is int and 0 <= extent < 1 << 48 for extent in shape):
                return shape, _DTYPES[name]
    raise ValueError("an array has an impossible dtype or shape")


def _parse(file: BinaryIO) -> dict[str, Any]:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    start = file.read(512)
    if not start.startswith(MAGIC):
        kind = "a .params file; use load_parameters" if start.startswith(b"\x12\x01\0\0") else identify(start)
        raise ValueError(f"it is {kind or 'not a checkpoint'}")
    if size < _HEADER.size:
        raise ValueError("it is cut short")
    _, version, checksum, length = _HEADER.unpack_from(start)
    if version != VERSION:
        raise ValueError(f"it has format {version}, but this release reads format {VERSION}; upgrade hybrid")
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
    tree = _decode(content, arrays)
    if not isinstance(tree, dict):
        raise ValueError("its index is damaged")
    return tree


def refusal(source: PathLike, reason: object) -> MXNetError:
    return MXNetError(printable(f"cannot load {os.fspath(source)}: {reason!s:.1000}"))


def _load(file: BinaryIO, source: PathLike) -> dict[str, Any]:
    try:
        return _parse(file)
    except (TypeError, ValueError) as error:
        raise refusal(source, error) from None


def loads(data: bytes, source: str) -> dict[str, Any]:
    return _load(io.BytesIO(data), source)


def read(path: PathLike) -> dict[str, Any]:
    with open(path, "rb") as file:
        return _load(file, path)


class Contents(NamedTuple):
    version: int
    arrays: dict[str, Array]
    values: dict[str, object]


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list | tuple) and any(
        isinstance(x, NDArray | np.ndarray | dict | tuple | list) for x in value
    ):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _flatten(f"{name}/{key}" if name else str(key), part)
    else:
        yield name, value._data if isinstance(value, NDArray) else value


def contents(path: PathLike) -> Contents:
    """What a person wants to see of a file, under flat names such as `net/0.weight`."""
    tree, found = read(path), Contents(VERSION, {}, {})
    tree.pop("random", None)
    if isinstance(trainer := tree.get("trainer"), dict):
        trainer.pop("parameters", None)
    for name, value in _flatten("", tree):
        if isinstance(value, np.ndarray):
            found.arrays[name] = value
        else:
            found.values[name] = value.item() if isinstance(value, np.generic) else value
    return found
