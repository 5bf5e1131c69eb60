"""Files of arrays: `.params`, `.safetensors`, `.npz` and checkpoints. `convert` turns one into another."""

import math
import tokenize
import zipfile
import zlib
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.lib import format as npy

from hybrid import _archive, _params
from hybrid._files import atomic_write
from hybrid._params import Arrays
from hybrid.base import MXNetError
from hybrid_ir import Array

Kind = Literal["params", "safetensors", "npz", "checkpoint", "graph", "model"]

# A compressed .npz may unpack to this many bytes, plus this many times its own size.
MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO = 1 << 30, 20

_SAFETENSORS_DTYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8) if (kind, size) != ("F", 1)
}
_SUFFIXES: dict[str, Kind] = {".safetensors": "safetensors", ".npz": "npz", ".json": "graph", ".so": "model"}
# All that zipfile and NumPy's header parser raise for a damaged file.
_NPZ_ERRORS = (zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError, OSError, RuntimeError)


def kind_of(path: Path) -> Kind:
    """By the first bytes. A file that they do not tell goes by its suffix, so that the reader meant for it objects."""
    if path.exists() and not path.is_file() and not path.is_dir():
        raise MXNetError(f"{path} is not a regular file")
    with open(path, "rb") as file:
        start = file.read(64)
    if start.startswith(_archive.MAGIC):
        return "checkpoint"
    if start.startswith(b"\x7fELF"):
        return "model"
    if start[6:10] == b'\0\0{"':
        return "safetensors"
    if start.startswith(_params.MAGIC.to_bytes(8, "little")) or path.suffix == ".params":
        return "params"
    if start.startswith(b"PK"):
        return "npz"
    return "graph" if start.lstrip().startswith(b"{") else _SUFFIXES.get(path.suffix, "params")


def read_arrays(path: Path) -> Arrays:
    kind = kind_of(path)
    if kind == "params":
        return _params.read(path)
    if kind == "checkpoint":
        return _archive.contents(path).arrays
    if kind in ("graph", "model"):
        raise MXNetError(f"{path} is a {'compiled model' if kind == 'model' else kind}, not a file of arrays")
    arrays = _read_npz(path) if kind == "npz" else _read_safetensors(path)
    unnamed = list(named(list(arrays.values())))
    return [arrays[name] for name in unnamed] if set(arrays) == set(unnamed) else arrays


def named(arrays: Arrays) -> dict[str, Array]:
    """A list of arrays is named as `numpy.savez` names one."""
    return arrays if isinstance(arrays, dict) else {f"arr_{at}": array for at, array in enumerate(arrays)}


def convert(arguments: Namespace) -> None:
    destination = arguments.destination
    if destination.suffix not in _WRITERS:
        raise MXNetError(f"{destination} must end in one of {', '.join(_WRITERS)}")
    _WRITERS[destination.suffix](destination, read_arrays(arguments.source))


def _read_npz(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            limit = MAX_UNPACKED_BYTES + MAX_UNPACKED_RATIO * path.stat().st_size
            if sum(member.file_size for member in archive.infolist()) > limit:
                raise ValueError(f"it unpacks to more than the limit of {limit} bytes")
            arrays = {entry.filename.removesuffix(".npy"): _read_npy(archive, entry) for entry in archive.infolist()}
            if len(arrays) != len(archive.infolist()):
                raise ValueError("two arrays have the same name")
            return arrays
    except (*_NPZ_ERRORS, ValueError, TypeError) as error:
        raise MXNetError(f"cannot load {path} as .npz: {str(error) or 'it is cut short'}") from None


def _read_npy(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or not member.filename.endswith(".npy"):
        raise ValueError(f"{member.filename!r:.100} is not an array that NumPy saved")
    with archive.open(member) as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.kind not in "biuf":
            raise ValueError(f"{member.filename!r:.100} holds {dtype}, not real numbers")
        if math.prod(shape) * dtype.itemsize != member.file_size - file.tell():
            raise ValueError(f"{member.filename!r:.100} does not have the size of its shape, {shape}")
        file.seek(0)
        return npy.read_array(file, allow_pickle=False).astype(dtype.newbyteorder("="), order="C", copy=False)


def _write_npz(path: Path, arrays: Arrays) -> None:
    # numpy.savez takes names as keywords, and so cannot save one called "file".
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in named(arrays).items():
            if "\0" in name or len(name.encode()) > 65_000:
                raise MXNetError(f"an .npz file cannot hold the name {name!r:.100}")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)


def _read_safetensors(path: Path) -> dict[str, Array]:
    import safetensors

    arrays = {}
    try:
        # The library's NumPy reader fails on bfloat16, which published weights often are.
        tensors = safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
        for name, tensor in sorted(tensors, key=lambda entry: entry[0]):
            if tensor["dtype"] not in _SAFETENSORS_DTYPES:
                raise ValueError(f"{name!r:.100} has the unsupported dtype {tensor['dtype']}")
            array = np.frombuffer(tensor["data"], _SAFETENSORS_DTYPES[tensor["dtype"]])
            if tensor["dtype"] == "BF16":
                array = (array.astype(np.uint32) << 16).view(np.float32)
            arrays[name] = array.reshape(tensor["shape"])
    except (safetensors.SafetensorError, ValueError) as error:
        raise MXNetError(f"cannot load {path} as .safetensors: {error}") from None
    return arrays


def _write_safetensors(path: Path, arrays: Arrays) -> None:
    import safetensors.numpy

    if "__metadata__" in named(arrays):
        raise MXNetError("a .safetensors file cannot hold an array named '__metadata__'")
    try:
        content = safetensors.numpy.save(named(arrays))
    except safetensors.SafetensorError as error:
        raise MXNetError(f"cannot write {path}: {error}") from None
    with atomic_write(path) as file:
        file.write(content)


_WRITERS: dict[str, Callable[[Path, Arrays], None]] = {
    ".params": _params.write,
    ".safetensors": _write_safetensors,
    ".npz": _write_npz,
}
