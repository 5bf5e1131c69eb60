"""The types that a file has and NDArrays lack: bfloat16, and integers of 4 and 2 bits.

Such a value is held in a wider dtype, and only operators for which that makes no difference may read it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybrid._graph.nodes import NodeEntry
from hybrid._onnx.operators import MICROSOFT
from hybrid._onnx.tensors import CODES, NARROW
from hybrid_ir import Array, DType

_QUANTIZE = {("", "QuantizeLinear"), (MICROSOFT, "QuantizeLinear")}
# These give elements of their first input.
_MOVES = {
    ("", kind) for kind in ("Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
}
# The positions of the inputs that may be narrow.
_READERS: dict[tuple[str, str], tuple[int, ...]] = {
    **dict.fromkeys(_MOVES, (0,)),
    **dict.fromkeys(_QUANTIZE, (2,)),
    ("", "Cast"): (0,),
    ("", "Shape"): (0,),
    ("", "DequantizeLinear"): (0, 2),
    (MICROSOFT, "DequantizeLinear"): (0, 2),
    (MICROSOFT, "GatherBlockQuantized"): (0, 3),
}


class Outcome(NamedTuple):
    """For a node whose result is narrow."""

    type_name: str
    attrs: Mapping[str, Any]  # those to change, so that it gives the wider dtype
    is_exact: bool  # whether that has only values of the narrow type already


class NarrowValues(dict[NodeEntry, str]):
    """The name of the type that the file gives each such value."""

    def held(self, entry: NodeEntry, array: Array) -> Array:
        """The array for which `entry` stands, in a dtype of NDArrays."""
        if not _is_narrow(array):
            return array
        self[entry] = array.dtype.name
        return array.astype(_held_as(array.dtype.name))

    def described(self, entry: NodeEntry) -> str:
        return f"the type {self[entry].upper()}"

    def misuses(
        self, domain: str, kind: str, inputs: Sequence[NodeEntry | None], attrs: Mapping[str, Any]
    ) -> Iterator[str]:
        """What a node is given and cannot take."""
        for at, entry in enumerate(inputs):
            if entry and entry in self and at not in _READERS.get((domain, kind), ()):
                yield f"{self.described(entry)} as an input of {kind}"
        for array in filter(_is_narrow, attrs.values()):
            yield f"the type {array.dtype.name.upper()} in an attribute of {kind}"

    def outcome(
        self, domain: str, kind: str, inputs: Sequence[NodeEntry | None], attrs: Mapping[str, Any]
    ) -> Outcome | None:
        """None for a node with ordinary results."""
        types = {at: self[entry] for at, entry in enumerate(inputs) if entry and entry in self}
        if (domain, kind) in _MOVES and 0 in types:
            return Outcome(types[0], {}, is_exact=True)
        if (domain, kind) == ("", "Cast") and _named_by(attrs.get("to")) == "bfloat16":
            return Outcome("bfloat16", {"to": CODES[_held_as("bfloat16")]}, is_exact=False)
        if (domain, kind) in _QUANTIZE:
            name = types.get(2) or _named_by(attrs.get("output_dtype"))
            return Outcome(name, {"output_dtype": CODES[_held_as(name)]}, is_exact=False) if name else None
        return None


def _is_narrow(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype not in CODES


def _named_by(code: object) -> str | None:
    return NARROW.get(code) if isinstance(code, int) else None


def _held_as(type_name: str) -> DType:
    return np.dtype("float32" if type_name == "bfloat16" else "uint8" if type_name.startswith("u") else "int8")
