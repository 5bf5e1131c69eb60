"""Trees of plain values and arrays, as checkpoints and optimizer states are, to and from an archive."""

import io
import os
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from hybrid._array.ndarray import NDArray
from hybrid._base.errors import MXNetError, printable
from hybrid._formats import archive, dtype_codes
from hybrid._formats.files import PathLike, atomic_write
from hybrid_ir import DTYPES, Array

MAX_DEPTH = 32


def _encode(value: Any, arrays: list[Array], where: str, depth: int = 0) -> Any:
    def stored(array: Array) -> int:
        if array.dtype.name not in dtype_codes.BY_NAME or array.ndim > archive.MAX_RANK:
            raise TypeError(f"{where} is a {array.ndim}-dimensional array of {array.dtype}, which cannot be saved")
        arrays.append(np.asarray(array, dtype_codes.BY_NAME[array.dtype.name], order="C"))
        return len(arrays) - 1

    def inner(part: Any, name: object) -> Any:
        return _encode(part, arrays, f"{where}/{name}".lstrip("/"), depth + 1)

    if depth > MAX_DEPTH:
        raise TypeError(f"{where} is nested more than {MAX_DEPTH} deep, or contains itself")
    match value:
        case NDArray():
            # A reader that does not know the mark makes a classic array.
            return {"ndarray": stored(value._data), **({"np": True} if value._is_numpy else {})}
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
        case {"ndarray": int(at)} if at in arrays and arrays[at].dtype in DTYPES:
            array = NDArray(np.asarray(arrays.pop(at), order="C"))
            return array.as_np_ndarray() if node.get("np") else array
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
    return archive.chunks(content, arrays)


def dumps(tree: dict[str, Any]) -> bytes:
    return b"".join(_chunks(tree))


def write(path: PathLike, tree: dict[str, Any]) -> None:
    chunks = _chunks(tree)
    with atomic_write(path) as file:
        file.writelines(chunks)


def _parse(file: BinaryIO) -> tuple[dict[str, Any], int]:
    content, arrays, version = archive.parse(file)
    tree = _decode(content, arrays)
    if not isinstance(tree, dict):
        raise ValueError("its index is damaged")
    return tree, version


def refusal(source: PathLike, reason: object) -> MXNetError:
    return MXNetError(printable(f"cannot load {os.fspath(source)}: {reason!s:.1000}"))


def _load(file: BinaryIO, source: PathLike) -> tuple[dict[str, Any], int]:
    try:
        return _parse(file)
    except (TypeError, ValueError) as error:
        raise refusal(source, error) from None


def loads(data: bytes, source: str) -> dict[str, Any]:
    return _load(io.BytesIO(data), source)[0]


def read(path: PathLike) -> dict[str, Any]:
    with open(path, "rb") as file:
        return _load(file, path)[0]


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
    with open(path, "rb") as file:
        tree, version = _load(file, path)
    found = Contents(version, {}, {})
    tree.pop("random", None)
    tree.pop("versions", None)
    if isinstance(trainer := tree.get("trainer"), dict):
        trainer.pop("parameters", None)
    for name, value in _flatten("", tree):
        if isinstance(value, np.ndarray):
            found.arrays[name] = value
        else:
            found.values[name] = value.item() if isinstance(value, np.generic) else value
    return found
