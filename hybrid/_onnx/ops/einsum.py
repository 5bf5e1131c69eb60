"""Einsum."""

from hybrid._onnx.operators import onnx_operator
from hybrid._ops.einsum import parse, sum_of_products
from hybrid_ir import Tensor


@onnx_operator("Einsum")
def einsum(first: Tensor, *others: Tensor, equation: str) -> Tensor:
    operands = [first, *others]
    return sum_of_products(operands, *parse(equation, [x.shape for x in operands]))
