"""The operators that stand for a weight in bfloat16, int8 or int4. The products that read one run in that precision."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import hybrid_ir as ir
from hybrid._ops import formulas, rewrites
from hybrid._ops.attributes import Range
from hybrid._ops.creation import FLOAT32
from hybrid._ops.registry import OPERATORS, Attrs, Make, operator
from hybrid._ops.shape_rules import all_alike
from hybrid_ir import Shape, Tensor

PARTS = ("codes", "scale", "multipliers", "input_scale", "input_zero_point")
Axis = Annotated[int, Range(0)]


@operator(
    "_bfloat16_weight",
    input_shapes=all_alike,
    weights=["weight"],
    # MXNet's variable takes the dtype that the array has in the file.
    written_as=lambda make, inputs, attrs, types: make("amp_cast", *inputs, dtype=FLOAT32),
    restored_when_read=True,
)
def bfloat16_weight(weight: Tensor) -> Tensor:
    """A float32 weight, rounded to bfloat16. Products that read it round their other operand, and sum in float32."""
    return ir.in_bfloat16(weight)


def _used_parts(attrs: Attrs) -> Sequence[str]:
    optional = {
        "multipliers": attrs["bits"] == 4,
        "input_scale": attrs["input_range"] != "dynamic",
        "input_zero_point": attrs["input_range"] == "static",
    }
    return [name for name in PARTS if optional.get(name, True)]


def _unpacked(pairs: Tensor, axis: int) -> Tensor:
    """The lower half of each byte comes first."""
    if pairs.dtype != "uint8":
        raise ir.ShapeError(f"codes of 4 bits must come in pairs, as uint8, not as {pairs.dtype}")
    apart = pairs.expand_dims(axis + 1)
    shifts = formulas.along(ir.iota(2).astype("uint8") * 4, axis + 1, apart.ndim)
    halves = ir.elementwise("shr", apart, shifts) & 15
    return ((halves ^ 8).astype("int8") - 8).reshape(ir.with_extent(pairs.shape, axis, 2 * pairs.shape[axis]))


def _in_mxnets_operators(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Sequence[ir.TensorType]) -> Any:
    """The float32 weight."""
    parts = dict(zip(_used_parts(attrs), rewrites.cast_all(make, inputs, types, FLOAT32), strict=True))
    shapes = {name: known.shape for name, known in zip(parts, types, strict=False)}
    rank, shape = rewrites.rank(types[-1]), types[-1].shape
    output_axis, channel_axis = attrs["output_axis"], attrs["channel_axis"]

    def along(vector: Any, *axes: int) -> Any:
        return make("Reshape", vector, shape=tuple(extent if at in axes else 1 for at, extent in enumerate(shape)))

    value = parts["codes"]
    if attrs["bits"] == 4:
        multipliers = make("repeat", parts["multipliers"], repeats=ir.GROUP, axis=channel_axis)
        value = make("elemwise_mul", _unpacked_in_file(make, value, channel_axis, shape), multipliers)
    value = make("broadcast_mul", value, along(parts["scale"], output_axis))
    if "input_scale" not in parts:
        return value
    divisor = parts["input_scale"]
    if "input_zero_point" in parts:
        # A file keeps only the arrays that its graph reads.
        divisor = make("elemwise_add", divisor, make("zeros_like", parts["input_zero_point"]))
    groups = shapes["input_scale"][0] // shape[channel_axis]
    if groups == 1:
        return make("broadcast_div", value, along(divisor, channel_axis))
    divisor = make("Reshape", divisor, shape=(groups, shape[channel_axis]))
    divisor = make("repeat", divisor, repeats=shape[output_axis] // groups, axis=0)
    divisor = divisor if output_axis < channel_axis < rank else make("transpose", divisor)
    return make("broadcast_div", value, along(divisor, output_axis, channel_axis))


def _unpacked_in_file(make: Make, pairs: Any, axis: int, shape: Shape) -> Any:
    upper = make("floor", make("_div_scalar", pairs, scalar=16))
    halves = make("stack", make("_mod_scalar", pairs, scalar=16), upper, axis=axis + 1)
    offset = make("_mod_scalar", make("_plus_scalar", halves, scalar=8), scalar=16)
    return make("Reshape", make("_minus_scalar", offset, scalar=8), shape=shape)


@operator(
    "_quantized_weight",
    used_inputs=_used_parts,
    weights=PARTS,
    result_dtypes=lambda attrs, dtypes: [FLOAT32],
    written_as=_in_mxnets_operators,
    restored_when_read=True,
)
def quantized_weight(
    codes: Tensor,
    scale: Tensor,
    multipliers: Tensor | None = None,
    input_scale: Tensor | None = None,
    input_zero_point: Tensor | None = None,
    *,
    bits: Literal[4, 8],
    output_axis: Axis,
    channel_axis: Axis,
    input_range: Literal["dynamic", "smoothed", "static"],
) -> Tensor:
    """The float32 weight `codes * multipliers * scale / input_scale`. Products that read it run on the codes.

    They quantize their input: in a range found at run time, after dividing by `input_scale` if it is 'smoothed', or
    else in the 'static' one that `input_scale` and `input_zero_point` give.
    """
    if output_axis == channel_axis or max(output_axis, channel_axis) >= codes.ndim:
        raise ir.ShapeError(f"output_axis {output_axis} and channel_axis {channel_axis} must be two axes of the codes")
    codes = _unpacked(codes, channel_axis) if bits == 4 else codes
    return ir.quantized_weight(codes, scale, output_axis, channel_axis, multipliers, input_scale, input_zero_point)


ROUNDED, QUANTIZED = OPERATORS["_bfloat16_weight"], OPERATORS["_quantized_weight"]
