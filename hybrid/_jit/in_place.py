"""`x += y` in a trace only gives `x` a new value. Eagerly it reaches every name for the array, and every view of it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from hybrid._array.ndarray import NDArray
from hybrid._base.errors import MXNetError
from hybrid._graph.nodes import NodeEntry, SymbolNode, depth_first
from hybrid._graph.origin import Origin, user_stacklevel
from hybrid._graph.symbol_base import SymbolBase
from hybrid._jit import tracing


def note_write(target: SymbolBase, result: SymbolBase) -> None:
    """Mark the symbols that would now hold other values if they were arrays."""
    trace = tracing.current.trace
    # A trace without hooks only looks for the shapes of parameters.
    if trace is None or not trace.hooks:
        return
    old, new = trace.peek(target._entry), trace.peek(result._entry)
    if old and new and old != new:
        return  # no array could hold the result, so nobody expects a write
    for symbol in target, *_aliases(trace, target):
        symbol._outdated = True
        if symbol._entry.node.owner:
            _warn(f"leaves the parameter {symbol._entry.node.name} as it is")


def note_update(state: SymbolBase) -> None:
    """An operator updates `state` in place. Later reads of it see that, but its earlier views do not."""
    if (trace := tracing.current.trace) and trace.hooks:
        trace.stale_views.update(id(x) for x in _aliases(trace, state) if x._heads != state._heads)


def note_read(symbol: SymbolBase) -> None:
    if (trace := tracing.current.trace) and id(symbol) in trace.stale_views and id(symbol) in trace.views:
        message = "when hybridized, a view of a cache keeps the value that it had before the layer's call"
        warnings.warn(f"{message}, and eagerly it does not. Copy it, or take it after the call{Origin()}", stacklevel=1)
    if symbol._outdated:
        _warn("does not reach other names or views of the array, so one that is read here has its old value")


def watch_dicts(arguments: Sequence[Any]) -> Callable[[], None]:
    """A trace gets copies of the caller's dicts, so state that the code keeps in one would be lost.

    Returns the function that warns if it has changed any.
    """
    trace = tracing.current.trace
    watched = [(x, dict(x)) for x in _dicts(arguments)] if trace and trace.hooks else []

    def check() -> None:
        for now, old in watched:
            if keys := [key for key in old | now if key not in old or key not in now or now[key] is not old[key]]:
                message = f"when hybridized, a change to the item {keys[0]!r} does not reach the caller's dict"
                warnings.warn(f"{message}. Change a copy, and return that", stacklevel=user_stacklevel())

    return check


def _dicts(value: Any) -> Iterator[dict[Any, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        yield from _dicts(item)


def require_writes_reached(nodes: Iterable[SymbolNode], heads: Sequence[NodeEntry]) -> None:
    """A graph holds only what its outputs need, so it would lose any other write to state."""
    if writers := [node for node in nodes if node.state_positions]:
        reached = set(_origins(heads))
        for node in writers:
            if id(node.origin) not in reached:
                raise MXNetError(
                    f"{node.name} updates a cache, but its result is not used, so a hybridized block would leave it "
                    f"out; return that result too{node.origin}"
                )


def _origins(heads: Sequence[NodeEntry]) -> Iterator[int]:
    """The copy of a node in a loop's body shares the original's origin."""
    for node in depth_first(heads):
        yield id(node.origin)
        for body in node.subgraphs:
            yield from _origins(body.heads)


def _warn(consequence: str) -> None:
    warnings.warn(f"when hybridized, a write in place (+=) {consequence}. Write x = x + y{Origin()}", stacklevel=1)


def _aliases(trace: tracing.Trace, target: SymbolBase) -> list[SymbolBase]:
    """The other symbols whose arrays would overlap that of `target`, found by taking the same views of a blank one."""
    root = target
    while id(root) in trace.views:
        root = trace.views[id(root)].base
    family = {id(root): root}
    for identity, view in trace.views.items():
        if id(view.base) in family:
            family[identity] = view.symbol
    others = [symbol for symbol in family.values() if symbol is not target]
    if not others or (root_type := trace.peek(root._entry)) is None:
        return others
    blanks = {id(root): NDArray(np.empty(*root_type))}
    for identity in list(family)[1:]:
        view = trace.views[identity]
        blanks[identity] = view.take(blanks[id(view.base)]._as_kind_of(view.base))
    return [symbol for symbol in others if np.may_share_memory(blanks[id(symbol)]._data, blanks[id(target)]._data)]
