"""Calling an operator on symbols."""

import itertools
from collections.abc import Sequence

import hybrid_ir as ir
from hybrid._array import calls
from hybrid._base import attribute, names
from hybrid._base.errors import MXNetError
from hybrid._graph import annotations, formulas, spelling, write
from hybrid._graph.nodes import SymbolNode
from hybrid._graph.origin import locate
from hybrid._graph.symbol_base import SymbolBase
from hybrid._jit import in_place, numbers, tracing
from hybrid._ops import Attrs, Operator


def new_node(
    operator: Operator,
    inputs: Sequence[SymbolBase | None],
    attrs: Attrs,
    name: str | None = None,
    hint: str | None = None,
) -> SymbolNode:
    """`hint` is the stem of its automatic name. An input left out becomes a variable, as in MXNet."""
    given = dict(attrs)
    notes = attribute._current().get(given.pop("attr", None))
    notes |= {key: given.pop(key) for key in list(given) if annotations.is_annotation(key)}
    notes = {key if annotations.is_annotation(key) else f"__{key}__": value for key, value in notes.items()}
    notes = annotations.spelled({key: value for key, value in notes.items() if value is not None})
    origin = tracing.origin()
    try:
        checked, varying = _checked(operator, given)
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
            in_place.note_read(symbol)
    entries = [
        spelling.implied_variable(operator, name, arguments[at], notes) if symbol is None else symbol._entry
        for at, symbol in enumerate(aligned)
    ]
    if hint is None and operator.same_shape_twin:
        notes[annotations.BROADCASTS] = "1"
    node = SymbolNode(operator, name, entries, checked, notes, origin)
    node.formulas = varying
    for at in operator.state_positions(checked):
        if at < len(aligned) and (state := aligned[at]) is not None:
            in_place.note_update(state)
    if tracing.current.trace:
        tracing.current.trace.nodes.append(node)
    else:
        _annotate(node, given, aligned)
    return node


def _annotate(node: SymbolNode, given: Attrs, inputs: Sequence[SymbolBase | None]) -> None:
    """What `attr_dict` shows in MXNet. Initializers go by it, for a variable that the caller made too."""
    assert node.op
    node.spellings = spelling.spellings(given, node.attrs)
    for argument, symbol, (source, _) in zip(node.op.input_names(node.attrs), inputs, node.inputs, strict=False):
        if symbol is None:
            texts = write.attribute_texts(node)
            source.annotations |= {key: texts[key] for key in node.attrs if key in texts}
        elif source.op is None and argument in node.op.initializers:
            source.annotations.setdefault("__init__", node.op.initializers[argument])


def _checked(operator: Operator, given: Attrs) -> tuple[Attrs, Attrs | None]:
    """The attributes in this call and, if any follows from a size that varies, their formulas."""
    given = {name: numbers.unwrapped(value, formulas.takes_real(operator, name)) for name, value in given.items()}
    if not (tracing.current.trace and tracing.current.trace.sizes):
        return operator.check(given), None
    reals = {name: value for name, value in given.items() if isinstance(value, formulas.Real)}
    checked = operator.check({**given, **formulas.at_present(reals)}) | reals
    if ir.sizes_of(*checked.values()) is None:
        return checked, None
    int(operator.output_count(checked))  # which pins any size that the number of outputs follows from
    return operator.check(formulas.at_present(checked)), checked
