"""The `.safetensors` format, to and from NumPy arrays."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hybrid._base.errors import MXNetError, printable
from hybrid._formats.files import PathLike, atomic_write, identify
from hybrid._formats.params import Arrays, from_bfloat16
from hybrid_ir import Array

SUFFIX = ".safetensors"
# The format sorts its arrays. This entry of the metadata lists the names of a dict in their order, as JSON.
ORDER_KEY = "hybrid.order"

_DTYPES = {"BOOL": "?", "F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)
}


class Contents(NamedTuple):
    arrays: Arrays
    metadata: dict[str, str]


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

    try:
        # The library's NumPy reader fails on bfloat16 and float8, which published weights often are.
        tensors = dict(safetensors.deserialize(content))  # type: ignore[no-untyped-call]
        arrays = {name: _array(name, tensors[name]) for name in sorted(tensors)}
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")], object_pairs_hook=_without_repeats)
        metadata = header.get("__metadata__") or {}
        if ORDER_KEY not in metadata:
            return Contents(listed_if_unnamed(arrays), metadata)
        # Another program may have added or removed arrays, and kept the metadata.
        ordered = {name: arrays[name] for name in json.loads(metadata[ORDER_KEY]) if name in arrays}
        return Contents(ordered | arrays, metadata)
    except (safetensors.SafetensorError, ValueError, TypeError, RecursionError) as error:
        kind = None if starts_like(content) else identify(content[:512])
        reason = f"it is {kind}" if kind else f"{error!s:.1000}"
        if isinstance(error, safetensors.SafetensorError) and not kind:
            reason = f"it is cut short or damaged: {reason}"
        raise MXNetError(printable(f"cannot load {source} as {SUFFIX}: {reason}")) from None


def write(path: PathLike, arrays: Arrays, metadata: Mapping[str, str] | None = None) -> None:
    """Without `metadata`, the file records the order of a dict."""
    import safetensors.numpy

    # The library copies from each array's address, whatever its strides.
    tensors = {name: np.asarray(array, order="C") for name, array in named(arrays).items()}
    for name in tensors:
        if not isinstance(name, str):
            raise TypeError(f"an array's name must be a string, not {name!r:.100}")
        if name == "__metadata__":
            raise MXNetError(f"a {SUFFIX} file cannot hold an array named '__metadata__'")
    if metadata is None and isinstance(arrays, dict):
        metadata = {ORDER_KEY: json.dumps(list(arrays))}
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
    dtype, data = tensor["dtype"], tensor["data"]
    if dtype == "BOOL":
        values = np.frombuffer(data, np.uint8) != 0  # generated code takes a bool to be 0 or 1
    elif dtype in _DTYPES:
        values = np.frombuffer(data, _DTYPES[dtype])
    elif dtype == "BF16":
        values = from_bfloat16(np.frombuffer(data, "<u2"))
    elif dtype in _FLOAT8:
        values = _FLOAT8[dtype][np.frombuffer(data, np.uint8)]
    else:
        raise ValueError(f"{name!r:.100} has the unsupported dtype {dtype}")
    return np.reshape(values, tensor["shape"])


def _float8_values(mantissa_bits: int, bias: int, nans: list[int], infinity: int | None = None) -> Array:
    """The value of each of the 256 bytes."""
    exponent, mantissa = np.divmod(np.arange(128), 1 << mantissa_bits)
    magnitudes = np.ldexp((exponent > 0) + mantissa / (1 << mantissa_bits), np.maximum(exponent, 1) - bias)
    if infinity is not None:
        magnitudes[infinity] = np.inf
    values = np.concatenate([magnitudes, -magnitudes], dtype=np.float32)
    values[nans] = np.nan
    return values


_FLOAT8 = {
    "F8_E4M3": _float8_values(3, bias=7, nans=[0x7F, 0xFF]),
    "F8_E5M2": _float8_values(2, bias=15, nans=[0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF], infinity=0x7C),
    "F8_E4M3FNUZ": _float8_values(3, bias=8, nans=[0x80]),
    "F8_E5M2FNUZ": _float8_values(2, bias=16, nans=[0x80]),
    "F8_E8M0": np.append(2.0 ** np.arange(-127, 128), np.nan).astype(np.float32),
}
