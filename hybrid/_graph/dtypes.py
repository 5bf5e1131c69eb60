"""The dtypes of a symbolic graph whose shapes are unknown, by tracing each operator on shapes that it accepts."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

import hybrid_ir as ir
from hybrid._base.errors import MXNetError
from hybrid._graph.nodes import Body, NodeEntry, SymbolNode, as_created
from hybrid._ops import OpContext
from hybrid._ops.creation import FLOAT32
from hybrid_ir import DType, Shape

# Stand-ins for an unknown dtype. A result that is the same for both does not depend on it.
_TRIALS = (FLOAT32, np.dtype("float64"))
_MAX_RANK = 6


def propagate(
    heads: Sequence[NodeEntry], given: Mapping[SymbolNode, DType], shapes: Mapping[NodeEntry, Shape]
) -> dict[NodeEntry, DType]:
    """The dtypes that follow from those `given`, forwards and backwards. `shapes` may be partial, or missing."""
    known = {NodeEntry(node): dtype for node, dtype in given.items()}
    # Trial inputs have no elements, so only a solver with real shapes finds the dtypes of an operator that reads them.
    nodes = [node for node in as_created(heads) if node.op and not node.op.reads_values]
    # How many of a node's entries were unknown after its last visit. It has nothing to add until that falls.
    left: dict[SymbolNode, int] = {}

    def unknowns(node: SymbolNode) -> int:
        return sum(entry not in known for entry in (*node.inputs, *node.outputs))

    count = -1
    while count != len(known):
        count = len(known)
        for node in (*nodes, *reversed(nodes)):
            if unknowns(node) not in (0, left.get(node)):
                if node.subgraphs:
                    _through_bodies(node, known)
                else:
                    _through_operator(node, known, shapes)
                left[node] = unknowns(node)
    return known


def input_dtype(node: SymbolNode, entry: NodeEntry, known: Mapping[NodeEntry, DType]) -> DType | None:
    """The dtype of an input that has none of its own: that of its neighbours, unless those are only indices."""
    assert node.op
    if node.op.weight_dtype:
        if entry in node.weights:
            return node.op.weight_dtype({**node.op.defaults, **node.attrs})
        return FLOAT32 if any(other in known for other in node.inputs) else None
    dtypes = [known[entry] for entry in node.inputs if entry in known]
    if node.op.is_numpy:
        dtypes = [dtype for dtype in dtypes if dtype.kind != "b"]  # a mask says nothing of what it masks
    floats = [dtype for dtype in dtypes if dtype.kind == "f"]
    if not dtypes:
        return None
    if node.op.float32_weights:
        return np.promote_types((floats or dtypes)[0], FLOAT32)
    if floats or node.inputs[0] in known:
        return (floats or dtypes)[0]
    return None if _traced(node, [known.get(entry, FLOAT32) for entry in node.inputs], {}) else dtypes[0]


def _through_operator(node: SymbolNode, known: dict[NodeEntry, DType], shapes: Mapping[NodeEntry, Shape]) -> None:
    assert node.op
    implied = {entry: input_dtype(node, entry, known) for entry in node.inputs if entry not in known}
    known.update({entry: dtype for entry, dtype in implied.items() if dtype is not None})
    unknown = [entry for entry in node.inputs if entry not in known]
    if unknown and node.op.result_dtypes:
        return  # the user's code is not asked about dtypes that nobody gave
    trials = [
        output_dtypes(node, [known.get(entry, trial) for entry in node.inputs], shapes)
        for trial in (_TRIALS if unknown else _TRIALS[:1])
    ]
    if not all(trials):
        return
    for output, *found in zip(node.outputs, *trials, strict=True):
        if len(set(found)) == 1:
            known.setdefault(output, found[0])
        elif tuple(found) == _TRIALS and output in known:
            known[unknown[0]] = known[output]
            _through_operator(node, known, shapes)
            return


def output_dtypes(node: SymbolNode, dtypes: Sequence[DType], shapes: Mapping[NodeEntry, Shape]) -> Sequence[DType]:
    """The dtypes of the outputs, or none if the operator refuses inputs of these `dtypes`."""
    assert node.op
    if node.op.result_dtypes:
        return node.op.result_dtypes(node.attrs, dtypes)
    if found := _traced(node, dtypes, shapes):
        return found
    if not dtypes or _traced(node, [FLOAT32] * len(dtypes), shapes):
        return []
    # It takes only very particular shapes, as a reshape does. All such operators keep the dtype of their data.
    return [dtypes[0]] * node.width


def _traced(node: SymbolNode, dtypes: Sequence[DType], shapes: Mapping[NodeEntry, Shape]) -> Sequence[DType]:
    """The dtypes of the outputs for the first trial shapes that fit, if any do."""
    assert node.op
    if node.op.result_dtypes or node.subgraphs:
        return []
    for trial in _trial_shapes(node, shapes):
        context = OpContext(False)
        context.values.assumed = 1  # for any size that depends on data
        try:
            if not trial and node.op.leaves_shape_open(node.attrs):
                results = node.op.apply_in_shape((1,), node.attrs, context)
            else:
                results = node.op.apply(list(map(ir.placeholder, trial, dtypes)), node.attrs, context)
        except (MXNetError, ir.ShapeError, IndexError):
            continue
        return [result.dtype for result in results]
    return []


def _trial_shapes(node: SymbolNode, shapes: Mapping[NodeEntry, Shape]) -> Iterator[list[Shape]]:
    """Shapes for the inputs: first what is known of them, then cubes whose sides come from the attributes."""
    assert node.op
    if all(entry in shapes for entry in node.inputs):
        yield [tuple(extent or 1 for extent in shapes[entry]) for entry in node.inputs]
    if not node.inputs:
        return
    attrs = {**node.op.defaults, **node.attrs}
    counts = (len(value) if isinstance(value, tuple) else value for value in node.attrs.values())
    sides = sorted({1, 2, *(count for count in counts if isinstance(count, int) and count > 0)})
    cubes = ((side,) * rank for side, rank in itertools.product(sides, range(1, _MAX_RANK + 1)))
    partial = [tuple(extent or 1 for extent in shapes[node.inputs[0]])] if node.inputs[0] in shapes else []
    names = dict(enumerate(node.op.input_names(node.attrs)))
    for first in itertools.chain(partial, cubes):
        inputs = [first, *[None] * (len(node.inputs) - 1)]
        try:
            ruled = node.op.input_shapes(attrs, inputs, [None] * node.width) if node.op.input_shapes else {}
        except (ir.ShapeError, IndexError, ZeroDivisionError):
            continue
        others = [ruled.get(at) or ruled.get(names.get(at)) for at in range(1, len(inputs))]
        # An input that no rule covers is like the first, or has one element for each of its rows.
        for usual in [first] if all(others) else [first, first[:-1] or (1,)]:
            yield [first, *(tuple(extent or 1 for extent in shape or usual) for shape in others)]


def _through_bodies(node: SymbolNode, known: dict[NodeEntry, DType]) -> None:
    for body, sources in _bodies(node):
        pairs = [(NodeEntry(variable), source) for variable, source in zip(body.variables, sources, strict=False)]
        # Only the condition, which comes first, does not give the node's results.
        if body is not node.subgraphs[0] or len(node.subgraphs) == 1:
            pairs += zip(body.heads, node.outputs, strict=False)
        given = {inner.node: known[outer] for inner, outer in pairs if outer in known and inner.node.op is None}
        found = propagate(body.heads, given, {})
        for inner, outer in pairs:
            if inner in found:
                known.setdefault(outer, found[inner])


def _bodies(node: SymbolNode) -> Iterator[tuple[Body, list[NodeEntry]]]:
    """Each body of a loop or a branch, with the input that feeds each of its variables."""
    assert node.op and node.op.body_inputs
    for body, positions in zip(node.subgraphs, node.op.body_inputs(node.attrs), strict=False):
        if all(at < len(node.inputs) for at in positions):
            yield body, [node.inputs[at] for at in positions]
