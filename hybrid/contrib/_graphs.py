"""Blocks as graphs with arrays, which is what MXNet's conversions of precision work on, and back."""

import os
import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hybrid import model, symbol
from hybrid._base.errors import printable
from hybrid._graph.nodes import depth_first
from hybrid._graph.origin import user_stacklevel
from hybrid.gluon import HybridBlock, SymbolBlock
from hybrid.gluon._parameter import Contexts
from hybrid.ndarray.ndarray import NDArray
from hybrid.symbol.symbol import Symbol


class Model(NamedTuple):
    graph: Symbol
    arrays: Mapping[str, NDArray]
    input_names: Sequence[str]

    @classmethod
    def of(cls, block: HybridBlock) -> "Model":
        """That of its latest call."""
        if isinstance(block, SymbolBlock):
            return cls(*block._graph_and_arrays(), block._inputs)
        if (signature := block._cache.latest()) is None:
            raise RuntimeError(f"{block._label} has no graph yet: call hybridize(), and then the block on an input")
        # Exporting gives the names that scripts know, and a graph that says which shapes it is good for.
        with tempfile.TemporaryDirectory() as folder:
            block.export(stem := os.path.join(folder, "model"), remove_amp_cast=False)
            graph, args, states = model.load_checkpoint(stem, 0)
        names = block._own_formals().input_names(signature.pattern, block._cache.latest_has_keywords())
        return cls(graph, args | states, names)

    def as_block(self, ctx: Contexts) -> SymbolBlock:
        """It has copies of the arrays."""
        block = SymbolBlock(self.graph, [symbol.var(name) for name in self.input_names])
        block.params.load_dict(self.arrays, ctx, ignore_extra=True, cast_dtype=True, dtype_source="saved")
        return block


def require(argument: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{argument} must be a {kind.__name__}, not {type(value).__name__}")


def names_in(argument: str, given: Iterable[str] | None) -> list[str]:
    names = list(given) if isinstance(given, list | tuple | set | frozenset) else None
    if given is not None and (names is None or not all(isinstance(name, str) for name in names)):
        raise ValueError(f"{argument} must be a list of strings, not {given!r:.100}")
    return names or []


def nodes_named(argument: str, given: Iterable[str] | None, graph: Symbol) -> set[str]:
    """MXNet passes over a name that the graph lacks, and scripts use one list for many networks, so it only warns."""
    names, known = set(names_in(argument, given)), {node.name for node in depth_first(graph._heads)}
    warn_of_unknown(argument, "node", names - known)
    return names & known


def warn_of_unknown(argument: str, what: str, names: set[str]) -> None:
    if names:
        message = f"{argument}: there is no {what} named {', '.join(sorted(names))}, so that excludes nothing"
        warnings.warn(printable(message), stacklevel=user_stacklevel())
