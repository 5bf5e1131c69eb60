"""Running a compiled model from Python, on the executor that C++ programs use."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import hybrid_runtime
import numpy as np

from hybrid._base.errors import printable
from hybrid._exec import rng
from hybrid._formats.files import PathLike
from hybrid._formats.params import MissingFileError
from hybrid.base import MXNetError
from hybrid.ndarray.ndarray import NDArray, wrap
from hybrid_ir import Array, DType, Shape, TensorType

Result = TypeVar("Result")
Types = tuple[tuple[Shape, DType], ...]
# A function of the inputs and the sizes.
Run = Callable[[Sequence[Array], Sequence[int]], list[Array]]


class TensorSpec(NamedTuple):
    name: str
    shape: tuple[int | str, ...]  # an extent that varies is a size's name, or a formula in those
    dtype: DType


class Signature(NamedTuple):
    """One set of input shapes that a model was compiled for, and the outputs that it gives."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]


class Model:
    """A loaded model. Several threads may call it at once."""

    def __init__(self, path: PathLike) -> None:
        self._loaded = loaded = read_model(hybrid_runtime.LoadedModel, path)
        signatures = loaded.info.signatures
        self.target = loaded.info.target
        self.signatures = tuple(Signature(_specs(entry.inputs), _specs(entry.outputs)) for entry in signatures)
        self._names = [spec.name for spec in self.signatures[0].inputs]
        self._runs = [_bind(loaded, entry) for entry in signatures]
        self._types = [tuple((spec.shape, spec.dtype) for spec in signature.inputs) for signature in self.signatures]
        self._fixed = {self._types[at]: self._runs[at] for at, entry in enumerate(signatures) if not entry.sizes}
        self._varying = [number for number, entry in enumerate(signatures) if entry.sizes]

    def __call__(self, /, *inputs: NDArray | Array, **named: NDArray | Array) -> Any:
        """Run on arrays given by position or name. It returns an NDArray, or a list if there are several outputs."""
        rest = self._names[len(inputs) :]
        if len(inputs) > len(self._names) or set(named) != set(rest):
            raise MXNetError(f"the model takes the inputs {self._names}, not {len(inputs)} by position and {[*named]}")
        arrays = list(map(_contiguous, self._names, (*inputs, *(named[name] for name in rest))))
        types = tuple((array.shape, array.dtype) for array in arrays)
        run, sizes = (self._fixed[types], ()) if types in self._fixed else self._find_varying(types)
        outputs = [wrap(array) for array in run(arrays, sizes)]
        return outputs[0] if len(outputs) == 1 else outputs

    def __repr__(self) -> str:
        return f"<Model for {printable(self.target)}: {self._spell_all()}>"

    def _find_varying(self, types: Types) -> tuple[Run, Sequence[int]]:
        shapes, dtypes = [shape for shape, _ in types], [dtype for _, dtype in types]
        refusals = []
        for number in self._varying:
            if dtypes != [dtype for _, dtype in self._types[number]]:
                continue
            try:
                if (sizes := self._loaded.sizes_for(number, shapes)) is not None:
                    return self._runs[number], sizes
            except ValueError as error:
                refusals.append(printable(str(error)))
        if refusals:
            raise MXNetError(refusals[0])
        raise MXNetError(f"the model was not compiled for {self._spell(types)}, only for {self._spell_all()}")

    def _spell_all(self) -> str:
        return " or ".join(map(self._spell, self._types))

    def _spell(self, types: Iterable[tuple[Any, DType]]) -> str:
        pairs = zip(self._names, types, strict=True)
        return ", ".join(f"{name!r} {printable(str(TensorType(*kind)))}" for name, kind in pairs)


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
        raise (MissingFileError if isinstance(error, FileNotFoundError) else MXNetError)(error.strerror) from None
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


def _bind(model: hybrid_runtime.LoadedModel, signature: hybrid_runtime.Signature) -> Run:
    draws = signature.draws
    key = [(signature.key_slot, rng.reserve(0).nbytes)] if draws else []
    call = hybrid_runtime.Call(
        hybrid_runtime.Plan(signature.plan, list(map(model.kernel, signature.kernels)), [], model),
        signature.arena_bytes,
        [*key, *((tensor.slot, None) for tensor in signature.inputs)],
        [(tensor.slot, tensor.extents, tensor.dtype) for tensor in signature.outputs],
        [(slot, model.block(number)) for slot, number in signature.blocks],
    )
    return (lambda arrays, sizes: call([rng.reserve(draws), *arrays], sizes)) if draws else call
