"""What tracing needs of Gluon's blocks and parameters."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from hybrid._array.ndarray import NDArray
from hybrid._graph.nodes import SymbolNode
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

    def data(self) -> NDArray: ...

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

    def _input_names(self, count: int) -> Sequence[str] | None:
        """The names of the graph's inputs, if they are not the automatic ones."""
        return None

    def _input_aliases(self, pattern: Any) -> Mapping[str, Sequence[int]]:
        """For the name of each argument, the positions of its arrays among the graph's inputs."""
        return {}
