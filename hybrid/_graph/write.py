"""Writing `-symbol.json`, with MXNet's own operators in place of our extensions."""

import contextlib
import json
from collections.abc import Container, Mapping, Sequence
from typing import Any

from hybrid._base import modes
from hybrid._base.errors import MXNetError
from hybrid._graph import numpy_shapes, stand_ins
from hybrid._graph.annotations import BROADCASTS, EXACT_SHAPE, NP_SHAPE, STATE_SHAPE, dtype_code
from hybrid._graph.infer import Solver, open_shape
from hybrid._graph.nodes import NodeEntry, SymbolNode, depth_first, rebuild, state_variables
from hybrid._graph.numpy_nodes import for_numpy_mode, needs_numpy_mode
from hybrid._graph.respell.graph import in_mxnets_operators
from hybrid._graph.rewriting import known_types, rewritten
from hybrid._ops import OPERATORS, attributes
from hybrid_ir import TensorType

VERSION = 10901


def write(heads: Sequence[NodeEntry], types: Mapping[SymbolNode, TensorType], remove_amp_cast: bool = True) -> str:
    """The text of a graph. `types` are those that its variables had in a call, as far as they are known."""
    np_shape = modes.current.np_shape or needs_numpy_mode(heads, types)
    heads, types = for_numpy_mode(heads, types) if np_shape else in_mxnets_operators(heads, types)
    graph = _graph(heads, types, remove_amp_cast, np_shape)
    nodes = ",\n".join(f"    {json.dumps(node, ensure_ascii=False)}" for node in graph.pop("nodes"))
    rest = "".join(f',\n  "{key}": {json.dumps(value)}' for key, value in graph.items())
    # MXNet reads UTF-8 but no \u escapes, so only what UTF-8 cannot hold is escaped.
    return f'{{\n  "nodes": [\n{nodes}\n  ]{rest}\n}}\n'.encode(errors="backslashreplace").decode()


def attribute_texts(node: SymbolNode) -> dict[str, str]:
    defaults = node.op.defaults if node.op else {}
    texts = {
        key: attributes.to_text(value)
        for key, value in node.attrs.items()
        if key != "subgraphs" and not (value is None and key in defaults and defaults[key] is None)
    }
    if node.spellings:
        texts = {key: node.spellings.get((key, text), text) for key, text in texts.items()}
    return texts | node.annotations


def _graph(
    heads: Sequence[NodeEntry], types: Mapping[SymbolNode, TensorType], remove_amp_cast: bool, np_shape: bool
) -> dict[str, Any]:
    heads = _portable(heads, types, remove_amp_cast)
    places = {node: place for place, node in enumerate(depth_first(heads))}

    def numbered(entries: Sequence[NodeEntry]) -> list[list[int]]:
        return [[places[node], position, 0] for node, position in entries]

    records, rows = [], [0]
    for node in places:
        kind, texts = node.op.name if node.op else "null", attribute_texts(node)
        if node.op and node.op.writes_num_args:
            texts.setdefault("num_args", str(len(node.inputs)))
        if np_shape:
            texts = numpy_shapes.for_file(node, _type_notes(types.get(node)) | texts)
        record: dict[str, Any] = {"op": kind, "name": node.name}
        if texts:
            record["attrs"] = dict(sorted(texts.items()))
        record["inputs"] = numbered(node.inputs)
        if node.subgraphs:
            record["subgraphs"] = [_graph(body.heads, body.types, remove_amp_cast, np_shape) for body in node.subgraphs]
        records.append(record)
        rows.append(rows[-1] + ((node.op and node.op.outputs_in_file) or node.width))
    return {
        "nodes": records,
        "arg_nodes": [place for node, place in places.items() if node.op is None],
        "node_row_ptr": rows,
        "heads": numbered(heads),
        "attrs": {"mxnet_version": ["int", VERSION], **({NP_SHAPE: ["int", 1]} if np_shape else {})},
    }


def _type_notes(kind: TensorType | None) -> dict[str, str]:
    """The casts and the ranks in a graph hold for these types of its variables."""
    return {"__dtype__": dtype_code(kind.dtype)} | ({} if kind.shape else {EXACT_SHAPE: "1"}) if kind else {}


def _portable(
    heads: Sequence[NodeEntry], types: Mapping[SymbolNode, TensorType], remove_amp_cast: bool
) -> list[NodeEntry]:
    nodes = depth_first(heads)
    extended = any(node.op and (_has_classic_rule(node) or BROADCASTS in node.annotations) for node in nodes)
    solvers = _solvers(heads, types) if extended else []
    infers_backwards = any(map(open_shape, nodes))
    all_state = set(state_variables(nodes))
    updates: dict[NodeEntry, NodeEntry] = {}  # the new value of each input that has been written so far

    def may_broadcast(node: SymbolNode) -> bool:
        """MXNet fuses and infers shapes through the same-shape operators only, so they are kept where they serve."""
        pairs = [[solver.type_of(entry) for entry in node.inputs] for solver in solvers]
        shapes = [(left.shape, right.shape) for left, right in pairs if left and right]
        # Where both extents are 1, another input could stretch just one of them.
        return any(left != right for left, right in shapes) or bool(
            types and shapes and 1 in shapes[-1][0] and not infers_backwards
        )

    def replace(node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
        if all_state and node in types and not node.owner:
            return _described(node, types[node], node in all_state).outputs
        if node.op is None:
            return node.outputs
        state = [inputs[at] for at in node.state_positions]
        _check_state(node, state, updates)
        inputs = [updates.get(entry, entry) for entry in inputs]
        if remove_amp_cast and node.op.is_amp_cast and len(inputs) == node.width:
            return inputs
        if _has_classic_rule(node):
            result, *new_state = rewritten(node, inputs, known_types(node, solvers[0] if solvers else Solver()))
            updates.update(zip(state, new_state, strict=True))
            return [result]
        copy = node.copy(inputs)
        if BROADCASTS in node.annotations and node.op.same_shape_twin and not may_broadcast(node):
            copy.op = OPERATORS[node.op.same_shape_twin]
        return copy.outputs

    outputs = [updates.get(head, head) for head in rebuild(heads, replace)]
    return [*outputs, *(stand_ins.update_output(state.node, value) for state, value in updates.items())]


def _has_classic_rule(node: SymbolNode) -> bool:
    return bool(node.op and node.op.written_as and not node.op.is_numpy)


def _described(variable: SymbolNode, kind: TensorType, is_state: bool) -> SymbolNode:
    """An input of a graph with state. Each gives its dtype, or inference would spread that of a cache's length."""
    copy = variable.copy(())
    copy.annotations |= {"__dtype__": dtype_code(kind.dtype)} | ({STATE_SHAPE: str(kind.shape)} if is_state else {})
    return copy


def _check_state(node: SymbolNode, state: Sequence[NodeEntry], written: Container[NodeEntry]) -> None:
    """A file gives each new value once, as an output."""
    for entry in state:
        if node.subgraphs:
            fault = "is updated inside a loop or a branch"
        elif entry.node.op or entry.node.owner:
            fault = "is updated in place, but is no input"
        elif entry in written or state.count(entry) > 1:
            fault = "is updated twice"
        else:
            continue
        raise MXNetError(f"cannot save {node.name}: {entry.node.name} {fault}, which a file cannot say{node.origin}")


def _solvers(heads: Sequence[NodeEntry], types: Mapping[SymbolNode, TensorType]) -> list[Solver]:
    """The graph solved for `types` and, if a batch of one would hide broadcasting, for a larger batch."""
    larger = {
        node: TensorType((2, *shape[1:]) if shape[:1] == (1,) and not node.owner else shape, dtype)
        for node, (shape, dtype) in types.items()
    }
    solvers = []
    for given in [types] if larger == types else [types, larger]:
        # A graph whose shapes clash can be saved all the same.
        with contextlib.suppress(MXNetError):
            solver = Solver()
            solver.give(given)
            solver.solve(heads)
            solvers.append(solver)
    return solvers
