"""DequantizePacked: GGUF's formats, in which each block of bytes holds small codes and the scales for them.

Every function here takes and gives matrices with one row for each block. Bytes are held as int32.
"""

import itertools
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator
from hybrid._ops import formulas
from hybrid._ops.creation import Extents
from hybrid_ir import DType, Tensor

_FLOAT32 = np.dtype("float32")
_NONLINEAR_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
# The floats of 4 bits, doubled so that they are whole. Their scales are halved to match.
_FLOAT4_LEVELS = [sign * size for sign in (1, -1) for size in (0, 1, 2, 3, 4, 6, 8, 12)]


def _number(data: Tensor, dtype: str = "float16") -> Tensor:
    """The float in these little-endian bytes, as float32."""
    bits = ir.elementwise("shl", data, ir.iota(data.shape[1], "int32") * 8).sum(1, keepdims=True)
    return ir.Bitcast(np.dtype(dtype))(bits.astype(f"int{8 * data.shape[1]}")).astype(_FLOAT32)


def _signed(data: Tensor) -> Tensor:
    return data.astype("int8")


def _runs(data: Tensor, run: int) -> Tensor:
    return data.reshape((data.shape[0], data.shape[1] // run, 1, run))


def _codes(data: Tensor, bits: int, run: int = 1) -> Tensor:
    """Each `run` of bytes gives the lowest `bits` of all its bytes, then the next higher ones, and so on."""
    shifts = ir.iota((8 // bits, 1), "int32") * bits
    return formulas.rows(ir.elementwise("shr", _runs(data, run), shifts) & (2**bits - 1))


def _ternary_codes(data: Tensor, digits: int) -> Tensor:
    """Each byte is a fraction of 256, whose first `digits` in base 3 are codes."""
    moved = (_runs(data, data.shape[1]) * ir.constant(3 ** np.arange(digits)[:, None], "int32")) & 255
    return formulas.rows(ir.elementwise("shr", moved * 3, 8))


def _looked_up(table: object, codes: Tensor) -> Tensor:
    return ir.take(ir.constant(table, _FLOAT32), codes, 0)


def _scaled(codes: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Each of a block's scales and offsets serves an equal stretch of its codes."""
    stretches = codes.astype(_FLOAT32).reshape((*scales.shape, codes.shape[1] // scales.shape[1]))
    values = stretches * scales[..., None]
    return formulas.rows(values if offsets is None else values + offsets[..., None])


def _five_bits(top: Tensor, low: Tensor) -> Tensor:
    return _codes(top, 1) * 16 + _codes(low, 4, 16)


def _q2_k(factors: Tensor, codes: Tensor, scale: Tensor, offset: Tensor) -> Tensor:
    scales, offsets = _scaled(factors & 15, _number(scale)), _scaled(factors / 16, _number(offset))
    return _scaled(_codes(codes, 2, 32), scales, -offsets)


def _q3_k(top: Tensor, low: Tensor, factors_low: Tensor, factors_top: Tensor, scale: Tensor) -> Tensor:
    factors = _codes(factors_top, 2, 4) * 16 + _codes(factors_low, 4, 8) - 32
    return _scaled(_codes(top, 1, 32) * 4 + _codes(low, 2, 32) - 4, _scaled(factors, _number(scale)))


def _with_six_bit_factors(scale: Tensor, offset: Tensor, factors: Tensor, codes: Tensor) -> Tensor:
    """Four factors of each kind have a byte each. The other four have half a byte, and the bits that those spare."""
    of_scale, of_offset, halves = factors[:, :4], factors[:, 4:8], factors[:, 8:]
    scales = ir.concat([of_scale & 63, of_scale / 64 * 16 + (halves & 15)], 1)
    offsets = ir.concat([of_offset & 63, of_offset / 64 * 16 + halves / 16], 1)
    return _scaled(codes, _scaled(scales, _number(scale)), -_scaled(offsets, _number(offset)))


def _q4_k(scale: Tensor, offset: Tensor, factors: Tensor, codes: Tensor) -> Tensor:
    return _with_six_bit_factors(scale, offset, factors, _codes(codes, 4, 32))


def _q5_k(scale: Tensor, offset: Tensor, factors: Tensor, top: Tensor, low: Tensor) -> Tensor:
    return _with_six_bit_factors(scale, offset, factors, _codes(top, 1, 32) * 16 + _codes(low, 4, 32))


def _q6_k(low: Tensor, top: Tensor, factors: Tensor, scale: Tensor) -> Tensor:
    return _scaled(_codes(top, 2, 32) * 16 + _codes(low, 4, 64) - 32, _scaled(_signed(factors), _number(scale)))


def _iq4_nl(scale: Tensor, codes: Tensor) -> Tensor:
    return _scaled(_looked_up(_NONLINEAR_LEVELS, _codes(codes, 4, 16)), _number(scale))


def _iq4_xs(scale: Tensor, factors_top: Tensor, factors_low: Tensor, codes: Tensor) -> Tensor:
    factors = _codes(factors_top, 2) * 16 + _codes(factors_low, 4) - 32
    return _scaled(_looked_up(_NONLINEAR_LEVELS, _codes(codes, 4, 16)), _scaled(factors, _number(scale)))


def _tq1_0(first: Tensor, second: Tensor, last: Tensor, scale: Tensor) -> Tensor:
    codes = ir.concat([_ternary_codes(first, 5), _ternary_codes(second, 5), _ternary_codes(last, 4)], 1)
    return _scaled(codes - 1, _number(scale))


def _mxfp4(exponent: Tensor, codes: Tensor) -> Tensor:
    return _scaled(_looked_up(_FLOAT4_LEVELS, _codes(codes, 4, 16)), _looked_up(2.0 ** np.arange(-128, 128), exponent))


def _nvfp4(scales: Tensor, codes: Tensor) -> Tensor:
    """A scale is a float of 8 bits whose sign is not read, and the byte that would be NaN stands for 0."""
    exponent, mantissa = np.divmod(np.arange(256) % 128, 8)
    table = np.ldexp((exponent > 0) + mantissa / 8, np.maximum(exponent, 1) - 8)
    table[127] = 0
    return _scaled(_looked_up(_FLOAT4_LEVELS, _codes(codes, 4, 8)), _looked_up(table, scales))


class _Layout(NamedTuple):
    elements: int
    fields: tuple[int, ...]  # the bytes of each argument of `decode`
    decode: Callable[..., Tensor]


_LAYOUTS = {
    "q1_0": _Layout(128, (2, 16), lambda scale, codes: _scaled(_codes(codes, 1) * 2 - 1, _number(scale))),
    "q2_0": _Layout(64, (2, 16), lambda scale, codes: _scaled(_codes(codes, 2) - 1, _number(scale))),
    "q4_0": _Layout(32, (2, 16), lambda scale, codes: _scaled(_codes(codes, 4, 16) - 8, _number(scale))),
    "q4_1": _Layout(
        32, (2, 2, 16), lambda scale, offset, codes: _scaled(_codes(codes, 4, 16), _number(scale), _number(offset))
    ),
    "q5_0": _Layout(32, (2, 4, 16), lambda scale, *codes: _scaled(_five_bits(*codes) - 16, _number(scale))),
    "q5_1": _Layout(
        32, (2, 2, 4, 16), lambda scale, offset, *codes: _scaled(_five_bits(*codes), _number(scale), _number(offset))
    ),
    "q8_0": _Layout(32, (2, 32), lambda scale, codes: _scaled(_signed(codes), _number(scale))),
    "q8_1": _Layout(32, (2, 2, 32), lambda scale, total, codes: _scaled(_signed(codes), _number(scale))),
    "q2_k": _Layout(256, (16, 64, 2, 2), _q2_k),
    "q3_k": _Layout(256, (32, 64, 8, 4, 2), _q3_k),
    "q4_k": _Layout(256, (2, 2, 12, 128), _q4_k),
    "q5_k": _Layout(256, (2, 2, 12, 32, 128), _q5_k),
    "q6_k": _Layout(256, (128, 64, 16, 2), _q6_k),
    "q8_k": _Layout(256, (4, 256, 32), lambda scale, codes, totals: _scaled(_signed(codes), _number(scale, "float32"))),
    "iq4_nl": _Layout(32, (2, 16), _iq4_nl),
    "iq4_xs": _Layout(256, (2, 2, 4, 128), _iq4_xs),
    "tq1_0": _Layout(256, (32, 16, 4, 2), _tq1_0),
    "tq2_0": _Layout(256, (64, 2), lambda codes, scale: _scaled(_codes(codes, 2, 32) - 1, _number(scale))),
    "mxfp4": _Layout(32, (1, 16), _mxfp4),
    "nvfp4": _Layout(64, (4, 32), _nvfp4),
}
# The formats iq1, iq2 and iq3 are missing: their codebooks are large tables that follow no rule.
Format = Literal[
    "gguf:q1_0", "gguf:q2_0", "gguf:q4_0", "gguf:q4_1", "gguf:q5_0", "gguf:q5_1", "gguf:q8_0", "gguf:q8_1",
    "gguf:q2_k", "gguf:q3_k", "gguf:q4_k", "gguf:q5_k", "gguf:q6_k", "gguf:q8_k",
    "gguf:iq4_nl", "gguf:iq4_xs", "gguf:tq1_0", "gguf:tq2_0", "gguf:mxfp4", "gguf:nvfp4",
]  # fmt: skip


@onnx_operator("DequantizePacked")
def dequantize_packed(data: Tensor, *, format: Format, shape: Extents, output_dtype: DType = _FLOAT32) -> Tensor:
    layout = _LAYOUTS[format.removeprefix("gguf:")]
    if data.dtype != "uint8" or output_dtype.kind != "f":
        raise ir.ShapeError(f"it turns uint8 into floats, not {data.dtype} into {output_dtype}")
    if not shape or shape[-1] % layout.elements:
        raise ir.ShapeError(f"the shape {shape} must end in a multiple of {layout.elements}")
    count, edges = math.prod(shape) // layout.elements, [0, *itertools.accumulate(layout.fields)]
    formulas.require_shape("the input", data, (count * edges[-1],))
    blocks = data.reshape((count, edges[-1]))
    fields = [blocks[:, start:end].astype("int32") for start, end in itertools.pairwise(edges)]
    return layout.decode(*fields).reshape(shape).astype(output_dtype)
