"""The instructions for each operation of the kernel IR. None may trap, whatever its operands hold."""

from collections.abc import Sequence

from hybrid_codegen.emit.builder import Builder, Value, integer, literal, scalar_type
from hybrid_ir import DType

_FLOAT = {
    **{op: f"f{op}" for op in ("add", "sub", "mul", "div")},
    **{"lt": "fcmp olt", "le": "fcmp ole", "eq": "fcmp oeq", "ne": "fcmp une"},
}
_INTEGER = {
    **{op: op for op in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{"shr": "lshr", "eq": "icmp eq", "ne": "icmp ne"},
}
_INTRINSICS = {
    **{op: op for op in ("floor", "ceil", "trunc", "rint", "sqrt", "copysign")},
    **{"abs": "fabs", "fma": "fmuladd"},
}


def compute(builder: Builder, op: str, dtype: DType, operands: Sequence[Value]) -> Value:
    """`dtype` is that of the operands, which all have the same lanes."""
    if op == "select":
        return builder.select(*operands)
    return (_float if dtype.kind == "f" else _integer)(builder, op, dtype, operands)


def _float(builder: Builder, op: str, dtype: DType, operands: Sequence[Value]) -> Value:
    a = operands[0]
    if op in _FLOAT:
        return builder.binary(_FLOAT[op], *operands)
    if op in _INTRINSICS:
        return builder.intrinsic(_INTRINSICS[op], *operands)
    if op == "neg":
        return builder.pure(f"fneg {a}", a.scalar, a.lanes, a)
    if op == "larger":  # as max, but it passes over a NaN in the second operand
        return builder.select(builder.binary("fcmp ogt", operands[1], a), operands[1], a)
    if op in ("max", "min"):
        b = operands[1]
        # One instruction, which keeps a NaN in `a`. A NaN in `b` needs a second look, unless `b` is a known number.
        best = builder.select(builder.binary("fcmp ogt" if op == "max" else "fcmp olt", b, a), b, a)
        known = not b.text.startswith("%") and "0x7ff8" not in b.text
        return best if known else builder.select(builder.binary("fcmp uno", b, b), b, best)
    function = _library_name(op, dtype)
    if not a.lanes:
        return builder.call(function, *operands)
    result = Value("poison", a.scalar, a.lanes)
    for lane in range(a.lanes):
        result = builder.insert(result, builder.call(function, *(builder.extract(x, lane) for x in operands)), lane)
    return result


def _library_name(op: str, dtype: DType) -> str:
    return {"rem": "fmod"}.get(op, op) + ("f" if dtype == "float32" else "")


def patched(builder: Builder, op: str, dtype: DType, is_rare: Value, argument: Value, usual: Value) -> Value:
    """See `expr.Patched`."""
    function, lanes, scalar, result = _library_name(op, dtype), usual.lanes, usual.scalar, [usual]

    def call(x: Value) -> Value:
        return builder.here(builder.call_text(function, scalar, [x]), scalar)

    with builder.hoisted(is_rare, argument, usual):
        # A lane that is not in use may be poison, on which nothing may branch.
        is_rare = builder.here(f"freeze {is_rare}", "i1", lanes)
        if not lanes:
            with builder.when(is_rare, result, rarely=True):
                result[0] = call(argument)
            return result[0]
        bits = builder.here(f"bitcast {is_rare} to i{lanes}", f"i{lanes}")
        any_is_rare = builder.binary("icmp ne", bits, integer(0, bits.scalar))
        with builder.when(any_is_rare, result, rarely=True):
            # A loop, since a call for each lane would make this branch most of the kernel.
            with builder.loop(integer(0), integer(lanes), 1, result) as lane:
                exact = call(builder.here(f"extractelement {argument}, {lane}", scalar))
                result[0] = builder.here(f"insertelement {result[0]}, {exact}, {lane}", scalar, lanes)
            result[0] = builder.select(is_rare, result[0], usual)
    return result[0]


def _integer(builder: Builder, op: str, dtype: DType, operands: Sequence[Value]) -> Value:
    a, sign = operands[0], "s" if dtype.kind == "i" else "u"
    zero, one, minus_one = (builder.splat(literal(number, dtype), a.lanes) for number in (0, 1, -1))
    if op == "add" and dtype.kind == "b":
        op = "or"
    if op in _INTEGER:
        return builder.binary(_INTEGER[op], *operands)
    if op in ("lt", "le"):
        return builder.binary(f"icmp {sign}{op}", *operands)
    if op in ("max", "min"):
        return builder.intrinsic(sign + op, *operands)
    if op == "fma":
        return _integer(builder, "add", dtype, [builder.binary("mul", a, operands[1]), operands[2]])
    negated = builder.binary("sub", zero, a)
    if op == "neg":
        return negated
    if op == "abs":
        return builder.intrinsic("smax", a, negated) if sign == "s" else a
    # Dividing by 0, or the lowest integer by -1, would stop the process.
    b = operands[1]
    by_zero = builder.binary("icmp eq", b, zero)
    by_minus_one = builder.binary("icmp eq", b, minus_one) if sign == "s" else by_zero
    safe = builder.select(builder.binary("or", by_zero, by_minus_one), one, b)
    result = builder.binary(sign + op, a, safe)
    return result if op == "rem" else builder.select(by_zero, zero, builder.select(by_minus_one, negated, result))


def cast(builder: Builder, value: Value, source: DType, target: DType) -> Value:
    scalar, signed = scalar_type(target), source.kind == "i"
    if scalar == value.scalar:
        return value
    wider = target.itemsize > source.itemsize or source.kind == "b"
    if source.kind == target.kind == "f":
        op = "fpext" if wider else "fptrunc"
    elif source.kind == "f":
        op = "fptosi" if target.kind == "i" else "fptoui"
    elif target.kind == "f":
        op = "sitofp" if signed else "uitofp"
    else:
        op = "trunc" if not wider else "sext" if signed else "zext"
    return builder.convert(op, value, scalar)
