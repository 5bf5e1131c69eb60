"""What a symbol may know of the trace that it is part of."""

import re
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from traceback import walk_tb
from types import TracebackType
from typing import Any, NamedTuple

from hybrid._array.creation import empty
from hybrid._array.namespace import EagerOnlyError
from hybrid._array.ndarray import NDArray
from hybrid._base import modes
from hybrid._base.errors import MXNetError
from hybrid._exec.versions import Recipe
from hybrid._graph.formulas import Substitution
from hybrid._graph.infer import FLOAT32, Solver
from hybrid._graph.nodes import NodeEntry, SymbolNode, depth_first
from hybrid._graph.origin import Origin, applying, locate, user_line
from hybrid._graph.symbol_base import SymbolBase
from hybrid_ir import DType, Sizes, TensorType

KEEP_FIXED_VALUES = "Keep fixed values in a parameter (self.params.get_constant), or build them from F's operators"
# The modules that take NDArrays only.
_ARRAY_CODE = (
    "hybrid.ndarray.",
    *(f"hybrid._array.{name}" for name in ("borrowing", "creation", "dlpack", "indexing", "ndarray")),
)


class TracingError(MXNetError, NotImplementedError):
    """The code needs something that a graph cannot hold."""


class UnknownTypeError(MXNetError, AttributeError):
    """An AttributeError, since old code tells symbols from arrays by `hasattr(x, "shape")`."""


class View(NamedTuple):
    """A symbol that stands for `take(base)`, which eagerly may share the memory of `base`."""

    symbol: SymbolBase
    base: SymbolBase
    take: Callable[[NDArray], NDArray]


class Varying(NamedTuple):
    """The sizes of a version that is being built, and the types of its inputs in terms of them."""

    sizes: Sizes
    types: Sequence[TensorType]

    @classmethod
    def of(cls, recipe: Recipe, types: Sequence[TensorType]) -> "Varying | None":
        """None for a static recipe."""
        if not recipe.named:
            return None
        sizes, shapes = recipe.open(lambda: applying.origin or (origin() if current.trace else None))
        return cls(sizes, [TensorType(shape, dtype) for shape, (_, dtype) in zip(shapes, types, strict=True)])


class _VaryingShapes:
    """Solves a trace in terms of its sizes. Only a read of a shape comes here, so that nothing else leaves a guard."""

    def __init__(self, sizes: Sizes, inputs: Mapping[SymbolNode, TensorType]) -> None:
        self._substitute, self._solver = Substitution(sizes, sizes.refreshed), Solver()
        self._solver.give(inputs)
        self._solved = 0

    def type_of(self, entry: NodeEntry, nodes: Sequence[SymbolNode], plain: Solver) -> TensorType | None:
        solver = self._solver
        if entry not in solver.complete:
            # The shape of a deferred parameter is that of this call, whatever sizes it followed from.
            variables = [x for x in plain.complete - solver.complete if x.node.op is None and not x.node.like]
            solver.give({x.node: TensorType(plain.shapes[x], plain.dtypes.get(x, FLOAT32)) for x in variables})
            *heads, entry = self._substitute([*map(NodeEntry, nodes[self._solved :]), entry])
            self._solved = len(nodes)
            solver.solve([*heads, entry])
        return solver.type_of(entry)


class Trace:
    """A run of user code on symbols that stand for arrays of known types. Use it in a `with` block.

    `asked` holds what the code read, of "shape", "dtype", "mode" and "parameter". The graph is right only for those.
    """

    def __init__(self, inputs: Mapping[SymbolNode, TensorType], hooks: bool, varying: Varying | None = None) -> None:
        self.hooks = hooks
        self.sizes = varying.sizes if varying else None
        self._varying = varying and _VaryingShapes(varying.sizes, dict(zip(inputs, varying.types, strict=True)))
        self.asked: set[str] = set()
        self.nodes: list[SymbolNode] = []
        self.blocks: dict[int, Any] = {}  # those that ran, by identity
        self.views: dict[int, View] = {}  # by the identity of their symbols
        self.stale_views: set[int] = set()  # those taken of state before an operator updated it
        self._solver, self._solved = Solver(), 0
        self._solver.give(inputs)

    def __enter__(self) -> None:
        self._outer = current.trace, current.block, modes.current.asked
        self.frame = sys._getframe(1)
        current.trace, modes.current.asked = self, self.asked

    def __exit__(self, *exception: object) -> None:
        current.trace, current.block, modes.current.asked = self._outer
        del self.frame, self._outer
        self.views.clear()
        self._varying = None

    def type_of(self, entry: NodeEntry, what: str) -> TensorType | None:
        self.asked.add("parameter" if entry.node.owner else what)
        found = self.peek(entry)
        if found and self._varying and what == "shape" and not entry.node.owner:
            return self._varying.type_of(entry, self.nodes, self._solver)
        return found

    def peek(self, entry: NodeEntry) -> TensorType | None:
        """The type of a value in the call that is traced, for a check that does not tie the graph to it."""
        self._solver.solve([*map(NodeEntry, self.nodes[self._solved :]), entry])
        self._solved = len(self.nodes)
        return self._solver.type_of(entry)

    def follows_from_data(self, entry: NodeEntry) -> bool:
        return not self._solver.after_data.isdisjoint(depth_first([entry]))

    def outline(self, entry: NodeEntry) -> TensorType | None:
        """After `peek`: the type with 0 for each extent that is unknown, such as one that the data decide."""
        shape, dtype = self._solver.shapes.get(entry), self._solver.dtypes.get(entry)
        return None if shape is None or dtype is None else TensorType(shape, dtype)


class _State(threading.local):
    trace: Trace | None = None
    block = ""  # the innermost block that is running on symbols


current = _State()


def means_arrays() -> bool:
    """Whether symbols stand for arrays here, so that `x[0]` is a row and not an output."""
    return bool(current.trace or current.block)


def origin() -> Origin:
    return Origin(current.block, user_line(current.trace.frame if current.trace else None))


def rank_of(entry: NodeEntry) -> int:
    return len(type_of(entry, "shape", in_outline=True).shape)


def dtype_of(entry: NodeEntry) -> DType:
    return type_of(entry, "dtype", in_outline=True).dtype


def type_of(entry: NodeEntry, what: str, in_outline: bool = False) -> TensorType:
    """The type of a value, for code that reads its "shape" or its "dtype"."""
    if current.trace is None:
        raise UnknownTypeError(
            f"a symbol has a {what} only while a block runs on arrays; use infer_shape or infer_type"
        )
    if found := current.trace.type_of(entry, what) or (in_outline and current.trace.outline(entry)):
        return found
    reason = "is not known yet; give its parameters full shapes"
    if current.trace.follows_from_data(entry):
        reason = "follows from a mask, and is known only to operators: count with mask.sum(), and reshape by -1"
    error = UnknownTypeError(f"the {what} of {entry.node.name} {reason}")
    locate(error, origin())
    raise error


def untraceable(what: str, advice: str, traceback: TracebackType | None = None) -> TracingError:
    if modes.current.in_traced_forward:
        advice = re.sub(r"\bF\b", "np", re.sub(r" or F\.\S+", "", advice))  # such a `forward` has no F
    error = TracingError(
        f"{what} cannot be traced: a hybridized block runs its Python once, on symbols that hold no values. "
        f"{advice}, or run this code in a gluon.Block, whose children can stay hybridized."
    ).with_traceback(traceback)
    locate(error, origin())
    return error


def explain(error: TypeError | AttributeError) -> None:
    """Raise a TracingError if `error` came of using a symbol as an NDArray, or of asking `sym` for what `nd` has."""
    message, name = str(error), getattr(error, "name", None)
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    wants_array = "NDArray" in message or any(module.startswith(_ARRAY_CODE) for module in modules)
    if wants_array and re.search(r"not <?(Numpy)?Symbol\b", message):
        advice = "Call F's operators, and pass arrays as arguments or keep them in parameters"
        raise untraceable("an NDArray or a function of nd with a symbol", advice, error.__traceback__) from None
    owner = getattr(error, "obj", None)
    if isinstance(owner, SymbolBase) and "object has no" in message and name in dir(empty(0)._as_kind_of(owner)):
        what = "reading an array's memory" if name.startswith("_") else f"x.{name}"
        raise untraceable(what, "Compute with F's operators", error.__traceback__) from None
    if isinstance(error, EagerOnlyError):
        advice = "Mask with F.where, which keeps the shape" if name == "boolean_mask" else KEEP_FIXED_VALUES
        raise untraceable(f"F.{error.path}", advice, error.__traceback__) from None


def captured_array() -> TracingError:
    return untraceable(
        "an NDArray that is not an input",
        "Pass it as an argument, make it with F, or keep it in a parameter (self.params.get_constant)",
    )
