"""Einsum."""

from hybrid._onnx.operators import onnx_operator
from hybrid._ops.einsum import einsum
from hybrid_ir import Tensor


@onnx_operator("Einsum")
def summed_products(first: Tensor, *others: Tensor, equation: str) -> Tensor:
    return einsum(equation, first, *others)
