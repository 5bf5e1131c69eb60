"""What tracing needs of Gluon's blocks and parameters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from hybrid._array.ndarray import NDArray
from hybrid._base.context import Context
from hybrid._graph.nodes import SymbolNode
from hybrid._jit import naming
from hybrid._jit.arguments import Formals
from hybrid._jit.nesting import Pattern, count_leaves
from hybrid._jit.revision import Revision
from hybrid_ir import Shape


class Weight(Protocol):
    """A parameter."""

    name: str
    _revision: Revision

    @property
    def grad_req(self) -> str: ...

    @property
    def shape(self) -> Shape | None: ...

    @shape.setter
    def shape(self, shape: Shape) -> None: ...

    @property
    def _has_shape(self) -> bool: ...

    @property
    def dtype(self) -> Any: ...

    @property
    def _computes_data(self) -> bool: ...

    def data(self, ctx: Context | None = None) -> NDArray: ...

    def _copies(self) -> list[NDArray]: ...

    def _on(self, ctx: Context | None, arrays: Sequence[NDArray]) -> NDArray: ...

    def _predicted(self) -> NDArray: ...

    def cast(self, dtype: Any) -> None: ...

    def _describe(self) -> SymbolNode: ...

    def _finish_deferred_init(self) -> None: ...


class BlockBase:
    def _descendants(self) -> Iterator["BlockBase"]:
        """This block and those below it, each once."""
        raise NotImplementedError

    def _revisions(self) -> list[Revision]:
        """Those that advance when a trace of this block goes out of date."""
        raise NotImplementedError

    def _own_formals(self) -> Formals:
        """The arguments of the code that it computes with."""
        raise NotImplementedError

    def _call_formals(self) -> Formals:
        """Those of a call, which differ if a subclass has put code of its own before that."""
        raise NotImplementedError


def formals_of(function: Callable[..., Any]) -> Formals:
    if isinstance(function, BlockBase):
        return function._call_formals()
    return Formals(function, getattr(function, "__name__", type(function).__name__))


def input_names(function: Callable[..., Any], pattern: Pattern, by_keyword: bool = False) -> Sequence[str]:
    """Those of the inputs of the graph that a call with this pattern makes."""
    if by_keyword or naming.has_keys(pattern):
        return formals_of(function).input_names(pattern, by_keyword)
    if isinstance(function, BlockBase):
        return function._own_formals().input_names(pattern)
    return naming.numbered(count_leaves(pattern))


def input_aliases(function: Callable[..., Any], pattern: Pattern) -> Mapping[str, Sequence[int]]:
    """Their other names, each with the positions that it means."""
    aliases = formals_of(function).aliases(pattern)
    return {**aliases, **function._own_formals().aliases(pattern)} if isinstance(function, BlockBase) else aliases
