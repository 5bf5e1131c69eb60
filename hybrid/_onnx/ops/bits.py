"""Operators on the bits of numbers."""

from typing import Literal

import numpy as np

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator
from hybrid_ir import DType, Tensor


@onnx_operator("BitwiseAnd")
def bitwise_and(a: Tensor, b: Tensor) -> Tensor:
    return a & b


@onnx_operator("BitwiseOr")
def bitwise_or(a: Tensor, b: Tensor) -> Tensor:
    return a | b


@onnx_operator("BitwiseXor")
def bitwise_xor(a: Tensor, b: Tensor) -> Tensor:
    return a ^ b


@onnx_operator("BitwiseNot")
def bitwise_not(data: Tensor) -> Tensor:
    return ~data


@onnx_operator("BitShift")
def bit_shift(data: Tensor, count: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    """A count that is negative or too large shifts every bit out."""
    width = 8 * data.dtype.itemsize

    def shifted(op: str, x: Tensor) -> Tensor:
        return ir.where((count >= 0) & (count < width), ir.elementwise(op, x, count & (width - 1)), 0)

    if direction == "LEFT":
        return shifted("shl", data)
    # Between two inversions, the zeros that come in are copies of the sign.
    sign = -(data < 0).astype(data.dtype)
    return shifted("shr", data ^ sign) ^ sign


@onnx_operator("BitCast")
def bit_cast(data: Tensor, *, to: DType) -> Tensor:
    """A bool is the byte 0 or 1, and any other byte gives true."""
    byte = np.dtype("uint8")
    source = data.astype(byte) if data.dtype.kind == "b" else data
    return ir.Bitcast(byte if to.kind == "b" else to)(source).astype(to)
