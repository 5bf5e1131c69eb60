"""Calling an operator on symbols."""

from collections.abc import Sequence

from hybrid._array import calls
from hybrid._base import attribute, names
from hybrid._base.errors import MXNetError
from hybrid._graph import annotations, spelling
from hybrid._graph.nodes import Node
from hybrid._graph.origin import locate
from hybrid._graph.symbol_base import SymbolBase
from hybrid._jit import in_place, tracing
from hybrid._ops import Attrs, Operator


def new_node(
    operator: Operator,
    inputs: Sequence[SymbolBase | None],
    attrs: Attrs,
    name: str | None = None,
    hint: str | None = None,
) -> Node:
    """`hint` is the stem of its automatic name. An input left out becomes a variable, as in MXNet."""
    given = dict(attrs)
    notes = attribute._current().get(given.pop("attr", None))
    notes |= {key: given.pop(key) for key in list(given) if annotations.is_annotation(key)}
    notes = {key if annotations.is_annotation(key) else f"__{key}__": value for key, value in notes.items()}
    notes = annotations.spelled({key: value for key, value in notes.items() if value is not None})
    origin = tracing.origin()
    try:
        checked = operator.check(given)
    except MXNetError as error:
        if tracing.means_arrays():
            locate(error, origin)
        raise
    name = names._current().get(name, hint or spelling.default_hint(operator))
    arguments = operator.input_names(checked)
    aligned = calls.align(operator, inputs, checked)
    if (len(aligned) > len(arguments) and not operator.variadic) or len(aligned) < operator.variadic:
        raise MXNetError(f"{operator.name} takes the inputs ({', '.join(arguments)}), but got {len(aligned)}")
    reads_last_shape_only = operator.name.endswith(("_like", "_array"))
    for symbol in aligned[:-1] if reads_last_shape_only else aligned:
        if symbol is not None:
            in_place.note_read(symbol)
    entries = [
        spelling.implied_variable(operator, name, arguments[at], notes) if symbol is None else symbol._entry
        for at, symbol in enumerate(aligned)
    ]
    if hint is None and operator.name in spelling.SAME_SHAPE:
        notes[annotations.BROADCASTS] = "1"
    node = Node(operator, name, entries, checked, notes, origin)
    if tracing.current.trace:
        tracing.current.trace.nodes.append(node)
    return node
