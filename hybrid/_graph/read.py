"""Reading `-symbol.json`, in every layout from MXNet 0.8 on."""

import itertools
import os
from collections.abc import Sequence
from typing import Any, TypeVar

from hybrid._base.errors import MXNetError, printable
from hybrid._formats.files import PathLike, parse_json
from hybrid._graph import annotations, numpy_shapes, stand_ins
from hybrid._graph.nodes import NodeEntry, SymbolNode
from hybrid._graph.spelling import implied_variable, spellings
from hybrid._graph.subgraph import Subgraph
from hybrid._ops import OPERATORS, Operator

MAX_BYTES = 64 << 20
MAX_OUTPUTS = 1_000_000  # of all nodes together
MAX_NESTING = 16

_NODE_KEYS = {"op", "name", "inputs", "attrs", "attr", "param", "subgraphs", "control_deps", "backward_source_id"}
_KINDS = {dict: "an object", list: "a list", str: "a string"}
# How the operators start that MXNet's own passes for int8 and for MKL-DNN leave in a graph.
_FROM_MXNETS_PASSES = ("_contrib_quantize", "_contrib_dequantize", "_contrib_requantize", "_sg_mkldnn_")
# The functions of `mx.np` that MXNet writes as custom operators.
_MXNETS_CUSTOM = {"resize_fallback": "_np_resize", "unravel_index_fallback": "_unravel_index"}
Kind = TypeVar("Kind", dict[str, Any], list[Any], str)


def read_file(path: PathLike) -> list[NodeEntry]:
    with open(path, "rb") as file:
        # A megabyte at a time, as one read would allocate all that it asks for.
        chunks = itertools.islice(iter(lambda: file.read(1 << 20), b""), (MAX_BYTES >> 20) + 1)
        return read(b"".join(chunks), printable(os.fsdecode(path)))


def read(content: str | bytes, source: str) -> list[NodeEntry]:
    """The outputs of the graph in `content`. Errors start with `source`."""
    if len(content) > MAX_BYTES:
        raise MXNetError(f"{source} is larger than {MAX_BYTES >> 20} MB, the limit for a graph")
    data = content.encode(errors="replace") if isinstance(content, str) else content
    try:
        graph = parse_json(data)
    except ValueError as error:
        raise MXNetError(f"{source} is {error}") from None
    try:
        return _Reader(_version(graph), _is_for_numpy_mode(graph)).graph(graph, 0)
    except MXNetError as error:
        raise MXNetError(f"{source}: {printable(str(error))}") from None


def _expect(value: Any, kind: type[Kind], what: str) -> Kind:
    if not isinstance(value, kind):
        raise MXNetError(f"{what} is missing" if value is None else f"{what} must be {_KINDS[kind]}")
    return value


def _version(graph: Any) -> int:
    attrs = _expect(_expect(graph, dict, "the graph").get("attrs", {}), dict, "'attrs'")
    match attrs.get("mxnet_version", ["int", 800]):
        case ["int", int(version)]:
            return version
    raise MXNetError("'mxnet_version' must be like [\"int\", 10901]")


def _is_for_numpy_mode(graph: Any) -> bool:
    match graph.get("attrs", {}).get(annotations.NP_SHAPE, ["int", 0]):
        case ["int", int(flag)]:
            return bool(flag)
    raise MXNetError(f'{annotations.NP_SHAPE!r} must be like ["int", 1]')


def _fits_a_file(op: Operator) -> bool:
    """An attribute of any type has no text. A NumPy operator with a rule for files may still be one that MXNet has."""
    return Any not in op.kinds.values() if op.is_numpy else not op.written_as


def _says_default(op: Operator, key: str, text: Any) -> bool:
    """In NumPy-shape mode MXNet writes a tuple that was not given as None."""
    return text == "None" and op.defaults.get(key) == ()


def _entries(listed: Any, nodes: Sequence[SymbolNode], what: str) -> list[NodeEntry]:
    entries = []
    for entry in _expect(listed, list, what):
        if not (isinstance(entry, list) and len(entry) in (2, 3) and all(type(item) is int for item in entry)):
            raise MXNetError(f"{what} must hold entries like [node, output, version]")
        if not 0 <= entry[0] < len(nodes):
            raise MXNetError(f"{what} refers to node {entry[0]}, which does not come before it")
        if not 0 <= entry[1] < nodes[entry[0]].width:
            raise MXNetError(f"{what} refers to output {entry[1]} of {nodes[entry[0]].name}, which has no such output")
        entries.append(NodeEntry(nodes[entry[0]], entry[1]))
    return entries


def _check_positions(listed: Any, count: int, what: str) -> None:
    if not all(type(at) is int and 0 <= at < count for at in _expect(listed, list, what)):
        raise MXNetError(f"{what} must hold positions of earlier nodes")


class _Reader:
    def __init__(self, version: int, np_shape: bool) -> None:
        self.version, self.np_shape = version, np_shape
        self.outputs = 0

    def graph(self, graph: Any, depth: int) -> list[NodeEntry]:
        if depth > MAX_NESTING:
            raise MXNetError(f"subgraphs are nested more than {MAX_NESTING} deep")
        nodes: list[SymbolNode] = []
        for position, record in enumerate(_expect(_expect(graph, dict, "a graph").get("nodes"), list, "'nodes'")):
            name = _expect(_expect(record, dict, f"node {position}").get("name"), str, f"the name of node {position}")
            try:
                node = self.node(record, nodes, depth)
                nodes.append(stand_ins.restored(node) if stand_ins.STANDS_FOR in node.annotations else node)
            except MXNetError as error:
                raise MXNetError(f"node {name:.200}: {error}") from None
            self.outputs += nodes[-1].width
            if self.outputs > MAX_OUTPUTS:
                raise MXNetError(f"the nodes have more than {MAX_OUTPUTS:,} outputs, the limit for a graph")
        _check_positions(graph.get("arg_nodes"), len(nodes), "'arg_nodes'")
        heads = stand_ins.with_state_in_place(_entries(graph.get("heads"), nodes, "'heads'"))
        if not heads and not depth:
            raise MXNetError("'heads' is empty, so the graph has no output")
        return heads

    def node(self, record: dict[str, Any], earlier: Sequence[SymbolNode], depth: int) -> SymbolNode:
        if unknown := record.keys() - _NODE_KEYS:
            raise MXNetError(f"unknown key {min(unknown)!r:.100}")
        kind, name = _expect(record.get("op"), str, "'op'"), record["name"]
        inputs = _entries(record.get("inputs"), earlier, "'inputs'")
        # Nodes run in the order of the file, which satisfies these.
        _check_positions(record.get("control_deps", []), len(earlier), "'control_deps'")
        given: dict[str, Any] = {}
        for key in ("param", "attr", "attrs"):
            for attribute, value in _expect(record.get(key, {}), dict, repr(key)).items():
                given[attribute] = _expect(value, str, f"the attribute {attribute!r:.100}")
        if kind == "null":
            if inputs:
                raise MXNetError("a variable cannot have inputs")
            node = SymbolNode(None, name, annotations=annotations.spelled(given))
            annotations.declared_shape(node), annotations.declared_dtype(node)
            if self.np_shape:
                numpy_shapes.variable_from_file(node)
            return node
        if kind == "Custom" and given.get("op_type") in _MXNETS_CUSTOM:
            kind = _MXNETS_CUSTOM[given.pop("op_type")]
        if kind not in OPERATORS and kind.startswith(_FROM_MXNETS_PASSES):
            raise MXNetError(
                f"unknown operator {kind!r:.100}, of a graph that MXNet quantized or fused; "
                'load the float32 model instead, and quantize it with hybrid.optimize(net, precision="int8")'
            )
        if kind not in OPERATORS or not _fits_a_file(OPERATORS[kind]):
            raise MXNetError(f"unknown operator {kind!r:.100}")
        op = OPERATORS[kind]
        if annotations.BROADCASTS in given and op.broadcasting_twin:
            op = OPERATORS[op.broadcasting_twin]
        if self.np_shape and op.numpy_twin:
            op = OPERATORS[op.numpy_twin]
        if "subgraphs" in given or ("subgraphs" in op.kinds) != bool(record.get("subgraphs")):
            raise MXNetError(f"{op.name} {'needs its' if 'subgraphs' in op.kinds else 'takes no'} subgraphs")
        if record.get("subgraphs"):
            bodies = _expect(record["subgraphs"], list, "'subgraphs'")
            given["subgraphs"] = tuple(Subgraph(self.graph(body, depth + 1)) for body in bodies)
        if self.np_shape:
            given = {key: text for key, text in given.items() if not _says_default(op, key, text)}
        if self.np_shape and (shape := numpy_shapes.source_shape(op, given)) is not None:
            given["shape"] = numpy_shapes.as_classic(shape)
            return numpy_shapes.source_from_file(self.operator(op, name, inputs, given), shape)
        return self.operator(op, name, inputs, given)

    def operator(self, op: Operator, name: str, inputs: list[NodeEntry], given: dict[str, Any]) -> SymbolNode:
        notes = annotations.spelled({key: given.pop(key) for key in list(given) if annotations.is_annotation(key)})
        # Old files say `weight_lr_mult` on the operator for `__lr_mult__` on its weight.
        moved = {
            (argument, f"__{bare}__"): given.pop(f"{argument}_{bare}")
            for argument in op.inputs
            for bare in annotations.BARE
            if f"{argument}_{bare}" in given
        }
        if op.upgrade:
            given = op.upgrade(given, self.version)
        if not inputs and "ctx" not in op.kinds:
            given.pop("ctx", None)  # where MXNet made the array
        if op.variadic and "num_args" not in op.kinds:
            given.pop("num_args", None)
        if op.overlooks_keywords:
            given = {key: value for key, value in given.items() if key in op.kinds}
        attrs = op.check(given)
        names = op.input_names(attrs)
        if self.version < 900:
            inputs += [implied_variable(op, name, argument, notes) for argument in names[len(inputs) :]]
        if len(inputs) < max(len(names), op.variadic) or (len(inputs) > len(names) and not op.variadic):
            raise MXNetError(f"{op.name} takes the inputs ({', '.join(names)}), but has {len(inputs)}")
        for argument, (source, _) in zip(names, inputs, strict=False):
            source.annotations.update({key: value for (target, key), value in moved.items() if target == argument})
            if self.version < 904 and source.op is None:
                for key, value in implied_variable(op, name, argument, {}).node.annotations.items():
                    source.annotations.setdefault(key, value)
        node = SymbolNode(op, name, inputs, attrs, notes)
        node.spellings = spellings(given, attrs)
        return node
