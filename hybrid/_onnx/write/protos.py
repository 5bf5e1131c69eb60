"""A translated graph as ONNX's messages."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

import hybrid_ir as ir
from hybrid._onnx.write.calls import INT64, Call, NamedSize, Omitted, UnwritableError, call
from hybrid._onnx.write.translation import translate
from hybrid_ir import Array, Graph, Tensor


def _described(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    shape = [str(extent) if ir.varies(extent) else int(extent) for extent in tensor.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(tensor.dtype), shape)


def _schema(call: Call, opset: int) -> onnx.defs.OpSchema | None:
    """None if this opset lacks the operator, or one of its attributes."""
    if not onnx.defs.has(call.op, opset):
        return None
    schema = onnx.defs.get_schema(call.op, opset)
    known = {*schema.attributes, *(formal.name for formal in schema.inputs)}
    return schema if all(name in known for name, _ in call.attributes) else None


def _takes(schema: onnx.defs.OpSchema, inputs: Sequence[Tensor]) -> bool:
    for formal, tensor in zip(schema.inputs, inputs, strict=False):
        spelling = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(tensor.dtype)).lower()
        if f"tensor({spelling})" not in formal.types and not isinstance(tensor.node.primitive, Omitted):
            return False
    return True


class GraphWriter:
    """Writes one graph and its bodies. All share one set of names, and the `constants` of the outermost.

    `sizes` gives the input and the axis from which each named size is read.
    """

    def __init__(self, opset: int, reserved: Sequence[str], sizes: Mapping[str, tuple[str, int]]) -> None:
        self.constants: dict[str, Array] = {}
        self.read: set[str] = set()  # the names of the values that some node takes
        self._opset, self._sizes = opset, sizes
        self._taken, self._repeats = set(reserved), Counter[str]()
        self._sources: dict[ir.Primitive, str] = {Omitted(): ""}
        self._size_nodes: list[onnx.NodeProto] = []

    def write(
        self, graph: Graph, inputs: Mapping[Tensor, str], weights: Mapping[Tensor, str], outputs: Sequence[str]
    ) -> onnx.GraphProto:
        nodes = self._nodes(graph, {**inputs, **weights}, outputs)
        described = [_described(name, tensor) for tensor, name in inputs.items()]
        return helper.make_graph(
            [*self._size_nodes, *nodes], "main", described, list(map(_described, outputs, graph.outputs))
        )

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._repeats[stem] += 1
            name = f"{stem}_{self._repeats[stem]}"
        self._taken.add(name)
        return name

    def _source(self, primitive: ir.Primitive) -> str:
        if primitive not in self._sources:
            if isinstance(primitive, ir.Constant):
                name = self._fresh("constant")
                self.constants[name] = primitive.evaluate()
            else:
                assert isinstance(primitive, NamedSize)
                (source, axis), name = self._sizes[primitive.name], self._fresh(primitive.name)
                shape = self._fresh(f"{name}/Shape")
                self._size_nodes.append(helper.make_node("Shape", [source], [shape], shape))
                self._size_nodes.append(helper.make_node("Gather", [shape, self._list([axis])], [name], name))
            self._sources[primitive] = name
        return self._sources[primitive]

    def _list(self, values: Sequence[int]) -> str:
        self.read.add(name := self._source(ir.constant(values, INT64).node.primitive))
        return name

    def _nodes(self, graph: Graph, names: dict[Tensor, str], outputs: Sequence[str]) -> list[onnx.NodeProto]:
        translated = translate(graph, self._opset)
        results: list[Tensor] = []
        for result, name in zip(translated.outputs, outputs, strict=True):
            if result in names or not isinstance(result.node.primitive, Call):
                result = call("Identity", result)
            names[result] = name
            results.append(result)
        steps, nodes = Graph(graph.inputs, results).nodes, []
        last_of_layer = {node.label: node for node in steps if isinstance(node.primitive, Call)}
        for node in steps:
            if not isinstance(primitive := node.primitive, Call):
                names[node.results[0]] = self._source(primitive)
                continue
            is_layer = last_of_layer[node.label] is node
            name = self._fresh(
                (node.label if is_layer else f"{node.label}/{primitive.op}") if node.label else primitive.op
            )
            for result in node.results:
                if result not in names:
                    names[result] = self._fresh(f"{name}_output")
            nodes.append(self._node(node, primitive, name, names))
        return nodes

    def _node(self, node: ir.Node, primitive: Call, name: str, names: Mapping[Tensor, str]) -> onnx.NodeProto:
        count = len(node.operands) - primitive.captured
        schema = self._checked_schema(primitive, node.operands[:count], name)
        operands = [names[operand] for operand in node.operands]
        inputs, attributes = operands[:count], dict[str, Any]()
        for key, value in primitive.attributes:
            if key not in schema.attributes:
                inputs.append(self._list(value))
            elif isinstance(value, Graph):
                attributes[key] = self._body(value, f"{name}/{key}", operands[count:])
            else:
                attributes[key] = helper.np_dtype_to_tensor_dtype(value) if isinstance(value, np.dtype) else value
        self.read.update(inputs)
        return helper.make_node(primitive.op, inputs, [names[x] for x in node.results], name, **attributes)

    def _checked_schema(self, primitive: Call, inputs: Sequence[Tensor], name: str) -> onnx.defs.OpSchema:
        what = f"{primitive.op} on {inputs[0].dtype}" if inputs else primitive.op
        for opset in range(self._opset, onnx.defs.onnx_opset_version() + 1):
            if (schema := _schema(primitive, opset)) and _takes(schema, inputs):
                if opset > self._opset:
                    raise UnwritableError(f"{what}, at node {name}, needs opset={opset} or later, not {self._opset}")
                return schema
        raise UnwritableError(f"no opset of the installed onnx package has {what}, at node {name}")

    def _body(self, graph: Graph, name: str, captured: Sequence[str]) -> onnx.GraphProto:
        inputs = [self._fresh(f"{name}/input") for _ in range(len(graph.inputs) - len(captured))]
        outputs = [self._fresh(f"{name}/output") for _ in graph.outputs]
        nodes = self._nodes(graph, dict(zip(graph.inputs, [*inputs, *captured], strict=True)), outputs)
        described = list(map(_described, inputs, graph.inputs)), list(map(_described, outputs, graph.outputs))
        return helper.make_graph(nodes, name, *described)
