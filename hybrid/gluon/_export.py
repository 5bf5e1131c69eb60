"""Writing a traced block as MXNet's pair of files."""

import json
import warnings
from collections import Counter
from collections.abc import Mapping

from hybrid._exec.versions import Axis
from hybrid._graph import annotations, write
from hybrid._graph.nodes import NodeEntry, SymbolNode, depth_first
from hybrid._graph.origin import Origin
from hybrid._jit import model_files, naming
from hybrid._jit.general import Record, generalize
from hybrid._jit.recording import Recording
from hybrid._jit.signature import CallSignature
from hybrid._ops import OPERATORS
from hybrid._ops.narrow_weights import ROUNDED
from hybrid.base import MXNetError
from hybrid.gluon._narrowing import narrow_variables
from hybrid.ndarray.ndarray import NDArray
from hybrid.symbol.symbol import Symbol


def export(record: Record, signature: CallSignature, stem: str, epoch: int, remove_amp_cast: bool) -> tuple[str, str]:
    recording = record(signature, None)
    if any(node.subgraphs for node in depth_first(recording.heads)):
        recording.lower(signature)  # which tells each body the types of this call
    heads, fixed, matched = recording.heads, dict[Axis, Origin](), dict[Axis, int]()
    if "shape" in recording.asked:
        try:
            recording, heads, fixed, matched = generalize(record, signature)
        except Exception:
            # Code that cannot take stand-ins for numbers still has its graph for this call.
            fixed = {(at, axis): Origin() for at, shape in enumerate(signature.shapes) for axis in range(len(shape))}
    types = recording.types(signature)
    for parameter in recording.parameters.values():
        parameter._describe()
    for name, count in Counter(node.name for node in types).items():
        if count > 1:
            raise MXNetError(f"cannot export: two different inputs or parameters are named {name}; give them prefixes")
    for at, (node, shape) in enumerate(zip(recording.inputs, signature.shapes, strict=True)):
        if any(groups := tuple(matched.get((at, axis), 0) for axis in range(len(shape)))):
            node.annotations[annotations.MATCHED_AXES] = str(groups)
    if fixed:
        warnings.warn(_mark(recording, signature, fixed), stacklevel=3)
    if names := naming.result_names(recording.pattern):
        # A graph's outputs have no names but those of their nodes.
        heads = [NodeEntry(SymbolNode(OPERATORS["_copy"], name, [x])) for name, x in zip(names, heads, strict=True)]
    text = write.write(heads, types, remove_amp_cast)
    arrays = {node.name: parameter._predicted() for node, parameter in recording.parameters.items()}
    return write_pair(Symbol(heads), text, arrays, stem, epoch)


def _mark(recording: Recording, signature: CallSignature, fixed: Mapping[Axis, Origin]) -> str:
    """Note on the inputs which of their axes are fixed. Returns the warning."""
    shapes = []
    for at, (node, shape) in enumerate(zip(recording.inputs, signature.shapes, strict=True)):
        free = [axis for axis in range(len(shape)) if (at, axis) not in fixed]
        if len(free) < len(shape):
            node.annotations |= annotations.for_fixed_axes(shape, free)
            shapes.append(f"{node.name} of shape {annotations.spell_shape(shape, free)}")
    lines = "".join(dict.fromkeys(str(origin) for origin in fixed.values() if origin.line))
    return f"the exported graph is only for {' and '.join(shapes)}, because hybrid_forward needs those sizes{lines}"


def write_pair(graph: Symbol, text: str, arrays: Mapping[str, NDArray], stem: str, epoch: int) -> tuple[str, str]:
    states = set(graph.list_auxiliary_states())
    # An ONNX model may have read nothing of a weight but its shape.
    dropped = set(graph.list_arguments()) - {node["name"] for node in json.loads(text)["nodes"] if node["op"] == "null"}
    arrays = {name: array for name, array in arrays.items() if name not in dropped}
    args = {name: array for name, array in arrays.items() if name not in states}
    auxiliary = {name: array for name, array in arrays.items() if name in states}
    return model_files.write(
        stem, epoch, text, args, auxiliary, narrow_variables(graph._heads, [ROUNDED]) & args.keys()
    )
