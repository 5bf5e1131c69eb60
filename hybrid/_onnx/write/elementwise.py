"""The rules for arithmetic, selection and casts."""

import numpy as np

import hybrid_ir as ir
from hybrid._onnx.write import functions
from hybrid._onnx.write.calls import call, common, comparable, from_comparable, is_nan, known, number, spell
from hybrid_ir import Tensor

_OPERATORS = {
    "add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "pow": "Pow", "max": "Max", "min": "Min",
    "lt": "Less", "le": "LessOrEqual", "eq": "Equal", "and": "BitwiseAnd", "or": "BitwiseOr", "xor": "BitwiseXor",
    "neg": "Neg", "abs": "Abs", "floor": "Floor", "ceil": "Ceil", "rint": "Round", "sqrt": "Sqrt", "exp": "Exp",
    "log": "Log", "tanh": "Tanh", "erf": "Erf", "sin": "Sin", "cos": "Cos", "tan": "Tan", "asin": "Asin",
    "acos": "Acos", "atan": "Atan", "sinh": "Sinh", "cosh": "Cosh", "asinh": "Asinh", "acosh": "Acosh",
    "atanh": "Atanh",
}  # fmt: skip
_ON_BOOLS = {"add": "Or", "max": "Or", "or": "Or", "mul": "And", "min": "And", "and": "And", "xor": "Xor", "ne": "Xor"}


@spell.register
def _elementwise(primitive: ir.Elementwise, result: Tensor, *operands: Tensor) -> Tensor:
    op, first = primitive.op, operands[0]
    on_kind = _on_bools if first.dtype.kind == "b" else _on_floats if first.dtype.kind == "f" else _on_integers
    if (special := on_kind(op, result, *operands)) is not None:
        return special
    if op == "ne":
        return call("Not", ir.equal(*operands))
    return call(_OPERATORS[op], *operands, shape=result.shape, dtype=result.dtype)


def _on_bools(op: str, result: Tensor, a: Tensor, b: Tensor) -> Tensor | None:
    if op == "xor" and not b.ndim and number(b):
        return call("Not", a)
    if op in ("lt", "le"):
        return ~a & b if op == "lt" else ~a | b
    return call(_ON_BOOLS[op], a, b, shape=result.shape) if op in _ON_BOOLS else None


def _on_floats(op: str, result: Tensor, x: Tensor, *others: Tensor) -> Tensor | None:
    if op == "ne" and x is others[0]:
        return is_nan(x)
    if op == "rem":
        return call("Mod", x, *others, shape=result.shape, fmod=1)
    if op in functions.NOT_IN_ONNX:
        return functions.NOT_IN_ONNX[op](x.astype(np.promote_types(x.dtype, "float32"))).astype(x.dtype)
    return functions.IN_FLOAT64[op](x) if x.dtype == "float64" and op in functions.IN_FLOAT64 else None


def _on_integers(op: str, result: Tensor, a: Tensor, *others: Tensor) -> Tensor | None:
    if not others:
        return 0 - a if op == "neg" and a.dtype.kind == "u" else None
    (b,) = others
    if op == "div":
        return _quotient(a, b, result.shape)
    if op == "rem":
        # ONNX Runtime's `Mod` goes through floats, which round large integers.
        return a - a / b * b if _is_plain_divisor(b) else ir.where(ir.equal(b, 0), 0, a - a / b * b)
    if op in ("shl", "shr"):
        unsigned = np.dtype(f"u{a.dtype.itemsize}")
        a, b = (x.astype(unsigned).astype(np.promote_types(unsigned, "uint32")) for x in (a, b))
        direction = "LEFT" if op == "shl" else "RIGHT"
        return call("BitShift", a, b, shape=result.shape, direction=direction).astype(result.dtype)
    if op in ("max", "min") and a.dtype != common(a).dtype:
        return from_comparable(ir.elementwise(op, comparable(a), comparable(b)), a.dtype)
    return None


def _is_plain_divisor(divisor: Tensor) -> bool:
    """Dividing by 0 stops a runtime, and so does dividing the least integer by -1."""
    values = known(divisor)
    return values is not None and not np.isin(values, (0, -1)).any()


def _quotient(a: Tensor, b: Tensor, shape: ir.Shape) -> Tensor:
    if _is_plain_divisor(b):
        return call("Div", a, b, shape=shape)
    # For both of those, the product is the answer.
    special = ir.equal(b, 0) | ir.equal(b, -1) if b.dtype.kind == "i" else ir.equal(b, 0)
    return ir.where(special, a * b, call("Div", a, ir.where(special, 1, b), shape=shape))


@spell.register
def _select(primitive: ir.Select, result: Tensor, condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    if result.dtype.kind == "b":
        return (condition & chosen) | (~condition & otherwise)
    chosen, otherwise = common(chosen), common(otherwise)
    return call("Where", condition, chosen, otherwise, shape=result.shape, dtype=chosen.dtype).astype(result.dtype)


@spell.register
def _cast(primitive: ir.Cast, result: Tensor, data: Tensor) -> Tensor:
    target = primitive.dtype
    if data.dtype.kind == "f" and target.kind in "iu":
        # ONNX leaves open what becomes of NaN and of numbers out of range.
        data = data.astype(np.promote_types(data.dtype, "float32"))
        target = ir.saturating_dtype(target)
        low, high = (ir.like(limit, data) for limit in ir.integer_limits(data.dtype, target))
        data = call("Clip", ir.where(is_nan(data), 0, data), low, high)
    return call("Cast", data, dtype=target, to=target).astype(primitive.dtype)


@spell.register
def _bitcast(primitive: ir.Bitcast, result: Tensor, data: Tensor) -> Tensor:
    if data.dtype == result.dtype or "f" not in (data.dtype.kind, result.dtype.kind):
        return data.astype(result.dtype)
    return call("BitCast", data, dtype=result.dtype, to=result.dtype)
