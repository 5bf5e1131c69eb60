"""The `.safetensors` format, to and from NumPy arrays."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from hybrid._base.errors import MXNetError, printable
from hybrid._formats import dtype_codes
from hybrid._formats.files import PathLike, atomic_write, identify
from hybrid._formats.params import Arrays
from hybrid_ir import Array, Shape

SUFFIX = ".safetensors"
# The format sorts its arrays. This entry of the metadata lists the names of a dict in their order, as JSON.
ORDER_KEY = "hybrid.order"
# Arrays once lacked these integers, so `nd.load` widens them, unless the metadata has `EXACT_KEY`, as our files do.
WIDER = {"int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
EXACT_KEY = "hybrid.exact_integers"

_ENCODINGS = dtype_codes.readable("safetensors")


class Contents(NamedTuple):
    arrays: Arrays
    metadata: dict[str, str]
    widens: bool = False  # whether `WIDER` applies


class Stored(NamedTuple):
    """An array that has not been read yet."""

    name: str
    source: str
    shape: Shape
    read: Callable[[], Array]

    @classmethod
    def in_memory(cls, name: str, array: Array, source: str) -> "Stored":
        return cls(name, source, array.shape, lambda: array)


def starts_like(start: bytes) -> bool:
    """Whether these first bytes are a 64-bit length and then JSON. The length alone may equal `.params`' magic."""
    return start[4:9] == b"\0\0\0\0{"


def named(arrays: Arrays) -> dict[str, Array]:
    """A list of arrays is named as `numpy.savez` names one."""
    return arrays if isinstance(arrays, dict) else {f"arr_{at}": array for at, array in enumerate(arrays)}


def listed_if_unnamed(arrays: dict[str, Array]) -> Arrays:
    """Undo `named`."""
    names = named(list(arrays.values()))
    return [arrays[name] for name in names] if arrays.keys() == names.keys() else arrays


def parse(content: bytes, source: str) -> Contents:
    """The content of a file that errors will call `source`. Floats that NumPy lacks become float32."""
    import safetensors

    with _refusing(content[:512], source):
        # The library's NumPy reader fails on bfloat16 and float8, which published weights often are.
        tensors = dict(safetensors.deserialize(content))  # type: ignore[no-untyped-call]
        arrays = {name: _array(name, tensors[name]) for name in sorted(tensors)}
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")], object_pairs_hook=_without_repeats)
        metadata = header.get("__metadata__") or {}
        if ORDER_KEY not in metadata:
            return Contents(listed_if_unnamed(arrays), metadata, EXACT_KEY not in metadata)
        # Another program may have added or removed arrays, and kept the metadata.
        ordered = {name: arrays[name] for name in json.loads(metadata[ORDER_KEY]) if name in arrays}
        return Contents(ordered | arrays, metadata, EXACT_KEY not in metadata)


def catalogue(file: BinaryIO, path: str) -> list[Stored]:
    """The arrays of the open `file`, from its header alone."""
    import safetensors

    file.seek(0)
    start = file.read(512)
    # The library checks the header against the file's size.
    with _refusing(start, path), safetensors.safe_open(path, "numpy"):
        file.seek(8)
        header = json.loads(file.read(int.from_bytes(start[:8], "little")), object_pairs_hook=_without_repeats)
        data_start = file.tell()

    def read(name: str) -> Array:
        begin, end = header[name]["data_offsets"]
        with _refusing(start, path):
            file.seek(data_start + begin)
            if len(data := file.read(end - begin)) != end - begin:
                raise ValueError(f"it was cut short while {name!r:.100} was read")
            return _array(name, {**header[name], "data": data})

    names = sorted(header.keys() - {"__metadata__"})
    return [Stored(name, path, tuple(header[name]["shape"]), functools.partial(read, name)) for name in names]


@contextlib.contextmanager
def _refusing(start: bytes, source: str) -> Iterator[None]:
    import safetensors

    try:
        yield
    except (safetensors.SafetensorError, ValueError, TypeError, RecursionError, OSError) as error:
        kind = None if starts_like(start) else identify(start)
        reason = f"it is {kind}" if kind else f"{error!s:.1000}"
        if isinstance(error, safetensors.SafetensorError) and not kind:
            reason = f"it is cut short or damaged: {reason}"
        raise MXNetError(printable(f"cannot load {source} as {SUFFIX}: {reason}")) from None


def write(path: PathLike, arrays: Arrays, metadata: Mapping[str, str] | None = None) -> None:
    """Without `metadata`, the file records the order of a dict, and that its dtypes are meant as they are."""
    import safetensors.numpy

    # The library copies from each array's address, whatever its strides.
    tensors = {name: np.asarray(array, order="C") for name, array in named(arrays).items()}
    for name in tensors:
        if not isinstance(name, str):
            raise TypeError(f"an array's name must be a string, not {name!r:.100}")
        if name == "__metadata__":
            raise MXNetError(f"a {SUFFIX} file cannot hold an array named '__metadata__'")
    if metadata is None:
        metadata = {ORDER_KEY: json.dumps(list(arrays))} if isinstance(arrays, dict) else {}
        if any(tensor.dtype.name in WIDER for tensor in tensors.values()):
            metadata = {**metadata, EXACT_KEY: "true"}
    try:
        content = safetensors.numpy.save(tensors, dict(metadata) if metadata else None)
    except safetensors.SafetensorError as error:
        raise MXNetError(f"cannot write {path}: {error}") from None
    with atomic_write(path) as file:
        file.write(content)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("its header repeats a name")
    return found


def _array(name: str, tensor: Mapping[str, Any]) -> Array:
    if (encoding := _ENCODINGS.get(tensor["dtype"])) is None:
        raise ValueError(f"{name!r:.100} has the unsupported dtype {tensor['dtype']}")
    return encoding.values(np.frombuffer(tensor["data"], encoding.stored)).reshape(tensor["shape"])
