"""`x += y` in a trace. Eagerly it reaches every name for the array, and every view of its memory."""

from __future__ import annotations

import traceback
from typing import TYPE_CHECKING

import numpy as np

from hybrid.ndarray.ndarray import NDArray
from hybrid.symbol import _tracing as tracing

if TYPE_CHECKING:
    from hybrid.symbol.symbol import Symbol


def overwrite(target: Symbol, result: Symbol) -> Symbol:
    """Make `target` stand for `result`, and outdate its views. Returns what `target += ...` binds the name to."""
    trace = tracing.current.trace
    # A trace without hooks only looks for the shapes of parameters.
    if trace is None or not trace.hooks or _in_control_flow():
        return result
    old, new = trace.peek(target._entry), trace.peek(result._entry)
    if old and new and old != new:
        return result  # no array could hold it, so it is a new one
    aliases = _aliases(trace, target)
    for symbol in target, *aliases:
        if symbol._entry.node.owner:
            raise tracing.parameter_write(symbol._entry.node.name)
    for symbol in aliases:
        symbol._outdated = True
    target._heads = result._heads
    return target


def _in_control_flow() -> bool:
    """Both branches of a `cond` are traced, and a loop's body once, so a write there must not reach other names."""
    return any(frame.f_globals.get("__name__") == "hybrid.symbol.contrib" for frame, _ in traceback.walk_stack(None))


def _aliases(trace: tracing.Trace, target: Symbol) -> list[Symbol]:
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
        blanks[identity] = view.take(blanks[id(view.base)])
    return [symbol for symbol in others if np.may_share_memory(blanks[id(symbol)]._data, blanks[id(target)]._data)]
