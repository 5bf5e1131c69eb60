"""Files of arrays: `.params`, `.safetensors`, `.npz` and checkpoints. `convert` turns one into another."""

import math
import sys
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Literal

from numpy.lib import format as npy

from hybrid._array import trees
from hybrid._base.errors import printable
from hybrid._formats import archive, array_files, params, safetensors
from hybrid._formats.files import atomic_write, starts_like_onnx
from hybrid._formats.params import Arrays
from hybrid._formats.safetensors import Contents, listed_if_unnamed, named
from hybrid.base import MXNetError
from hybrid_ir import Array

Kind = Literal["params", "safetensors", "npz", "checkpoint", "graph", "onnx", "model"]

# A compressed .npz may unpack to this many bytes, plus this many times its own size.
MAX_UNPACKED_BYTES, MAX_UNPACKED_RATIO = 1 << 30, 20

_WRITABLE = (".params", safetensors.SUFFIX, ".npz")
_NOT_ARRAYS = {"graph": "a graph", "onnx": "an ONNX model", "model": "a compiled model"}
_SUFFIXES: dict[str, Kind] = {".npz": "npz", ".json": "graph", ".so": "model", ".onnx": "onnx"}
# All that zipfile and NumPy's header parser raise for a damaged file.
_NPZ_ERRORS = (zipfile.BadZipFile, zlib.error, tokenize.TokenError, SyntaxError, EOFError, OSError, RuntimeError)


def kind_of(path: Path) -> Kind:
    """By the first bytes. A file that they do not tell goes by its suffix, so that the reader meant for it objects."""
    if path.exists() and not path.is_file() and not path.is_dir():
        raise MXNetError(f"{path} is not a regular file")
    with open(path, "rb") as file:
        start = file.read(64)
    if start.startswith(archive.MAGIC):
        return "checkpoint"
    if start.startswith(b"\x7fELF"):
        return "model"
    if array_files.holds_safetensors(start, path):
        return "safetensors"
    if starts_like_onnx(start):
        return "onnx"
    if params.starts_like(start) or path.suffix == ".params":
        return "params"
    if start.startswith(b"PK"):
        return "npz"
    return "graph" if start.lstrip().startswith(b"{") else _SUFFIXES.get(path.suffix, "params")


def read_contents(path: Path) -> Contents:
    kind = kind_of(path)
    if kind in _NOT_ARRAYS:
        raise MXNetError(f"{path} is {_NOT_ARRAYS[kind]}, not a file of arrays")
    if kind == "checkpoint":
        return Contents(trees.contents(path).arrays, {})
    if kind == "npz":
        return Contents(listed_if_unnamed(_read_npz(path)), {})
    return array_files.read(path)


def read_named(path: Path) -> dict[str, Array]:
    return named(read_contents(path).arrays)


def convert_arrays(source: Path, destination: Path) -> None:
    if destination.suffix not in _WRITABLE:
        raise MXNetError(f"{destination} must end in one of {', '.join(_WRITABLE)}")
    arrays, metadata, _ = read_contents(source)
    if destination.suffix == safetensors.SUFFIX:
        safetensors.write(destination, arrays, metadata or None)
        return
    if destination.suffix == ".npz":
        _write_npz(destination, arrays)
    else:
        # Other formats have 0-d arrays for any model, and MXNet would read their records only in NumPy-shape mode.
        has_scalar = not all(array.ndim for array in named(arrays).values())
        params.write(destination, arrays, np_shape=has_scalar and kind_of(source) == "params")
    if lost := sorted(metadata.keys() - {safetensors.ORDER_KEY, safetensors.EXACT_KEY}):
        note = f"{destination} has no place for the metadata of {source}: {', '.join(lost):.200}"
        print(f"hybrid-tools: {printable(note)}", file=sys.stderr)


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
