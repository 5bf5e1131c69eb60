"""What a symbol may know of the trace that it is part of."""

import re
import sys
import threading
from collections.abc import Callable, Mapping
from traceback import walk_tb
from types import TracebackType
from typing import Any, NamedTuple

from hybrid._array.creation import empty
from hybrid._array.namespace import EagerOnlyError
from hybrid._array.ndarray import NDArray
from hybrid._base import modes
from hybrid._base.errors import MXNetError
from hybrid._graph.infer import Solver
from hybrid._graph.nodes import Entry, Node
from hybrid._graph.origin import Origin, locate, user_line
from hybrid._graph.symbol_base import SymbolBase
from hybrid_ir import TensorType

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


class Trace:
    """A run of user code on symbols that stand for arrays of known types. Use it in a `with` block.

    `asked` holds what the code read, of "shape", "dtype", "mode" and "parameter". The graph is right only for those.
    """

    def __init__(self, inputs: Mapping[Node, TensorType], hooks: bool) -> None:
        self.hooks = hooks
        self.asked: set[str] = set()
        self.nodes: list[Node] = []
        self.blocks: dict[int, Any] = {}  # those that ran, by identity
        self.views: dict[int, View] = {}  # by the identity of their symbols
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

    def type_of(self, entry: Entry, what: str) -> TensorType | None:
        self.asked.add("parameter" if entry.node.owner else what)
        return self.peek(entry)

    def peek(self, entry: Entry) -> TensorType | None:
        """The type of a value, for a check that does not tie the graph to it."""
        self._solver.solve([*map(Entry, self.nodes[self._solved :]), entry])
        self._solved = len(self.nodes)
        return self._solver.type_of(entry)


class _State(threading.local):
    trace: Trace | None = None
    block = ""  # the innermost block that is running on symbols


current = _State()


def means_arrays() -> bool:
    """Whether symbols stand for arrays here, so that `x[0]` is a row and not an output."""
    return bool(current.trace or current.block)


def origin() -> Origin:
    return Origin(current.block, user_line(current.trace.frame if current.trace else None))


def type_of(entry: Entry, what: str) -> TensorType:
    """The type of a value, for code that reads its "shape" or its "dtype"."""
    if current.trace is None:
        raise UnknownTypeError(
            f"a symbol has a {what} only while a block runs on arrays; use infer_shape or infer_type"
        )
    if (found := current.trace.type_of(entry, what)) is None:
        error = UnknownTypeError(f"the {what} of {entry.node.name} is not known yet; give its parameters full shapes")
        locate(error, origin())
        raise error
    return found


def untraceable(what: str, advice: str, traceback: TracebackType | None = None) -> TracingError:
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
    if wants_array and re.search(r"not <?Symbol\b", message):
        advice = "Call F's operators, and pass arrays as arguments or keep them in parameters"
        raise untraceable("an NDArray or a function of nd with a symbol", advice, error.__traceback__) from None
    if message.startswith("'Symbol' object has no") and name in dir(empty(0)):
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
