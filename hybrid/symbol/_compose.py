"""Calling an operator on symbols."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from hybrid import attribute
from hybrid import name as names
from hybrid._frontend import calls
from hybrid._ops import Attrs, Operator
from hybrid.base import MXNetError
from hybrid.context import _resolve
from hybrid.ndarray.ndarray import NDArray
from hybrid.symbol import _annotations as annotations
from hybrid.symbol import _in_place
from hybrid.symbol import _spelling as spelling
from hybrid.symbol import _tracing as tracing
from hybrid.symbol._node import Node
from hybrid.symbol._origin import locate
from hybrid.symbol.symbol import Outputs, Symbol


def invoke(
    operator: Operator, inputs: Sequence[Symbol | None], attrs: Attrs, name: str | None = None, hint: str | None = None
) -> Symbol:
    """A new node. `hint` is the stem of its automatic name. An input left out becomes a variable, as in MXNet."""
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
    name = names._current().get(name, hint or operator.node_stem)
    arguments = operator.input_names(checked)
    aligned = calls.align(operator, inputs, checked)
    if (len(aligned) > len(arguments) and not operator.variadic) or len(aligned) < operator.variadic:
        raise MXNetError(f"{operator.name} takes the inputs ({', '.join(arguments)}), but got {len(aligned)}")
    for argument, symbol in itertools.zip_longest(arguments, aligned):
        if symbol is not None and argument not in operator.shape_only:
            _in_place.note_read(symbol)
    entries = [
        spelling.implied_variable(operator, name, arguments[at], notes) if symbol is None else symbol._entry
        for at, symbol in enumerate(aligned)
    ]
    if hint is None and operator.same_shape_twin:
        notes[annotations.BROADCASTS] = "1"
    node = Node(operator, name, entries, checked, notes, origin)
    if tracing.current.trace:
        tracing.current.trace.nodes.append(node)
    return Symbol(node.outputs)


def _invoke(operator: Operator, inputs: list[Any], keywords: dict[str, Any]) -> Symbol | Outputs:
    if keywords.pop("out", None) is not None:
        raise tracing.untraceable("out=", "Use the operator's result")
    if ctx := keywords.pop("ctx", None):
        _resolve(ctx)
    if operator.takes_inplace:
        keywords.pop("inplace", None)  # a symbol has no memory to share
    name, hint = keywords.pop("name", None), keywords.pop("_hint", None)
    result = invoke(operator, inputs, keywords, name, hint)
    return Outputs(result) if len(result._heads) > 1 and tracing.current.trace else result


class _Frontend(calls.Frontend):
    def bind(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if tracing.means_arrays() and any(isinstance(value, NDArray) for value in (*arguments, *keywords.values())):
            raise tracing.captured_array()
        return super().bind(operator, arguments, keywords)

    def function(self, operator: Operator, name: str, module: str) -> Callable[..., Any]:
        """Nodes are named after the spelling that made them: `split0` or `slicechannel0`."""
        plain = super().function(operator, name, module)

        @functools.wraps(plain)
        def function(*arguments: Any, **keywords: Any) -> Any:
            return plain(*arguments, **keywords, _hint=name.lower())

        return function


frontend = Symbol._frontend = _Frontend(Symbol, _invoke)
