"""`inspect` on a graph: its layers and, given the inputs, their shapes, FLOPs and memory."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import hybrid_ir as ir
from hybrid._exec.backends import _products
from hybrid._graph.lower import Lowering
from hybrid._graph.nodes import NodeEntry, SymbolNode, as_created, variables
from hybrid._inspect.tables import quantity, table
from hybrid._ops import OpContext
from hybrid.base import MXNetError
from hybrid_tools.graphs import GraphFile, Lowered
from hybrid_tools.inputs import parse_fixed_signature
from hybrid_tools.narrow_weights import among_nodes, precision_of_weight, with_precisions
from hybrid_tools.report import Report, counted, spell_shape


def describe_graph(path: Path, input_options: Sequence[str]) -> Report:
    file = GraphFile(path)
    return with_precisions(_describe_layers(file, input_options), among_nodes(file.heads))


def _describe_layers(file: GraphFile, input_options: Sequence[str]) -> Report:
    # A narrow weight is no layer: its float32 value is never made.
    narrow = {node: precision for node in as_created(file.heads) if (precision := precision_of_weight(node))}
    operators = [(node, node.op.name) for node in as_created(file.heads) if node.op and node not in narrow]
    layers: list[dict[str, Any]] = [
        {"name": node.name, "operator": operator, "inputs": [entry.node.name for entry in node.inputs]}
        for node, operator in operators
    ]
    data = {"layers": layers, "variables": list(file.variables), "outputs": file.output_names}
    summary = f"total: {counted(len(layers), 'layer')}"
    if not input_options:
        rows = ((layer["name"], layer["operator"], ", ".join(layer["inputs"])) for layer in layers)
        summary += f", {counted(len(file.variables), 'variable')}; --input adds shapes, FLOPs and memory"
        return Report(data, f"{table(('layer', 'operator', 'inputs'), rows, '<<<')}\n{summary}")

    lowered = file.lower(parse_fixed_signature(input_options), {})
    if lowered.sizes:
        open_inputs = [name for name, given in lowered.inputs.items() if given.names]
        name = f"{open_inputs[0]!r:.100}"
        raise MXNetError(f"{file.path}: {name} still has a size that varies; give its shape with --input")
    lowering = _lowering(file, lowered)
    parts = {entry.node.name: precision for node, precision in narrow.items() for entry in node.inputs}
    uncounted = {name: weight.size for name, weight in lowered.weights.items() if name not in parts}
    uncounted |= {node.name: lowering.values[node][0].size for node in narrow}
    parameters = sum(uncounted.values())
    for layer, (node, _) in zip(layers, operators, strict=True):
        layer |= _measure(node, lowering)
        layer["parameters"] = sum(uncounted.pop(name) for name in layer["inputs"] if name in uncounted)
    totals = {
        "parameters": parameters,
        "parameter_bytes": sum(
            2 * weight.size if parts.get(name) == "bfloat16" else weight.nbytes
            for name, weight in lowered.weights.items()
        ),
        "flops": sum(layer["flops"] for layer in layers),
        "output_bytes": sum(layer["output_bytes"] for layer in layers),
        "arena_bytes": _arena_bytes(lowered),
    }
    lines = (
        table(("layer", "operator", "output", "parameters", "FLOPs", "memory"), map(_row, layers), "<<<>>>"),
        f"{summary}, {counted(totals['parameters'], 'parameter')}, {quantity(totals['flops'], 'FLOP')}",
        f"memory: {quantity(totals['parameter_bytes'], 'B')} of parameters; {quantity(totals['output_bytes'], 'B')} "
        f"of layer outputs, for which the compiled graph uses {quantity(totals['arena_bytes'], 'B')}",
    )
    return Report({**data, "totals": totals}, "\n".join(lines))


def _row(layer: dict[str, Any]) -> tuple[str, ...]:
    shapes = ", ".join(map(spell_shape, layer["shapes"]))
    counts = f"{layer['parameters']:,}", f"{layer['flops']:,}", quantity(layer["output_bytes"], "B")
    return layer["name"], layer["operator"], shapes, *counts


def _lowering(file: GraphFile, lowered: Lowered) -> Lowering:
    """With the tensors of every layer, before any is simplified away."""
    types = {node: lowered.solver.type_of(NodeEntry(node)) for node in variables(file.heads)}
    tensors = {node: ir.placeholder(*kind) for node, kind in types.items() if kind}
    lowering = Lowering(file.heads, tensors, OpContext(False))
    for node in lowering.nodes:
        lowering.add(node)
    return lowering


def _measure(node: SymbolNode, lowering: Lowering) -> dict[str, Any]:
    results = lowering.values[node]
    made = ir.ancestors(results, {lowering.values[source][position] for source, position in node.inputs})
    return {
        "shapes": [result.shape for result in results],
        "dtypes": [result.dtype.name for result in results],
        "flops": _flops(step for step in made if step.label == node.name),
        "output_bytes": sum(result.type.nbytes for result in results),
    }


def _flops(nodes: Iterable[ir.Node]) -> int:
    """Two for a multiply-add, and one for each element that other floating-point arithmetic makes or reduces."""
    total = 0
    for node in nodes:
        if isinstance(node.primitive, ir.Scan):
            total += node.primitive.length * _flops(node.primitive.body.nodes)
        elif isinstance(node.primitive, ir.Elementwise | ir.Reduce | ir.CumulativeSum):
            total += max((x.size for x in (*node.operands, *node.results) if x.dtype.kind == "f"), default=0)
        else:
            total += 2 * _products(node)
    return total


def _arena_bytes(lowered: Lowered) -> int:
    from hybrid_codegen import current_target
    from hybrid_codegen.module import Module

    target = current_target().for_graphs(lowered.graph)
    arena_bytes = Module(lowered.graph, target, len(lowered.weights)).forward.arena_bytes
    assert isinstance(arena_bytes, int), "no size varies here"
    return arena_bytes
