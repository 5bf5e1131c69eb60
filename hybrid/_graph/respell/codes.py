"""What integer products do to the bits of their codes, as arithmetic. MXNet and ONNX's older opsets have no `xor`."""

import hybrid_ir as ir
from hybrid._graph.respell.arithmetic import number_in
from hybrid_ir import Tensor

_XOR = ir.Elementwise("xor")
_HALF_RANGE = 128


def with_other_sign(codes: Tensor) -> Tensor:
    """Codes of int8 as uint8 or the reverse, moved by half their range so that they keep their order."""
    if (source := _before_sign_change(codes)) is not None:
        return source
    wide = codes.astype("int32")
    return (wide + _HALF_RANGE).astype("uint8") if codes.dtype == "int8" else (wide - _HALF_RANGE).astype("int8")


def _before_sign_change(codes: Tensor) -> Tensor | None:
    if codes.node.primitive != _XOR:
        return None
    cast, mask = codes.node.operands
    if not isinstance(cast.node.primitive, ir.Cast) or not ir.same(cast.shape, codes.shape):
        return None
    (source,) = cast.node.operands
    changes_sign = {source.dtype.name, codes.dtype.name} == {"int8", "uint8"}
    return source if changes_sign and number_in(mask) in (_HALF_RANGE, -_HALF_RANGE) else None


def without_xor(tensor: Tensor) -> Tensor | None:
    """For codes that change their sign, or that are padded with their zero point. None for anything else."""
    if tensor.node.primitive != _XOR or tensor.dtype not in ("int8", "uint8"):
        return None
    if (source := _before_sign_change(tensor)) is not None:
        return with_other_sign(source)
    padded, zero = tensor.node.operands
    if not isinstance(pad := padded.node.primitive, ir.Pad) or pad.fill:
        return None
    (inner,) = padded.node.operands
    if inner.node.primitive != _XOR or inner.node.operands[1] is not zero:
        return None
    codes, zero = inner.node.operands[0].astype("int32"), zero.astype("int32")
    return (pad(codes - zero) + zero).astype(tensor.dtype)
