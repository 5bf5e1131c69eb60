"""Writing `-symbol.json`, with MXNet's own operators in place of our extensions."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from hybrid._base.errors import MXNetError
from hybrid._graph.annotations import BROADCASTS
from hybrid._graph.indexing import spell_index
from hybrid._graph.infer import Solver, open_shape
from hybrid._graph.nodes import Entry, Node, depth_first, rebuild
from hybrid._graph.spelling import SAME_SHAPE
from hybrid._ops import OPERATORS, attributes
from hybrid_ir import TensorType

VERSION = 10901
# Outputs that MXNet counts although users never see them.
_ALL_OUTPUTS = {
    **dict.fromkeys(("BatchNorm", "_contrib_BatchNormWithReLU", "LayerNorm", "GroupNorm", "InstanceNorm"), 3),
    **dict.fromkeys(("Dropout", "LRN"), 2),
}


def write(heads: Sequence[Entry], types: Mapping[Node, TensorType], remove_amp_cast: bool = True) -> str:
    """The text of a graph. `types` are those that its variables had in a call, as far as they are known."""
    graph = _graph(heads, types, remove_amp_cast)
    nodes = ",\n".join(f"    {json.dumps(node, ensure_ascii=False)}" for node in graph.pop("nodes"))
    rest = "".join(f',\n  "{key}": {json.dumps(value)}' for key, value in graph.items())
    # MXNet reads UTF-8 but no \u escapes, so only what UTF-8 cannot hold is escaped.
    return f'{{\n  "nodes": [\n{nodes}\n  ]{rest}\n}}\n'.encode(errors="backslashreplace").decode()


def attribute_texts(node: Node) -> dict[str, str]:
    defaults = node.op.defaults if node.op else {}
    texts = {
        key: attributes.to_text(value)
        for key, value in node.attrs.items()
        if key != "subgraphs" and not (value is None and defaults.get(key) is None)
    }
    return texts | node.annotations


def _graph(heads: Sequence[Entry], types: Mapping[Node, TensorType], remove_amp_cast: bool) -> dict[str, Any]:
    heads = _portable(heads, types, remove_amp_cast)
    places = {node: place for place, node in enumerate(depth_first(heads))}

    def numbered(entries: Sequence[Entry]) -> list[list[int]]:
        return [[places[node], position, 0] for node, position in entries]

    records, rows = [], [0]
    for node in places:
        kind, texts = node.op.name if node.op else "null", attribute_texts(node)
        if kind in ("Concat", "add_n", "stack", "khatri_rao", "_rnn_param_concat", "UpSampling", "Crop"):
            texts.setdefault("num_args", str(len(node.inputs)))
        record: dict[str, Any] = {"op": kind, "name": node.name}
        if texts:
            record["attrs"] = dict(sorted(texts.items()))
        record["inputs"] = numbered(node.inputs)
        if node.subgraphs:
            record["subgraphs"] = [_graph(body.heads, body.types, remove_amp_cast) for body in node.subgraphs]
        records.append(record)
        rows.append(rows[-1] + _ALL_OUTPUTS.get(kind, node.width))
    return {
        "nodes": records,
        "arg_nodes": [place for node, place in places.items() if node.op is None],
        "node_row_ptr": rows,
        "heads": numbered(heads),
        "attrs": {"mxnet_version": ["int", VERSION]},
    }


def _portable(heads: Sequence[Entry], types: Mapping[Node, TensorType], remove_amp_cast: bool) -> list[Entry]:
    nodes = depth_first(heads)
    extended = any(node.op and (node.op.name == "_index" or BROADCASTS in node.annotations) for node in nodes)
    solvers = _solvers(heads, types) if extended else []
    infers_backwards = any(map(open_shape, nodes))

    def may_broadcast(node: Node) -> bool:
        """MXNet fuses and infers shapes through the same-shape operators only, so they are kept where they serve."""
        pairs = [[solver.type_of(entry) for entry in node.inputs] for solver in solvers]
        shapes = [(left.shape, right.shape) for left, right in pairs if left and right]
        # Where both extents are 1, another input could stretch just one of them.
        return any(left != right for left, right in shapes) or bool(
            types and shapes and 1 in shapes[-1][0] and not infers_backwards
        )

    def replace(node: Node, inputs: list[Entry]) -> Sequence[Entry]:
        if node.op is None:
            return node.outputs
        if remove_amp_cast and node.op.name in ("amp_cast", "amp_multicast"):
            return inputs
        if node.op.name == "_index":
            shapes = [solvers[0].shapes.get(entry) if solvers else None for entry in (node.inputs[0], Entry(node))]
            return [spell_index(node, inputs, *(len(shape) if shape else None for shape in shapes))]
        copy = node.copy(inputs)
        if BROADCASTS in node.annotations and node.op.name in SAME_SHAPE and not may_broadcast(node):
            copy.op = OPERATORS[SAME_SHAPE[node.op.name]]
        return copy.outputs

    return rebuild(heads, replace)


def _solvers(heads: Sequence[Entry], types: Mapping[Node, TensorType]) -> list[Solver]:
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
