"""Replacing the foreign nodes of a graph, for as many sizes of its inputs as MXNet can say."""

import warnings
from collections.abc import Iterator, Mapping, Sequence

import hybrid_ir as ir
from hybrid._base.errors import MXNetError, printable
from hybrid._exec.versions import Axis, NamedSize, Recipe, axis_name
from hybrid._graph import annotations
from hybrid._graph.guesses import Use, guesses
from hybrid._graph.infer import FLOAT32, infer
from hybrid._graph.nodes import NodeEntry, SymbolNode, as_created, rebuild, variables
from hybrid._graph.origin import user_stacklevel
from hybrid._graph.respell.draft import Draft, is_foreign
from hybrid._graph.respell.rules import RULES
from hybrid._graph.respell.speller import NeedsFixedSizeError, Speller
from hybrid._ops import Operator
from hybrid._ops.values import DependsOnData
from hybrid_ir import TensorType, polynomials

Types = Mapping[SymbolNode, TensorType]
# The axes of each size, by the positions of their variables.
Named = dict[str, list[Axis]]

# An example of a size that depends on data.
_COUNTED = 7


def in_mxnets_operators(
    heads: Sequence[NodeEntry], types: Types, np_shape: bool = False
) -> tuple[Sequence[NodeEntry], Types]:
    """The graph as it is in inference, and `types` for its variables. Without those, an example is guessed."""
    nodes = as_created(heads)
    for node in nodes:
        if any(is_foreign(inner) for body in node.subgraphs for inner in as_created(body.heads)):
            raise MXNetError(f"cannot save {printable(node.name)}: its body holds an ONNX model{node.origin}")
    read = [*heads, *(entry for node in nodes if not is_foreign(node) for entry in node.inputs)]
    if not (wanted := list(dict.fromkeys(entry for entry in read if is_foreign(entry.node)))):
        return heads, types
    counting = {node: TensorType((_COUNTED,), FLOAT32) for node in as_created(wanted) if _counts_data(node)}
    sources, given = [*variables(wanted), *counting], {**types, **counting}
    named = _named_sizes(sources, given)
    # The steps for an axis that is empty are not those for any other length.
    fixed = [name for name, axes in named.items() if np_shape and any(_is_empty(given, sources, x) for x in axes)]
    try:
        draft, example = _first_draft(wanted, sources, _without(named, fixed), given)
    except DependsOnData as need:
        place = str(need).partition("\n  at node ")[2].partition("\n")[0]
        raise MXNetError(f"MXNet's graphs have no shapes that depend on data, as at node {place}") from None
    while True:
        try:
            if not (needed := draft.misleading_sizes()):
                speller = Speller(draft.sizes, RULES, np_shape=np_shape)
                return _rewritten(heads, wanted, draft, speller, _marked(sources, named, draft, fixed), types)
        except NeedsFixedSizeError as error:
            needed = _sizes_of(error.tensor, draft.sizes)[-1:]
        fixed += needed
        draft = _draft(wanted, example, _without(named, fixed))


def _counts_data(node: SymbolNode) -> bool:
    return node.op is not None and node.op.sizes_from_data and node.op.is_numpy and not is_foreign(node)


def _is_empty(types: Types, sources: Sequence[SymbolNode], place: Axis) -> bool:
    at, axis = place
    return sources[at] in types and types[sources[at]].shape[axis : axis + 1] == (0,)


def _without(named: Named, fixed: Sequence[str]) -> Named:
    return {name: axes for name, axes in named.items() if name not in fixed}


def _named_sizes(sources: Sequence[SymbolNode], types: Types) -> Named:
    """The open axes of the inputs. After a call all of them are, since its variables say nothing of themselves."""
    named: Named = {}
    for at, node in enumerate(sources):
        declared, names = annotations.declared_shape(node), annotations.named_axes(node)
        if node in types and not node.owner:
            declared = declared or (0,) * len(types[node].shape)
        for axis, extent in enumerate(() if node.owner else declared or ()):
            if not extent:
                named.setdefault(names.get(axis) or axis_name(node.name, (at, axis), named), []).append((at, axis))
    return named


def _first_draft(
    wanted: Sequence[NodeEntry], sources: Sequence[SymbolNode], named: Named, types: Types
) -> tuple[Draft, Types]:
    if all(node in types for node in sources):
        example = {node: types[node] for node in sources}
        return _draft(wanted, example, named), example
    refusals = []
    for values, shapes in _guessed_shapes(sources, named):
        try:
            solver = infer(wanted, {node: shape for node, shape in shapes.items() if node.op is None})
            solver.close()
            found = {node: types[node] if node.op else solver.type_of(NodeEntry(node)) for node in sources}
            if unknown := [node.name for node, kind in found.items() if kind is None]:
                raise MXNetError(f"the shape of {unknown[0]!r:.100} is unknown")
            example = {node: kind or TensorType((), FLOAT32) for node, kind in found.items()}
            return _draft(wanted, example, named), example
        except DependsOnData:
            raise
        except MXNetError as error:
            taken = ", ".join(f"{size}={value}" for size, value in values.items())
            reason = str(error).partition("\n")[0]
            refusals.append(f"{reason}, taking {taken}." if taken else f"{reason}.")
    if _has_onnx(wanted):
        raise MXNetError(f"cannot save an ONNX model: {refusals[0]} Call its block on an example, and export that")
    raise MXNetError(
        f"cannot save {printable(wanted[-1].node.name)}, which MXNet can say only for known ranks: {refusals[0]} "
        "Give the variables shapes, or use HybridBlock.export"
    )


def _has_onnx(wanted: Sequence[NodeEntry]) -> bool:
    return any(type(node.op) is not Operator for node, _ in wanted)


def _guessed_shapes(
    sources: Sequence[SymbolNode], named: Named
) -> Iterator[tuple[dict[str, int], dict[SymbolNode, ir.Shape]]]:
    declared = [annotations.declared_shape(node) or () for node in sources]
    sizes = {place: name for name, places in named.items() for place in places if not sources[place[0]].op}
    for values in guesses([Use(sizes[at, axis], len(declared[at]), axis) for at, axis in sorted(sizes)], {}):
        shapes = (
            tuple(x or values.get(sizes.get((at, axis), ""), 0) for axis, x in enumerate(shape))
            for at, shape in enumerate(declared)
        )
        yield values, dict(zip(sources, shapes, strict=True))


def _draft(wanted: Sequence[NodeEntry], example: Types, named: Named) -> Draft:
    shapes = tuple(kind.shape for kind in example.values())
    sizes = tuple(NamedSize(name, 1, tuple(axes)) for name, axes in named.items())
    return Draft(wanted, {node: kind.dtype for node, kind in example.items()}, Recipe(shapes, sizes))


def _sizes_of(tensor: ir.Tensor, sizes: ir.Sizes) -> list[str]:
    """Those that its step speaks of, or else any that it might."""
    found: set[str] = set()

    def note(extent: ir.Extent) -> int:
        found.update(polynomials.sizes_in(extent.polynomial))
        return extent

    ir.replace_extents(tuple(x.shape for x in (tensor, *tensor.node.operands)), note)
    if not (names := [name for name in sizes.names if name in found] or list(sizes.names)):
        raise MXNetError(f"MXNet has no operators for what node {printable(tensor.node.label)} does")
    return names


def _marked(
    sources: Sequence[SymbolNode], named: Named, draft: Draft, fixed: Sequence[str]
) -> dict[SymbolNode, tuple[dict[str, str], str]]:
    """For each input, the annotations that hold it to the sizes that the graph is right for, and what to warn of."""
    pinned = draft.pinned()
    held = {place for name in (*fixed, *pinned) for place in named[name]}
    lost = {at for name in (*fixed, *filter(draft.takes_another, pinned)) for at, _ in named[name]}
    ties: dict[str, list[Axis]] = {}
    for name in draft.sizes.names:
        ties.setdefault(repr(draft.sizes[name]), []).extend(() if name in pinned else named[name])
    groups = {place: number for number, tie in enumerate(ties.values(), 1) if len(tie) > 1 for place in tie}
    is_open = {place for places in named.values() for place in places} - held
    marks = {}
    for at, (node, shape) in enumerate(zip(sources, draft.recipe.shapes, strict=True)):
        axes = range(len(shape))
        free = [axis for axis in axes if (at, axis) in is_open]
        if node.op and (at, 0) in held:
            raise MXNetError(f"MXNet cannot say what follows node {printable(node.name)} for every size of its result")
        if node.op:
            continue
        notes = annotations.for_fixed_axes(shape, free) if any((at, axis) in held for axis in axes) else {}
        if any(matched := tuple(groups.get((at, axis), 0) for axis in axes)):
            notes.setdefault(annotations.MATCHED_AXES, node.annotations.get(annotations.MATCHED_AXES, str(matched)))
        if not node.owner:
            notes["__dtype__"] = annotations.dtype_code(draft.given[NodeEntry(node)].dtype)
        marks[node] = notes, f"{node.name} of shape {annotations.spell_shape(shape, free)}" if at in lost else ""
    return marks


def _rewritten(
    heads: Sequence[NodeEntry],
    wanted: Sequence[NodeEntry],
    draft: Draft,
    speller: Speller,
    marks: Mapping[SymbolNode, tuple[dict[str, str], str]],
    types: Types,
) -> tuple[Sequence[NodeEntry], Types]:
    tensors = dict(zip(wanted, draft.graph.outputs, strict=True))
    new_types = dict(types)

    def replace(node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
        if is_foreign(node):
            return [speller.result_of(tensors[x], node) if x in tensors else x for x in node.outputs]
        copy = node.copy(inputs)
        copy.owner = node.owner
        copy.annotations |= marks[node][0] if node in marks else {}
        if node in types:
            new_types[copy] = new_types.pop(node)
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            if old in draft.given:
                speller.give(draft.given[old], new)
        return copy.outputs

    new_heads = rebuild(heads, replace)
    if limits := " and ".join(limit for _, limit in marks.values() if limit):
        ours = "ONNX's" if _has_onnx(wanted) else "this one"
        message = f"the exported graph is only for {limits}, because MXNet cannot say what {ours} does with other sizes"
        warnings.warn(printable(message), stacklevel=user_stacklevel())
    return new_heads, new_types
