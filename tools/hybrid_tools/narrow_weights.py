"""Which weights of a saved or exported block are narrow."""

from collections import Counter
from collections.abc import Mapping, Sequence

from hybrid._graph.nodes import NodeEntry, SymbolNode, as_created
from hybrid._ops.narrow_weights import QUANTIZED, ROUNDED
from hybrid._precision.forms import BITS, MARKER, marker, part_name, weight_name
from hybrid_ir import Array
from hybrid_tools.report import Report, counted


def precision_of_weight(node: SymbolNode) -> str | None:
    """For a node that stands for a narrow weight."""
    return f"int{node.attrs['bits']}" if node.op is QUANTIZED else "bfloat16" if node.op is ROUNDED else None


def among_nodes(heads: Sequence[NodeEntry]) -> dict[str, str]:
    narrow = ((node, precision_of_weight(node)) for node in as_created(heads))
    return {weight_name(node.inputs[0].node.name): precision for node, precision in narrow if precision}


def among_arrays(arrays: Mapping[str, Array]) -> dict[str, str]:
    """By the names of their parts. Only a saved block marks bfloat16: an exported one leaves that to its graph."""
    rounded, found = marker("bfloat16", (0, 0))[:2].tolist(), {}
    for weight in dict.fromkeys(map(weight_name, arrays)):
        if part_name(weight, "codes") in arrays and part_name(weight, "scale") in arrays:
            found[weight] = "int4" if part_name(weight, "multipliers") in arrays else "int8"
        elif (mark := arrays.get(part_name(weight, MARKER))) is not None and mark.ravel()[:2].tolist() == rounded:
            found[weight] = "bfloat16"
    return found


def with_precisions(report: Report, precisions: Mapping[str, str]) -> Report:
    """`precisions` are those of the narrow weights, by name."""
    if not precisions:
        return report
    counts = Counter(precisions.values())
    line = ", ".join(f"{counted(counts[name], 'weight')} in {name}" for name in BITS if name in counts)
    return Report({**report.data, "narrow_weights": precisions}, f"{report.text}\nprecision: {line}")
