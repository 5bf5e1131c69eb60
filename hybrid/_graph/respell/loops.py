"""Branches, and loops whose length follows from shapes."""

from collections.abc import Sequence

import hybrid_ir as ir
from hybrid._graph.nodes import NodeEntry, SymbolNode, variables
from hybrid._graph.respell.speller import LackingError, Speller, Spelling, held_dtype
from hybrid._graph.subgraph import Subgraph
from hybrid_ir import Tensor


def branch(w: Speller, tensor: Tensor) -> Tensor | None:
    """It is always computed, which is safe since MXNet clips indices, and its results are kept if it is taken."""
    node = tensor.node
    if not (isinstance(loop := node.primitive, ir.Scan) and loop.is_branch):
        return None
    if node not in w.branches:
        carries, sequences, shared = loop.split(node.operands)
        results = loop.body.inline([*carries, *(x.reshape(x.shape[1:]) for x in sequences), *shared])
        is_taken = carries[0] > 0
        w.branches[node] = [
            *(ir.where(is_taken, new, old) for new, old in zip(results, carries, strict=False)),
            *(ir.where(is_taken, new, ir.zeros_like(new))[None] for new in results[loop.carries :]),
        ]
    return w.branches[node][_position(tensor)]


def _position(tensor: Tensor) -> int:
    return next(at for at, result in enumerate(tensor.node.results) if result is tensor)


def scan(w: Speller, tensor: Tensor) -> Spelling | None:
    node = tensor.node
    if not isinstance(loop := node.primitive, ir.Scan):
        return None
    if loop.bounded:
        raise LackingError("a loop whose end depends on data")
    carries, sequences, shared = loop.split(node.operands)
    # A step's item needs an axis too.
    sequences = [x if x.ndim > 1 else x.reshape((*x.shape, 1)) for x in sequences]
    position = _position(tensor)

    def write(*entries: NodeEntry) -> NodeEntry:
        if node not in w.loops:
            w.loops[node] = _foreach(w, loop, entries)
        # MXNet gives the stacks first.
        if position < loop.carries:
            return NodeEntry(w.loops[node], loop.outputs + position)
        stack = NodeEntry(w.loops[node], position - loop.carries)
        stack = w.make("reverse", stack, axis=0) if loop.reverse else stack
        return stack if tensor.ndim > 1 else w.make("Reshape", stack, shape=(-1,))

    return Spelling([*carries, *sequences, *shared], write)


def _foreach(w: Speller, loop: ir.Scan, entries: Sequence[NodeEntry]) -> SymbolNode:
    graph = ir.simplify(ir.Graph(loop.body.inputs, loop.body.outputs[: loop.carries + loop.outputs]))
    inner, formals = w.for_body(), [w.variable() for _ in entries]
    for placeholder, formal in zip(graph.inputs, formals, strict=True):
        inner.give(placeholder, formal)
    heads = [inner.entry_of(output, w.label) for output in graph.outputs]
    states, items, shared = loop.split(formals)
    fed = dict(zip(formals, entries, strict=True)) | {NodeEntry(x): source for x, source in inner.borrowed.items()}

    # MXNet's body must read every state, and at least one sequence.
    used = set(map(NodeEntry, variables(heads)))
    for at, state in enumerate(states):
        if state not in used:
            heads[at] = inner.make("elemwise_add", heads[at], inner.make("zeros_like", state))
    if not (items := [item for item in items if item in used]):
        items = [w.variable()]
        fed[items[0]] = w.full((loop.length, 1), 0, held_dtype(graph.outputs[0].dtype))
        heads[0] = inner.make("broadcast_add", heads[0], items[0])
    elif loop.reverse:
        fed |= {item: w.make("reverse", fed[item], axis=0) for item in items}
    rest = [x for x in (*shared, *map(NodeEntry, inner.borrowed)) if x in used]

    body = Subgraph(inner.make("identity", head) for head in (*heads[loop.carries :], *heads[: loop.carries]))
    groups = {"in_data_locs": items, "in_state_locs": states, "remain_locs": rest}
    places = {key: [body.variables.index(x.node) for x in group] for key, group in groups.items()}
    inputs = (fed[x] for x in (*items, *states, *rest))
    counts = {"num_outputs": len(heads), "num_out_data": loop.outputs}
    node = w.make("_foreach", *inputs, **places, **counts, subgraphs=(body,)).node
    node.attrs = {**node.attrs, "num_args": len(node.inputs) + 1}  # MXNet counts the body
    return node
