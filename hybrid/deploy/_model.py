"""Running a compiled model from Python, on the executor that C++ programs use."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import hybrid_runtime
import numpy as np

from hybrid._base.errors import printable
from hybrid._exec import rng
from hybrid._formats.files import PathLike
from hybrid._formats.params import _MissingFile
from hybrid.base import MXNetError
from hybrid.ndarray.ndarray import NDArray, wrap
from hybrid_ir import Array, DType, Shape, TensorType

Result = TypeVar("Result")


class TensorSpec(NamedTuple):
    name: str
    shape: Shape
    dtype: DType


class Signature(NamedTuple):
    """One set of input shapes that a model was compiled for, and the outputs that it gives."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]


class Model:
    """A loaded model. Several threads may call it at once."""

    def __init__(self, path: PathLike) -> None:
        loaded = read_model(hybrid_runtime.LoadedModel, path)
        signatures = loaded.info.signatures
        self.target = loaded.info.target
        self.signatures = tuple(Signature(_specs(entry.inputs), _specs(entry.outputs)) for entry in signatures)
        self._names = [spec.name for spec in self.signatures[0].inputs]
        self._calls = {
            tuple((spec.shape, spec.dtype) for spec in signature.inputs): _bind(loaded, entry)
            for signature, entry in zip(self.signatures, signatures, strict=True)
        }

    def __call__(self, /, *inputs: NDArray | Array, **named: NDArray | Array) -> Any:
        """Run on arrays given by position or name. It returns an NDArray, or a list if there are several outputs."""
        rest = self._names[len(inputs) :]
        if len(inputs) > len(self._names) or set(named) != set(rest):
            raise MXNetError(f"the model takes the inputs {self._names}, not {len(inputs)} by position and {[*named]}")
        arrays = list(map(_contiguous, self._names, (*inputs, *(named[name] for name in rest))))
        types = tuple((array.shape, array.dtype) for array in arrays)
        if types not in self._calls:
            known = " or ".join(map(self._spell, self._calls))
            raise MXNetError(f"the model was not compiled for {self._spell(types)}, only for {known}")
        outputs = [wrap(array) for array in self._calls[types](arrays)]
        return outputs[0] if len(outputs) == 1 else outputs

    def __repr__(self) -> str:
        return f"<Model for {printable(self.target)}: {' or '.join(map(self._spell, self._calls))}>"

    def _spell(self, types: Iterable[tuple[Shape, DType]]) -> str:
        return ", ".join(f"{name!r} {TensorType(*kind)}" for name, kind in zip(self._names, types, strict=True))


def load(path: PathLike) -> Model:
    """Load a compiled model. It is native code: load only files that you would run as programs."""
    return Model(path)


def read_model(reader: Callable[[bytes], Result], path: PathLike) -> Result:
    """Call one of the runtime's readers, with its refusals as MXNetError."""
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"the path {path!r} holds a NUL character")
    try:
        return reader(encoded)
    except OSError as error:
        raise (_MissingFile if isinstance(error, FileNotFoundError) else MXNetError)(error.strerror) from None
    except ValueError as error:
        raise MXNetError(printable(str(error))) from None


def _specs(tensors: Iterable[hybrid_runtime.TensorSpec]) -> tuple[TensorSpec, ...]:
    return tuple(TensorSpec(tensor.name, tensor.shape, np.dtype(tensor.dtype)) for tensor in tensors)


def _contiguous(name: str, value: object) -> Array:
    if isinstance(value, NDArray):
        return value._data
    if not isinstance(value, np.ndarray):
        raise TypeError(f"the input {name!r} must be an NDArray or a NumPy array, not {type(value).__name__}")
    return np.require(value, requirements=("C", "A"))


def _bind(
    model: hybrid_runtime.LoadedModel, signature: hybrid_runtime.Signature
) -> Callable[[Sequence[Array]], list[Array]]:
    draws = signature.draws
    key = [(signature.key_slot, rng.reserve(0).nbytes)] if draws else []
    call = hybrid_runtime.Call(
        hybrid_runtime.Plan(signature.plan, list(map(model.kernel, signature.kernels)), [], model),
        signature.arena_bytes,
        key + [(tensor.slot, tensor.nbytes) for tensor in signature.inputs],
        [(tensor.slot, tensor.shape, tensor.dtype) for tensor in signature.outputs],
        [(slot, model.block(number)) for slot, number in signature.blocks],
    )
    return (lambda arrays: call([rng.reserve(draws), *arrays])) if draws else call
