"""From ONNX's graphs to symbolic nodes. Functions are expanded on the way."""

from __future__ import annotations

import contextlib
import functools
from collections import ChainMap
from collections.abc import Collection, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid._base.errors import MXNetError
from hybrid._graph.nodes import NodeEntry, SymbolNode, rebuild, rebuild_part
from hybrid._graph.subgraph import Subgraph
from hybrid._onnx import narrow, sequences, versions
from hybrid._onnx.catalogue import OnnxOperator, Wiring, find_operator
from hybrid._onnx.operators import OWN, BoundBody, Closure
from hybrid._onnx.package import require_onnx
from hybrid._onnx.tensors import CODES, TensorReader, UnsupportedError, dtype_of
from hybrid._ops import OpContext
from hybrid_ir import Array, Tensor

Scope = MutableMapping[str, NodeEntry]
Entries = Sequence[NodeEntry | None]


class Stored(NamedTuple):
    """The array for which a variable stands, until it is made a parameter or a constant."""

    array: Array
    is_initializer: bool


class Place(NamedTuple):
    """What the nodes of one graph or function have in common."""

    opsets: Mapping[str, int]
    # In a function: the start of its nodes' names, and the values of its attributes.
    prefix: str = ""
    arguments: Mapping[str, Any] = {}


def opsets_of(owner: Any) -> dict[str, int]:
    return {versions.plain_domain(entry.domain): entry.version for entry in owner.opset_import}


def own_node(kind: str, name: str, inputs: Sequence[NodeEntry] = (), /, **attrs: Any) -> NodeEntry:
    return NodeEntry(SymbolNode(find_operator(OWN, kind), name, inputs, {**attrs, "wiring": Wiring(0, 1)}))


def constant_node(name: str, array: Array) -> NodeEntry:
    return own_node("Constant", name, value=array)


@dataclass
class Reader:
    """What it cannot run it notes in `missing` and reads past, so that one error can name it all."""

    tensors: TensorReader
    functions: Mapping[tuple[str, str, str], Any] = field(default_factory=dict)
    stored: dict[SymbolNode, Stored] = field(default_factory=dict)
    missing: dict[str, None] = field(default_factory=dict)
    _narrow: narrow.NarrowValues = field(default_factory=narrow.NarrowValues)
    _names: dict[str, int] = field(default_factory=dict)

    def unique(self, name: str) -> str:
        while (uses := self._names.get(name)) is not None:
            self._names[name] += 1
            name = f"{name}_{uses}"
        self._names[name] = 1
        return name

    def graph(self, graph: Any, scope: Scope, place: Place) -> list[NodeEntry]:
        """Its outputs. `scope` has its inputs already."""
        for tensor in graph.initializer:
            scope[tensor.name] = self._initializer(tensor.name, self.tensors.dense, tensor)
        for tensor in graph.sparse_initializer:
            scope[tensor.values.name] = self._initializer(tensor.values.name, self.tensors.sparse, tensor)
        self._nodes(graph.node, scope, place)
        return [self._output(_look_up(scope, output.name)) for output in graph.output]

    def call(self, function: Any, name: str, inputs: Entries, given: Mapping[str, Any], place: Place) -> Entries:
        defaults = {attribute.name: self._attribute(attribute, {}, place) for attribute in function.attribute_proto}
        inside = Place({**place.opsets, **opsets_of(function)}, f"{name}/", {**defaults, **given})
        if len(inputs) > len(function.input):
            raise MXNetError(f"{function.name} takes {len(function.input)} inputs, not {len(inputs)}")
        scope = {formal: entry for formal, entry in zip(function.input, inputs, strict=False) if entry}
        self._nodes(function.node, scope, inside, absent=set(function.input) - scope.keys())
        return [scope.get(output) for output in function.output]

    def _output(self, entry: NodeEntry) -> NodeEntry:
        if entry in self._narrow:
            return self._lacking(f"{self._narrow.described(entry)} as a graph's output")
        return self._lacking("a sequence as a graph's output") if sequences.is_sequence(entry) else entry

    def _initializer(self, name: str, read: Any, tensor: Any) -> NodeEntry:
        try:
            return self._store(name, Stored(read(tensor), is_initializer=True))
        except UnsupportedError as error:
            return self._lacking(str(error))

    def _store(self, name: str, stored: Stored) -> NodeEntry:
        variable = SymbolNode(None, self.unique(name))
        self.stored[variable] = stored._replace(array=self._narrow.held(NodeEntry(variable), stored.array))
        return NodeEntry(variable)

    def _lacking(self, what: str) -> NodeEntry:
        self.missing[what] = None
        return NodeEntry(SymbolNode(None, what))

    def _nodes(self, nodes: Sequence[Any], scope: Scope, place: Place, absent: Any = ()) -> None:
        for node in nodes:
            results = list(node.output)
            name = place.prefix + (node.name or next(filter(None, results), node.op_type))
            try:
                inputs = [_look_up(scope, x) if x and x not in absent else None for x in node.input]
                outputs = self._node(node, name, inputs, scope, place)
                if any(results[len(outputs) :]):
                    raise MXNetError(f"{node.op_type} has no output {len(outputs)}")
            except UnsupportedError as error:
                outputs = [self._lacking(str(error))] * len(results)
            except MXNetError as error:
                raise MXNetError(f"node {name:.200}: {error}") from None
            for result, entry in zip(results, outputs, strict=False):
                if result and entry:
                    scope[result] = entry

    def _node(self, node: Any, name: str, inputs: list[NodeEntry | None], scope: Scope, place: Place) -> Entries:
        domain, kind = versions.plain_domain(node.domain), node.op_type
        attrs = {x.name: value for x in node.attribute if (value := self._attribute(x, scope, place)) is not None}
        if (domain, kind) == ("", "Constant"):
            return [self._store(node.output[0] if node.output else name, Stored(_constant_value(attrs), False))]
        op = None if domain == OWN else find_operator(domain, kind)
        function = self.functions.get((domain, kind, node.overload))
        if function is not None and (domain or not op):
            return self.call(function, name, inputs, attrs, place)
        opset = place.opsets.get(domain, 0 if domain else None)
        if opset is None:
            raise MXNetError("the file gives no opset for ONNX's operators; it may be cut short")
        self.missing |= dict.fromkeys(self._narrow.misuses(domain, kind, inputs, attrs))
        outcome = self._narrow.outcome(domain, kind, inputs, attrs)
        outputs = max((at + 1 for at, output in enumerate(node.output) if output), default=1)
        if op is None:
            schema = None if domain else versions.schema_of(kind, opset)
            if not (schema and (schema.has_function or schema.has_context_dependent_function)) or _has_graphs(attrs):
                raise UnsupportedError(f"{domain}.{kind}" if domain else kind)
            op, attrs = find_operator(OWN, "Call"), {"body": Expansion.of(node, schema, opset, inputs, attrs)}
            assert op
        elif not domain and not versions.means_the_same(kind, opset):
            raise UnsupportedError(f"{kind} of opset {opset}")
        wiring = Wiring(opset, outputs, is_widened=bool(inputs) and inputs[0] in self._narrow)
        if outcome is None:
            return self._operator(op, self.unique(name), inputs, attrs, wiring).outputs
        result = NodeEntry(self._operator(op, self.unique(name), inputs, {**attrs, **outcome.attrs}, wiring))
        if not outcome.is_exact:
            result = own_node("Narrowed", self.unique(name), [result], type_name=outcome.type_name)
        self._narrow[result] = outcome.type_name
        return [result]

    def _operator(
        self, op: OnnxOperator, name: str, inputs: list[NodeEntry | None], given: dict[str, Any], wiring: Wiring
    ) -> SymbolNode:
        attrs, captured = dict[str, Any](), list[NodeEntry]()
        for key, value in given.items():
            key = op.attribute_aliases.get(key, key)
            if key in op.inputs and key not in op.kinds:
                inputs += [None] * (op.inputs.index(key) + 1 - len(inputs))
                inputs[op.inputs.index(key)] = constant_node(f"{name}_{key}", _as_array(value))
            elif isinstance(value, _Graph):
                attrs[key] = value.closed(captured)
            elif isinstance(value, int) and op.kinds.get(key) in (ir.DType, ir.DType | None):
                attrs[key] = dtype_of(value) if value else None
            else:
                attrs[key] = value
        try:
            attrs = op.check(attrs)
        except MXNetError as error:
            raise UnsupportedError(str(error)) from None
        while inputs and inputs[-1] is None:
            inputs.pop()
        lacks_one = any(at >= len(inputs) or inputs[at] is None for at in op.required)
        if lacks_one or (len(inputs) > len(op.inputs) and not op.variadic):
            raise MXNetError(f"{op.name} takes the inputs ({', '.join(op.inputs)}), but has {sum(map(bool, inputs))}")
        absent = tuple(at for at, entry in enumerate(inputs) if entry is None)
        attrs["wiring"] = wiring._replace(absent=absent, captured=len(captured))
        return sequences.without_sequences(SymbolNode(op, name, [*filter(None, inputs), *captured], attrs))

    def _attribute(self, attribute: Any, scope: Scope, place: Place) -> Any:
        if attribute.ref_attr_name:
            return place.arguments.get(attribute.ref_attr_name)
        match attribute.type:
            case attribute.INT:
                return attribute.i
            case attribute.INTS:
                return tuple(attribute.ints)
            case attribute.TENSOR:
                return self.tensors.dense(attribute.t)
            case attribute.FLOAT:
                return attribute.f
            case attribute.FLOATS:
                return tuple(attribute.floats)
            case attribute.STRING:
                return attribute.s.decode(errors="replace")
            case attribute.STRINGS:
                return tuple(text.decode(errors="replace") for text in attribute.strings)
            case attribute.SPARSE_TENSOR:
                return self.tensors.sparse(attribute.sparse_tensor)
            case attribute.GRAPH:
                formals = {value.name: NodeEntry(SymbolNode(None, value.name)) for value in attribute.g.input}
                start = SymbolNode(None, "").serial
                heads = self.graph(attribute.g, ChainMap(dict(formals), scope), place)
                return _Graph(list(formals.values()), heads, start)
        return NotImplemented  # a list of graphs, or a type: no operator here takes it


class _Graph(NamedTuple):
    formals: Sequence[NodeEntry]
    heads: Sequence[NodeEntry]
    start: int  # the nodes from this serial number on are its own

    def closed(self, captured: list[NodeEntry]) -> Closure:
        """With a variable for each value from outside and each stored array, which join `captured`."""
        sources = {entry.node: at for at, entry in enumerate(self.formals)}
        stand_ins = {entry: entry for entry in self.formals}

        def is_outside(node: SymbolNode) -> bool:
            return node.op is None or node.serial < self.start

        def stand_in(entry: NodeEntry) -> NodeEntry:
            if entry not in stand_ins:
                stand_ins[entry] = NodeEntry(SymbolNode(None, entry.node.name))
                sources[stand_ins[entry].node] = len(self.formals) + len(captured)
                captured.append(entry)
            return stand_ins[entry]

        body = Subgraph(rebuild_part(self.heads, is_outside, stand_in))
        return Closure(body, len(self.formals), [sources[variable] for variable in body.variables])


@dataclass(frozen=True)
class Expansion:
    """An operator that runs through the body in its schema. That depends on the inputs' types, so it is read late."""

    node: bytes
    opset: int

    @classmethod
    def of(cls, node: Any, schema: Any, opset: int, inputs: Entries, attrs: Mapping[str, Any]) -> Expansion:
        onnx = require_onnx()
        if unknown := attrs.keys() - schema.attributes.keys():
            raise UnsupportedError(f"{node.op_type} with the attribute {min(unknown)!r:.100}")
        names = [f"input{at}" if entry else "" for at, entry in enumerate(inputs)]
        plain = onnx.helper.make_node(
            node.op_type, names, [f"output{at}" * bool(x) for at, x in enumerate(node.output)]
        )
        for key, value in attrs.items():
            value = onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            try:
                plain.attribute.append(
                    onnx.helper.make_attribute(key, value, attr_type=int(schema.attributes[key].type))
                )
            except (TypeError, ValueError):
                raise MXNetError(f"{node.op_type} cannot have {key}={value!r:.100}") from None
        return cls(plain.SerializeToString(), opset)

    def __call__(self, inputs: Sequence[Tensor | None], context: OpContext) -> list[Tensor]:
        given = [x for x in inputs if x is not None]
        return BoundBody(self._body(list(map(_type, inputs))), ())(given, context)

    def _body(self, types: Sequence[ir.TensorType | None]) -> Closure:
        """A schema may need some sizes as numbers, such as a count of channels. Only those are pinned."""
        varying = {str(n): n for x in types if x for n in x.shape if ir.varies(n)}

        def leaving_open(names: Collection[str]) -> Closure:
            def declared(shape: ir.Shape) -> tuple[int | None, ...]:
                return tuple(None if str(n) in names else ir.present(n) for n in shape)

            return _expanded(self, tuple(x and (x.dtype, declared(x.shape)) for x in types))

        with contextlib.suppress(MXNetError):
            return leaving_open(varying)
        body, free = leaving_open(()), list[str]()
        for name, extent in varying.items():
            try:
                body = leaving_open([*free, name])
                free.append(name)
            except MXNetError:
                int(extent)
        return body


def _type(tensor: Tensor | None) -> ir.TensorType | None:
    return None if tensor is None else tensor.type


@functools.lru_cache(maxsize=256)
def _expanded(expansion: Expansion, types: Sequence[Any]) -> Closure:
    onnx, reader, place = require_onnx(), Reader(TensorReader(None, None)), Place({"": expansion.opset})
    node = onnx.NodeProto.FromString(expansion.node)
    schema = versions.schema_of(node.op_type, expansion.opset)
    protos = [onnx.helper.make_tensor_type_proto(CODES[x[0]], x[1]) if x else onnx.TypeProto() for x in types]
    try:
        function = versions.body_of(
            schema, expansion.opset, node, protos + [onnx.TypeProto()] * (len(node.input) - len(types))
        )
    except (RuntimeError, ValueError, IndexError) as error:
        raise MXNetError(f"{node.op_type} has no body for these inputs: {error}") from None
    if not function.node:
        raise MXNetError(f"{node.op_type} has no body for these inputs and attributes")
    defaults = [x.default_value for x in schema.attributes.values() if x.default_value.name]
    attrs = {x.name: reader._attribute(x, {}, place) for x in (*defaults, *node.attribute)}
    inputs = [x and NodeEntry(SymbolNode(None, "input")) for x in types]
    results = reader.call(function, node.op_type, inputs, attrs, place)[: len(node.output)]
    if reader.missing:
        raise MXNetError(f"the body of {node.op_type} needs {', '.join(reader.missing)}")
    formals = [entry for entry in inputs if entry]
    constants = {variable: constant_node(variable.name, x.array) for variable, x in reader.stored.items()}
    heads = [entry or constant_node("unused", np.zeros(0, "float32")) for entry in results]
    body = Subgraph(with_variables(heads, constants))
    return Closure(body, len(formals), [formals.index(NodeEntry(variable)) for variable in body.variables])


def with_variables(heads: Sequence[NodeEntry], replacements: Mapping[SymbolNode, NodeEntry]) -> list[NodeEntry]:
    def replace(node: SymbolNode, inputs: list[NodeEntry]) -> Sequence[NodeEntry]:
        return node.copy(inputs).outputs if node.op else [replacements.get(node, NodeEntry(node))]

    return rebuild(heads, replace)


def _look_up(scope: Scope, name: str) -> NodeEntry:
    if name not in scope:
        raise MXNetError(f"the value {name!r:.100} is read before any node gives it")
    return scope[name]


def _has_graphs(attrs: Mapping[str, Any]) -> bool:
    return any(isinstance(value, _Graph) for value in attrs.values())


def _as_array(value: Any) -> Array:
    """Of a number, a list of numbers or a tensor in an attribute."""
    array = np.asarray(value, "int64" if value == () else None) if not isinstance(value, np.ndarray) else value
    if array.dtype.kind in "OSU":
        raise UnsupportedError("the type STRING")
    return array.astype("float32") if array.dtype.kind == "f" and array is not value else array


def _constant_value(attrs: Mapping[str, Any]) -> Array:
    if len(attrs) != 1:
        raise MXNetError(f"Constant takes one attribute, not {len(attrs)}")
    ((key, value),) = attrs.items()
    return _as_array(value).astype("float32") if key == "value_floats" else _as_array(value)
