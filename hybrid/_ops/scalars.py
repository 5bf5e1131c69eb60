"""Arithmetic on numbers that may be extents, without pinning them. What is fixed stays a Python number."""

import math
from collections.abc import Sequence

import numpy.typing as npt

import hybrid_ir as ir
from hybrid_ir import Operand, Tensor


def real(number: float) -> Operand:
    """For a quotient or any other step that leaves the integers. What varies becomes a float64 scalar."""
    return ir.constant(number, "float64") if isinstance(number, ir.Extent) else number


def root(extent: int) -> Operand:
    number = real(extent)
    return ir.sqrt(number) if isinstance(number, Tensor) else math.sqrt(number)


def cast(number: Operand, dtype: npt.DTypeLike) -> Tensor:
    return number.astype(dtype) if isinstance(number, Tensor) else ir.constant(number, dtype)


def ratio(dividend: float, divisor: float, dtype: npt.DTypeLike) -> Tensor:
    return cast(real(dividend) / real(divisor), dtype)


def vector(numbers: Sequence[Operand], dtype: npt.DTypeLike) -> Tensor:
    if any(isinstance(number, Tensor | ir.Extent) for number in numbers):
        return ir.stack([cast(number, dtype) for number in numbers])
    return ir.constant(numbers, dtype)


def are_whole(*numbers: float) -> bool:
    return all(isinstance(number, ir.Extent) or float(number).is_integer() for number in numbers)


def whole(number: float) -> int:
    return number if isinstance(number, ir.Extent) else int(number)


def unless_zero(code: int, default: int) -> int:
    """`code or default`. A code that varies needs no guard against the zeros that it shares with `default`."""
    factor = ir.exact_quotient(code, default)
    if ir.varies(code) and (ir.exact_quotient(default, code) is not None or (factor is not None and factor > 0)):
        return code
    return code or default
