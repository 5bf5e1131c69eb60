"""Writing a traced block as MXNet's pair of files."""

import warnings
from collections import Counter
from collections.abc import Mapping

from hybrid import model
from hybrid._graph import annotations, write
from hybrid._jit.recording import Recording, Signature
from hybrid.base import MXNetError
from hybrid.ndarray.ndarray import NDArray
from hybrid.symbol.symbol import Symbol


def export(recording: Recording, signature: Signature, stem: str, epoch: int, remove_amp_cast: bool) -> tuple[str, str]:
    types = recording.types(signature)
    for parameter in recording.parameters.values():
        parameter._describe()
    for name, count in Counter(node.name for node in types).items():
        if count > 1:
            raise MXNetError(f"cannot export: two different inputs or parameters are named {name}; give them prefixes")
    if "shape" in recording.asked:
        for node in recording.inputs:
            node.annotations |= dict.fromkeys(("__shape__", annotations.FIXED_SHAPE), str(types[node].shape))
        shapes = " and ".join(f"{node.name} of shape {types[node].shape}" for node in recording.inputs)
        warnings.warn(f"the exported graph is only for {shapes}, because hybrid_forward read shapes", stacklevel=3)
    text = write.write(recording.heads, types, remove_amp_cast)
    arrays = {node.name: parameter.data() for node, parameter in recording.parameters.items()}
    return write_pair(Symbol(recording.heads), text, arrays, stem, epoch)


def write_pair(graph: Symbol, text: str, arrays: Mapping[str, NDArray], stem: str, epoch: int) -> tuple[str, str]:
    states = set(graph.list_auxiliary_states())
    args = {name: array for name, array in arrays.items() if name not in states}
    return model._write(stem, epoch, text, args, {name: array for name, array in arrays.items() if name in states})
