"""Running a compiled model from Python, on the executor that C++ programs use."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import hybrid_runtime
import numpy as np

from hybrid._array.ndarray import NDArray, in_mode, wrap
from hybrid._base import modes
from hybrid._base.errors import printable
from hybrid._exec import memory, rng
from hybrid._formats.files import PathLike
from hybrid._formats.params import MissingFileError
from hybrid._numpy.array import ndarray
from hybrid.base import MXNetError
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


class _Code:
    """What the contexts of a model share."""

    def __init__(self, path: PathLike) -> None:
        self.loaded = loaded = read_model(hybrid_runtime.LoadedModel, path)
        signatures = loaded.info.signatures
        self.states = _specs(signatures[0].states)
        self.signatures = tuple(Signature(_specs(entry.inputs), _specs(entry.outputs)) for entry in signatures)
        self._names = [spec.name for spec in self.signatures[0].inputs]
        self.runs = [_bind_stages(loaded, at, x) if x.stages else _bind(loaded, x) for at, x in enumerate(signatures)]
        self._types = [tuple((spec.shape, spec.dtype) for spec in signature.inputs) for signature in self.signatures]
        self._fixed = {self._types[at]: at for at, entry in enumerate(signatures) if not entry.sizes}
        self._varying = [number for number, entry in enumerate(signatures) if entry.sizes]

    def select(self, inputs: Sequence[object], named: Mapping[str, object]) -> tuple[list[Array], int, Sequence[int]]:
        """The inputs in order, the number of the signature that takes them, and its sizes."""
        rest = self._names[len(inputs) :]
        if len(inputs) > len(self._names) or set(named) != set(rest):
            raise MXNetError(f"the model takes the inputs {self._names}, not {len(inputs)} by position and {[*named]}")
        arrays = list(map(_contiguous, self._names, (*inputs, *(named[name] for name in rest))))
        types = tuple((array.shape, array.dtype) for array in arrays)
        number, sizes = (self._fixed[types], ()) if types in self._fixed else self._find_varying(types)
        return arrays, number, sizes

    def _find_varying(self, types: Types) -> tuple[int, Sequence[int]]:
        shapes, dtypes = [shape for shape, _ in types], [dtype for _, dtype in types]
        refusals = []
        for number in self._varying:
            if dtypes != [dtype for _, dtype in self._types[number]]:
                continue
            try:
                if (sizes := self.loaded.sizes_for(number, shapes)) is not None:
                    return number, sizes
            except ValueError as error:
                refusals.append(printable(str(error)))
        if refusals:
            raise MXNetError(refusals[0])
        raise MXNetError(f"the model was not compiled for {self._spell(types)}, only for {self.spell_all()}")

    def spell_all(self) -> str:
        return " or ".join(map(self._spell, self._types))

    def _spell(self, types: Iterable[tuple[Any, DType]]) -> str:
        pairs = zip(self._names, types, strict=True)
        return ", ".join(f"{name!r} {printable(str(TensorType(*kind)))}" for name, kind in pairs)


class Context:
    """Runs a model, and keeps its state, such as a cache, from one call to the next. `Model.context` makes one."""

    def __init__(self, code: _Code) -> None:
        self._code = code
        self._state: list[NDArray] = []  # made when first needed
        self._is_used = False
        self._lock = threading.Lock()

    def __call__(self, /, *inputs: NDArray | Array, **named: NDArray | Array) -> Any:
        """Run on arrays given by position or name. It returns an array, or a list if there are several outputs.

        They are of the kind of the first array given or, if that is NumPy's own, of the mode's kind.
        """
        code = self._code
        arrays, number, sizes = code.select(inputs, named)
        results = self._advance(arrays, number, sizes) if code.states else code.runs[number](arrays, sizes)
        first = inputs[0] if inputs else next(iter(named.values()), None)
        adopt = ndarray if (first._is_numpy if isinstance(first, NDArray) else modes.current.np_array) else wrap
        return adopt(results[0]) if len(results) == 1 else list(map(adopt, results))

    @property
    def state(self) -> dict[str, NDArray]:
        """The arrays that calls update, by name. They may be read and written between calls."""
        code = self._code
        with self._lock:
            if not self._state:
                example = [value for _, value in code.loaded.info.signatures[0].sizes]
                self._state = self._state_for(0, example)
            return {spec.name: in_mode(array) for spec, array in zip(code.states, self._state, strict=True)}

    def reset(self) -> None:
        """Set the state to zeros, as in a new context."""
        with self._lock:
            for array in self._state:
                array[:] = 0
            self._is_used = False

    def _state_for(self, number: int, sizes: Sequence[int]) -> list[NDArray]:
        """The present arrays if they have the shapes that this signature needs, and otherwise zeros."""
        specs, shapes = self._code.states, list(map(tuple, self._code.loaded.state_shapes(number, sizes)))
        if shapes == [array._data.shape for array in self._state]:
            return self._state
        for spec, array, shape in zip(specs, self._state, shapes, strict=True) if self._is_used else ():
            if array.shape != shape:
                raise MXNetError(
                    f"the state {spec.name!r} is in use with the shape {array.shape}, and these inputs need {shape}; "
                    "reset it first"
                )
        return [NDArray(memory.zeros(shape, spec.dtype)) for spec, shape in zip(specs, shapes, strict=True)]

    def _advance(self, inputs: list[Array], number: int, sizes: Sequence[int]) -> list[Array]:
        with self._lock:
            state = self._state_for(number, sizes)
            values = [array._data for array in state]
            inputs = [x.copy() if any(np.may_share_memory(x, y) for y in values) else x for x in inputs]
            for array in state:
                array._storage.before_write()
            try:
                results = self._code.runs[number]([*inputs, *values], sizes)
            finally:
                for array in state:
                    array._storage.after_write()
            self._state, self._is_used = state, True
            return results


class Model(Context):
    """A loaded model, with a context of its own. Threads may call it at once; with state, they take turns."""

    def __init__(self, path: PathLike) -> None:
        super().__init__(_Code(path))
        self.target, self.signatures = self._code.loaded.info.target, self._code.signatures

    def context(self) -> Context:
        """Another context on the same code and weights, whose state starts as zeros."""
        return Context(self._code)

    def __repr__(self) -> str:
        return f"<Model for {printable(self.target)}: {self._code.spell_all()}>"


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
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"the input {name!r} must be an NDArray or a NumPy array, not {type(value).__name__}")
    return np.require(value, requirements=("C", "A"))


def _bind_stages(model: hybrid_runtime.LoadedModel, number: int, signature: hybrid_runtime.Signature) -> Run:
    draws = sum(stage.draws for stage in signature.stages)
    idle: list[hybrid_runtime.StageRunner] = []  # each thread that is in a call has one to itself

    def run(arrays: Sequence[Array], sizes: Sequence[int]) -> list[Array]:
        try:
            runner = idle.pop()
        except IndexError:
            runner = hybrid_runtime.StageRunner(model, number)
        try:
            return runner.run(arrays, sizes, rng.reserve(draws).tolist())
        except ValueError as error:
            raise MXNetError(printable(str(error))) from None
        finally:
            idle.append(runner)

    return run


def _bind(model: hybrid_runtime.LoadedModel, signature: hybrid_runtime.Signature) -> Run:
    draws = signature.draws
    key = [(signature.key_slot, rng.reserve(0).nbytes)] if draws else []
    call = hybrid_runtime.Call(
        hybrid_runtime.Plan(
            signature.plan, list(map(model.kernel, signature.kernels)), [], model, signature.committed_steps
        ),
        signature.arena_bytes,
        [*key, *((tensor.slot, None) for tensor in (*signature.inputs, *signature.states))],
        [(tensor.slot, tensor.extents, tensor.dtype) for tensor in signature.outputs],
        [(slot, model.block(number)) for slot, number in signature.blocks],
    )
    return (lambda arrays, sizes: call([rng.reserve(draws), *arrays], sizes)) if draws else call
