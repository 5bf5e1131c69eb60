"""The C++ plan executor, its thread pool and its memory pool."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

# An integer, or `(number,)` for one of the values that a plan's formulas give.
_Amount: TypeAlias = int | tuple[int] | list[int]

class Plan:
    """A checked `hybrid_codegen.plan.Plan.encode()` with its kernels' addresses. It keeps `keep` alive.

    A signal handler that raises ends a run between two steps, unless the last `committed_steps` have begun.
    """

    def __init__(
        self,
        words: Sequence[int],
        kernels: Sequence[int],
        callbacks: Sequence[Callable[[list[int]], None]],
        keep: object,
        committed_steps: int = 0,
    ) -> None: ...

class Call:
    """A plan and what fills its slots: inputs `(slot, bytes)`, outputs `(slot, shape, dtype)` and fixed arrays.

    An input whose slot is -1 is unused, and may be None. For its bytes, None says that the caller checks them.
    Several threads may call at once.
    """

    def __init__(
        self,
        plan: Plan,
        arena_bytes: _Amount,
        inputs: Sequence[tuple[int, _Amount | None]],
        outputs: Sequence[tuple[int, Sequence[_Amount], DTypeLike]],
        bound: Sequence[tuple[int, NDArray[Any]]],
    ) -> None: ...
    def __call__(
        self,
        inputs: Sequence[NDArray[Any] | None],
        sizes: Sequence[int] = (),
        arena: NDArray[Any] | None = None,
        into: Sequence[NDArray[Any] | None] | None = None,
    ) -> list[NDArray[Any]]:
        """Run without the GIL. The arena and the outputs come from the memory pool unless they are given.

        Sizes that the plan cannot take raise ValueError before anything runs. A plan of fixed shapes ignores them.
        """

    def timed(
        self,
        inputs: Sequence[NDArray[Any] | None],
        sizes: Sequence[int] = (),
        arena: NDArray[Any] | None = None,
        into: Sequence[NDArray[Any] | None] | None = None,
    ) -> tuple[list[NDArray[Any]], list[int]]:
        """An ordinary call that also gives the nanoseconds of each top-level step."""

    def profile(
        self, inputs: Sequence[NDArray[Any] | None], repeats: int, alone: bool = False, sizes: Sequence[int] = ()
    ) -> list[StepTime]:
        """Time each top-level step over `repeats` runs. `alone` uses one thread, and lists what could be shared."""

class SharedWork:
    """The kernels and routines of one step that have the same tasks and worth, in one run of the plan."""

    tasks: int
    threads: int
    count: float
    seconds: float

class StepTime:
    seconds: float  # the median
    shared: list[SharedWork]

def barrier_seconds() -> float:
    """Measure what it costs to start and end a step on two threads."""

class InnerLoop:
    """A loop along one axis of its operands. The functions that find one give None if there is none for the dtypes."""

def ufunc_loop(ufunc: np.ufunc, dtypes: Sequence[np.dtype[Any]]) -> InnerLoop | None:
    """NumPy's own, for inputs and then outputs of these dtypes."""

def cast_loop(source: np.dtype[Any], target: np.dtype[Any]) -> InnerLoop | None:
    """A cast as in C, so a float must lie in the range of an integer target."""

def named_loop(name: str, dtype: np.dtype[Any]) -> InnerLoop | None:
    """copy (x, out), erf (x, out), select (condition, a, b, out), add_widened (terms, float64 totals),
    gather (data, index, out) or scatter_add (data, index, updates). An int64 index is clipped to `data`'s core axis.
    """

# A loop, its operands, how many last axes of each are the loop's core, and the core's extents. Other axes broadcast.
_LoopStep: TypeAlias = tuple[InnerLoop, Sequence[NDArray[Any]], Sequence[int], Sequence[int]]
# A function, and C-contiguous arrays: its operands, and then the place for its result.
_CallbackStep: TypeAlias = tuple[Callable[..., NDArray[Any]], Sequence[NDArray[Any]]]

class Replay:
    """Steps on views of stand-in arrays, to be run on others. An operand that views no stand-in is a constant.

    Operands must suit their loop, and none may be empty. Several threads may call at once.
    """

    def __init__(
        self,
        inputs: Sequence[NDArray[Any]],
        outputs: Sequence[NDArray[Any]],
        temporaries: Sequence[NDArray[Any]],
        steps: Sequence[_LoopStep | _CallbackStep],
    ) -> None: ...
    def __call__(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]: ...

def empty(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """An uninitialised array from the memory pool, aligned to 64 bytes."""

def copy(array: NDArray[Any]) -> NDArray[Any]:
    """A C-contiguous copy from the memory pool."""

def idle_bytes() -> int:
    """How much freed memory the pool holds for reuse."""

def num_threads() -> int: ...
def set_num_threads(count: int) -> None: ...

MODEL_FORMAT: int

class TensorSpec:
    name: str
    dtype: str
    shape: tuple[int | str, ...]  # with a name or a formula for each extent that varies
    extents: list[_Amount]
    slot: int

class Question:
    node: str
    expected: str  # its elements, with the names of those that are sizes

class Stage:
    draws: int
    kernels: list[int]
    questions: list[Question]
    requirements: list[str]

class Signature:
    stages: list[Stage]  # if shapes depend on data. The signature's own plan then does no work
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    states: list[TensorSpec]
    committed_steps: int
    arena_bytes: _Amount
    key_slot: int  # -1 if it draws no random numbers
    draws: int
    blocks: list[tuple[int, int]]  # slot and block number
    kernels: list[int]
    plan: list[int]
    sizes: list[tuple[str, int]]  # the name and the example of each that varies
    requirements: list[str]  # what it needs of those

class Selection:
    """A signature at particular sizes."""

    arena_bytes: int

class ModelInfo:
    format: int
    architecture: str
    target: str
    features: list[str]
    precisions: list[str]
    kernel_count: int
    block_bytes: list[int]
    signatures: list[Signature]
    examples: list[Selection]

class LoadedModel:
    """A compiled model, checked and mapped. A bad file raises OSError or ValueError."""

    info: ModelInfo
    def __init__(self, path: bytes) -> None: ...
    def sizes_for(self, signature: int, shapes: Sequence[Sequence[int]]) -> list[int] | None:
        """Its sizes for inputs of these shapes, or ValueError. None if a rank or a fixed extent differs."""

    def state_shapes(self, signature: int, sizes: Sequence[int]) -> list[list[int]]: ...
    def kernel(self, number: int) -> int:
        """A kernel's address."""

    def block(self, number: int) -> NDArray[Any]:
        """The bytes of a packed weight or a constant."""

class StageRunner:
    """Runs the stages of one signature, in memory of its own, for one thread at a time."""

    def __init__(self, model: LoadedModel, signature: int) -> None: ...
    def run(self, inputs: Sequence[NDArray[Any]], sizes: Sequence[int], key: Sequence[int]) -> list[NDArray[Any]]:
        """It raises ValueError for data that the stages were not compiled for."""

def describe_model(path: bytes) -> ModelInfo:
    """Check a compiled model and read its descriptor, without mapping or running any of it."""

def seal_model(path: bytes) -> None:
    """Write the checksum into a model that has just been linked."""
