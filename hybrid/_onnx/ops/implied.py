"""The nodes that a file implies. They also stand between ONNX's 0-d tensors and NDArrays, which have an axis."""

from typing import Any

import hybrid_ir as ir
from hybrid._onnx.operators import OWN, onnx_operator
from hybrid._ops import OpContext
from hybrid_ir import Tensor


@onnx_operator("Input", domain=OWN)
def checked_input(data: Tensor, *, name: str, dtype: Any, shape: Any) -> Tensor:
    if dtype is not None and data.dtype != dtype:
        raise ir.ShapeError(f"the input {name!r:.100} must be {dtype}, not {data.dtype}; make it with dtype='{dtype}'")
    if shape is None or not (shape or data.ndim):
        return data
    extents = shape or (1,)
    if len(extents) != data.ndim or any(
        isinstance(x, int) and x != y for x, y in zip(extents, data.shape, strict=True)
    ):
        wanted = ", ".join("any" if extent is None else str(extent) for extent in extents)
        raise ir.ShapeError(f"the input {name!r:.100} must have the shape ({wanted:.300}), not {data.shape}")
    return data if shape else data.reshape(())


@onnx_operator("Output", domain=OWN)
def output(data: Tensor) -> Tensor:
    return data.reshape(data.shape or (1,))


@onnx_operator("Constant", domain=OWN)
def constant(*, value: Any) -> Tensor:
    return ir.constant(value)


@onnx_operator("Narrowed", domain=OWN)
def narrowed(data: Tensor, *, type_name: str) -> Tensor:
    """The nearest values that one of the types of `narrow.py` has, in the dtype that holds it."""
    if type_name == "bfloat16":
        return data.astype(ir.bfloat16()).astype(data.dtype)
    count = 1 << int(type_name[-1])
    low = 0 if data.dtype.kind == "u" else -count // 2
    return data.clip(low, low + count - 1)


@onnx_operator("Call", domain=OWN)
def call(*inputs: Tensor | None, body: Any, context: OpContext) -> list[Tensor]:
    results: list[Tensor] = body(inputs, context)
    return results
