"""ONNX's tensors as NumPy arrays, from the message itself or from a file beside the model."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from hybrid._base.errors import MXNetError
from hybrid._exec import memory
from hybrid._formats.files import identify
from hybrid._graph.annotations import MAX_RANK
from hybrid._onnx.package import messages
from hybrid_ir import Array, DType, Shape

# What a sparse tensor may grow to, since its file does not bound it.
MAX_SPARSE_ELEMENTS = 1 << 28
_BY_CODE = {
    code: np.dtype(name)
    for name, code in {
        "float32": 1, "uint8": 2, "int8": 3, "uint16": 4, "int16": 5, "int32": 6, "int64": 7, "bool": 9, "float16": 10,
        "float64": 11, "uint32": 12, "uint64": 13,
    }.items()
}  # fmt: skip
# See `narrow.py`.
NARROW = {16: "bfloat16", 21: "uint4", 22: "int4", 25: "uint2", 26: "int2"}
_FIELDS = {
    "float32": "float_data",
    "float64": "double_data",
    "int64": "int64_data",
    "uint32": "uint64_data",
    "uint64": "uint64_data",
}
CODES = {dtype: code for code, dtype in _BY_CODE.items()}


class UnsupportedError(MXNetError):
    """A valid file uses what is not implemented. The message is the name of that."""


def dtype_of(code: int) -> DType:
    if code not in _BY_CODE:
        names = {number: name for name, number in messages().TensorProto.DataType.items()}
        raise UnsupportedError(f"the type {names.get(code, code)}")
    return _BY_CODE[code]


class TensorReader:
    """`folder` holds the external data. A location of "" stands for the `model` file itself."""

    def __init__(self, model: Path | None, folder: Path | None) -> None:
        self._model, self._folder = model, folder

    def dense(self, tensor: Any) -> Array:
        """It may have one of the NARROW types."""
        if tensor.data_type not in NARROW:
            return self._elements(tensor, _shape(tensor), dtype_of(tensor.data_type))
        import ml_dtypes  # which is slow to import

        name, shape = NARROW[tensor.data_type], _shape(tensor)
        dtype: DType = np.dtype(getattr(ml_dtypes, name))
        if name == "bfloat16":
            return self._elements(tensor, shape, np.dtype("uint16")).view(dtype)
        bits, count = int(name[-1]), math.prod(shape)
        packed = self._elements(tensor, (-(-count * bits // 8),), np.dtype("uint8"))
        codes: Array = (packed[:, None] >> np.arange(0, 8, bits, dtype="uint8")) & (2**bits - 1)
        return codes.ravel()[:count].reshape(shape).view(dtype)

    def _elements(self, tensor: Any, shape: Shape, dtype: DType) -> Array:
        if tensor.data_location == tensor.EXTERNAL:
            array = self._external(tensor, shape, dtype)
        elif tensor.HasField("raw_data"):
            _require_length(tensor, len(raw := tensor.raw_data), shape, dtype)
            array = np.frombuffer(raw, dtype).reshape(shape)
        else:
            array = _listed(tensor, dtype)
            _require_length(tensor, array.nbytes, shape, dtype)
            array = array.reshape(shape)
        # Generated code takes a bool to be 0 or 1.
        return np.asarray(array.view(np.uint8) != 0) if dtype.kind == "b" else array

    def sparse(self, tensor: Any) -> Array:
        values, places, shape = self.dense(tensor.values), self.dense(tensor.indices), _shape(tensor)
        if math.prod(shape) > MAX_SPARSE_ELEMENTS:
            raise MXNetError(f"a sparse tensor has more than {MAX_SPARSE_ELEMENTS:,} elements, the limit for one")
        array = np.zeros(shape, values.dtype)
        try:
            np.put(array, np.ravel_multi_index(tuple(places.T), shape) if places.ndim == 2 else places, values)
        except (ValueError, IndexError, TypeError) as error:
            raise MXNetError(f"the sparse tensor {tensor.values.name!r:.100} is damaged: {error}") from None
        return array

    def _external(self, tensor: Any, shape: Shape, dtype: DType) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path, nbytes = self._locate(tensor.name, entries.get("location", "")), math.prod(shape) * dtype.itemsize
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", nbytes))
        except ValueError:
            raise MXNetError(f"the offset and the length of {tensor.name!r:.100} must be integers") from None
        _require_length(tensor, length, shape, dtype)
        with open(path, "rb", buffering=0) as file:
            if (size := path.stat().st_size) < 1024 and "LFS" in (kind := identify(file.read(512)) or ""):
                raise MXNetError(f"its external data {path} is {kind}")
            if offset < 0 or offset + length > size:
                raise MXNetError(
                    f"its external data {path} is cut short: {tensor.name!r:.100} needs {offset + length:,} bytes, "
                    f"and there are {size:,}"
                )
            array = memory.empty(shape, dtype)
            rest = array.reshape(-1).view(np.uint8).data
            file.seek(offset)
            while rest and (count := file.readinto(rest)):
                rest = rest[count:]
        if rest:
            raise MXNetError(f"{path} changed while it was read")
        return array

    def _locate(self, name: str, location: str) -> Path:
        if not location and self._model:
            return self._model
        if not (isinstance(location, str) and location and self._folder) or "\0" in location:
            raise MXNetError(f"the tensor {name!r:.100} has external data, but no file is given for it")
        path, outside = self._folder / location, f"the external data {location!r:.200} lies outside the model's folder"
        if Path(location).is_absolute() or ".." in Path(location).parts:
            raise MXNetError(outside)
        # A model that is itself a link, as in Hugging Face's cache, may have its data beside its target.
        homes = [self._folder.resolve(), *([self._model.resolve().parent] if self._model else [])]
        if not any(map(path.resolve().is_relative_to, homes)):
            raise MXNetError(f"{outside}, through a link")
        if not path.is_file():
            raise MXNetError(f"its external data {path} is missing; it must be copied along with the model")
        return path


def _listed(tensor: Any, dtype: DType) -> Array:
    """The elements of a tensor that has them as numbers. Those of a narrow type are in int32, and float16 as bits."""
    field = _FIELDS.get(dtype.name, "int32_data")
    numbers = np.array(getattr(tensor, field), dtype if dtype.kind == "f" and field != "int32_data" else field[:-5])
    return numbers.astype("uint16").view(dtype) if dtype == "float16" else numbers.astype(dtype)


def _shape(tensor: Any) -> Shape:
    shape = tuple(tensor.dims)
    if len(shape) > MAX_RANK or min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**48:
        raise MXNetError(f"no tensor can have the shape {shape!r:.200}")
    return shape


def _require_length(tensor: Any, length: int, shape: Shape, dtype: DType) -> None:
    if length != math.prod(shape) * dtype.itemsize:
        raise MXNetError(f"the tensor {tensor.name!r:.100} is {dtype} of the shape {shape}, but has {length:,} bytes")
