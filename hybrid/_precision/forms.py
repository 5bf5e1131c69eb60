"""A weight in some precision, as NumPy arrays, and how a file of parameters says so."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid._base.errors import MXNetError
from hybrid._ops import OpContext
from hybrid._ops.narrow_weights import PARTS, QUANTIZED
from hybrid._precision.rounding import compensated_codes, has_headroom
from hybrid_ir import Array, Shape

BITS = {"float32": 32, "bfloat16": 16, "int8": 8, "int4": 4}
# Beside each narrow weight, a file holds the int32 array (version, bits, output axis, channel axis) as this part.
MARKER, VERSION = "precision", 1
WITHOUT_HEADROOM = "its codes are too large to be those of hybrid.optimize, and their sums might saturate"
_SEPARATOR = "__"


def part_name(weight: str, part: str) -> str:
    return f"{weight}{_SEPARATOR}{part}"


def weight_name(name: str) -> str:
    """The reverse of `part_name`. Any other name stays as it is."""
    weight, _, part = name.rpartition(_SEPARATOR)
    return weight if part in (*PARTS, MARKER) else name


def attributes(precision: str, axes: tuple[int, int], parts: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the operator that gives a quantized weight's value."""
    input_range = "static" if "input_zero_point" in parts else "smoothed" if "input_scale" in parts else "dynamic"
    return {"bits": BITS[precision], "output_axis": axes[0], "channel_axis": axes[1], "input_range": input_range}


def marker(precision: str, axes: tuple[int, int]) -> Array:
    return np.array([VERSION, BITS[precision], *axes], "int32")


class Form(NamedTuple):
    """Only a quantized weight has `parts`, in the order of `PARTS`. Its `axes` are those of outputs and of channels."""

    precision: str
    axes: tuple[int, int] = (0, 0)
    parts: Mapping[str, Array] = {}

    @property
    def shape(self) -> Shape:
        """That of a quantized weight. Raises MXNetError if the parts do not fit each other."""
        operands = [ir.placeholder(part.shape, part.dtype) for part in self.parts.values()]
        attrs = QUANTIZED.check(attributes(self.precision, self.axes, self.parts))
        if list(self.parts) != list(needed := QUANTIZED.input_names(attrs)):
            raise MXNetError(f"it needs the parts {', '.join(needed)}, but has {', '.join(self.parts) or 'none'}")
        return QUANTIZED.apply(operands, attrs, OpContext(False))[0].shape


def quantized(
    weight: Array, precision: str, axes: tuple[int, int], input_parts: Mapping[str, Array], rows: Array | None
) -> Form:
    """`input_parts` may hold the scale and the zero point of the layer's input, and `rows` a sample of that input."""
    moved, bits = np.moveaxis(weight, axes, (0, 1)), BITS[precision]
    grouped = in_groups(weight, axes, moved.shape[1] if rows is None else rows.shape[1])
    if (input_scale := input_parts.get("input_scale")) is not None:
        rows = None if rows is None else rows / input_scale
        grouped = grouped * input_scale.reshape(len(grouped), 1, -1, 1)
    codes, scale, multipliers = ir.weight_codes(grouped.reshape(moved.shape), 0, 1, bits)
    if rows is not None and moved.shape[1] > 1:
        steps = scale.reshape(len(grouped), -1, 1, 1)
        steps = steps if multipliers is None else steps * multipliers.repeat(ir.GROUP, 1)[:, :, None]
        codes = compensated_codes(grouped, steps, rows, bits).reshape(moved.shape)

    def as_stored(array: Array) -> Array:
        return np.ascontiguousarray(np.moveaxis(array, (0, 1), axes))

    if multipliers is None:
        return Form(precision, axes, {"codes": as_stored(codes), "scale": scale, **input_parts})
    parts = {"codes": as_stored(_in_pairs(codes)), "scale": scale, "multipliers": as_stored(multipliers)}
    return Form(precision, axes, {**parts, **input_parts})


def in_groups(weight: Array, axes: tuple[int, int], channels: int) -> Array:
    """As `(groups, outputs of a group, channels of a group, taps)`, for a layer whose input has these `channels`."""
    rows = np.moveaxis(weight, axes, (0, 1))
    groups = channels // rows.shape[1]
    return rows.reshape(groups, len(rows) // groups, rows.shape[1], -1)


def _in_pairs(codes: Array) -> Array:
    import ml_dtypes  # which is slow to import

    halves = codes.astype(ml_dtypes.int4).view("uint8") & 15
    pairs: Array = halves[:, ::2] | halves[:, 1::2] << 4
    return pairs


def from_file(marked: Array, parts: Mapping[str, Array]) -> Form:
    """What a marker and the parts beside it say. Raises MXNetError with the fault."""
    if marked.dtype != "int32" or marked.ndim != 1 or not marked.size:
        raise MXNetError("the mark of its precision is damaged")
    version, *fields = marked.tolist()
    if version != VERSION:
        raise MXNetError(f"its precision is marked in version {version}, and this release reads version {VERSION}")
    precision = next((name for name, bits in BITS.items() if fields[:1] == [bits]), "float32")
    if precision == "float32" or len(fields) != 3:
        raise MXNetError("the mark of its precision is damaged")
    if precision == "bfloat16":
        if parts:
            raise MXNetError(f"it is marked as bfloat16, but has {', '.join(parts)}")
        return Form(precision)
    form = Form(precision, (fields[1], fields[2]), parts)
    if not all(shape := form.shape):
        raise MXNetError("it is empty")
    if len(shape) == 2 and "input_scale" in parts and parts["input_scale"].size != shape[form.axes[1]]:
        raise MXNetError(f"its input_scale has {parts['input_scale'].size} channels, not {shape[form.axes[1]]}")
    if precision == "int8" and not has_headroom(parts["codes"], form.axes[1]):
        raise MXNetError(WITHOUT_HEADROOM)
    for name in "scale", "input_scale":
        if name in parts and not (np.isfinite(parts[name]) & (parts[name] > 0)).all():
            raise MXNetError(f"its {name} must be positive and finite")
    return form
