"""Functions of two elements. Each comes for two arrays, and for an array and a Python number on either side."""

import re
from typing import Any, NamedTuple

import hybrid_ir as ir
from hybrid._ops import binary, formulas, scalars
from hybrid._ops.binary import Function
from hybrid._ops.numpy import gaps, promotion
from hybrid._ops.numpy.defining import always, numpy_operator
from hybrid._ops.registry import Attrs, DTypeRule
from hybrid._ops.shape_rules import all_alike
from hybrid_ir import Tensor


class Binary(NamedTuple):
    """The operators for two arrays, for a number on the right, and for one on the left."""

    arrays: str
    scalar: str
    reflected: str


BINARY: dict[str, Binary] = {}
# MXNet's classic words, where they differ, since they decide what becomes of a number that the dtype cannot hold.
_WORDS = {"add": "plus", "subtract": "minus", "multiply": "mul", "less": "lesser", "less_equal": "lesser_equal"}


def _as_mxnet_reads(texts: Attrs, version: int) -> dict[str, Any]:
    """MXNet calls the number of `3 * x` a float, like that of `x * 3.0`. Our files cast to mean floats."""
    is_whole = re.fullmatch(r"-?\d+(\.0)?", texts.get("scalar", ""))
    return {**texts, "is_int": "None"} if is_whole and texts.get("is_int") == "False" else dict(texts)


def _always_chooses(name: str, number: float) -> bool:
    """Whether a number beyond the range of the array beside it would be the result, and so wrap around."""
    return (name in ("maximum", "fmax") and number > 0) or (name in ("minimum", "fmin") and number < 0)


def define(name: str, summary: str, function: Function, dtypes: DTypeRule, mirror: str = "", **facts: Any) -> None:
    """`mirror` names the function that gives the same with its operands swapped, if there is one."""

    def of_arrays(lhs: Tensor, rhs: Tensor) -> Tensor:
        return function(lhs, rhs)

    def define_with_number(operator: str, reflected: bool) -> None:
        def with_number(data: Tensor, *, scalar: float = 1, is_int: bool | None = None) -> Tensor:
            result = binary.with_number(_WORDS.get(name, name), function, data, scalar, reflected)
            if result.dtype != data.dtype and data.dtype.kind in "iu" and _always_chooses(name, scalar):
                raise ir.ShapeError(f"the number {scalars.whole(scalar)} does not fit {data.dtype}; cast the array")
            return result if result.dtype.kind == "b" else result.astype(data.dtype)

        with_number.__doc__ = f"{summary.format(*(('scalar', 'data') if reflected else ('data', 'scalar')))}."
        own = {"operand_dtypes": dtypes, "input_shapes": all_alike, "takes_extents": ["scalar"]}
        numpy_operator(operator, upgrade=_as_mxnet_reads, **own, **facts)(with_number)

    names = BINARY[name] = Binary(f"_npi_{name}", f"_npi_{name}_scalar", f"_npi_{mirror or f'r{name}'}_scalar")
    of_arrays.__doc__ = f"{summary.format('lhs', 'rhs')}. The shapes broadcast."
    gains = ["lhs", "rhs"] if name == "multiply" else ()
    # A known exponent has cheaper code, which rounds otherwise.
    numpy_operator(names.arrays, operand_dtypes=dtypes, serves_for_numbers=name != "power", gains=gains, **facts)(
        of_arrays
    )
    define_with_number(names.scalar, False)
    if not mirror:
        define_with_number(names.reflected, True)


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    return formulas.in_floats(Tensor.__mod__, a, b) if a.dtype.kind == "f" else binary.modulo(a, b)


def _floored_floats(a: Tensor, b: Tensor) -> Tensor:
    """From the remainder, since `a / b` may round up to a whole number that the true quotient lies below."""
    rest = ir.elementwise("rem", a, b)
    quotient = ir.elementwise("rint", (a - rest) / b)
    below = ir.not_equal(rest, 0) & ((rest < 0) ^ (b < 0))
    return ir.stop_gradient(ir.where(ir.equal(b, 0), a / b, quotient - below.astype(a.dtype)))


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "f":
        return formulas.in_floats(_floored_floats, a, b)
    below = ir.not_equal(ir.elementwise("rem", a, b), 0) & ((a < 0) ^ (b < 0))
    return a / b - below.astype(a.dtype)


define("add", "`{} + {}`", Tensor.__add__, promotion.common, "add")
define("subtract", "`{} - {}`", Tensor.__sub__, promotion.common)
define("multiply", "`{} * {}`", Tensor.__mul__, promotion.common, "multiply")
define("true_divide", "`{} / {}`", Tensor.__truediv__, promotion.floating)
define("floor_divide", "`{} // {}`", _floor_divide, promotion.numeric, respelled=always)
define("mod", "`{} % {}`, which has the divisor's sign", _remainder, promotion.numeric)
# MXNet raises integers to powers in float32.
define("power", "`{} ** {}`", binary.power, promotion.numeric, respelled=gaps.unless_on_floats)
define("maximum", "The larger of `{}` and `{}`", ir.maximum, promotion.common, "maximum", respelled=gaps.on_booleans)
define("minimum", "The smaller of `{}` and `{}`", ir.minimum, promotion.common, "minimum", respelled=gaps.on_booleans)

define("equal", "`{} == {}`", ir.equal, promotion.compared, "equal")
define("not_equal", "`{} != {}`", ir.not_equal, promotion.compared, "not_equal")
define("less", "`{} < {}`", Tensor.__lt__, promotion.compared, "greater")
define("less_equal", "`{} <= {}`", Tensor.__le__, promotion.compared, "greater_equal")
define("greater", "`{} > {}`", Tensor.__gt__, promotion.compared, "less")
define("greater_equal", "`{} >= {}`", Tensor.__ge__, promotion.compared, "less_equal")

define("bitwise_and", "`{} & {}`", Tensor.__and__, promotion.common, "bitwise_and", respelled=gaps.on_booleans)
define("bitwise_or", "`{} | {}`", Tensor.__or__, promotion.common, "bitwise_or", respelled=gaps.on_booleans)
define("bitwise_xor", "`{} ^ {}`", Tensor.__xor__, promotion.common, "bitwise_xor", respelled=gaps.on_booleans)
