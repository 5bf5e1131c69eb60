"""Functions of two elements. Each comes for equal shapes, for shapes that broadcast, and for a number."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import hybrid_ir as ir
from hybrid._ops import formulas, integers
from hybrid._ops.registry import Attrs, operator
from hybrid._ops.shape_rules import Found, Known, all_alike, merged
from hybrid_ir import Tensor

Function = Callable[[Tensor, Tensor], Tensor]


def _same_shape(names: Sequence[str], summary: str, function: Function, **facts: Any) -> None:
    def definition(lhs: Tensor, rhs: Tensor) -> Tensor:
        formulas.require_shape("rhs", rhs, lhs.shape)
        return function(lhs, rhs)

    definition.__doc__ = f"{summary.format('lhs', 'rhs')}, for arrays of one shape."
    operator(names[0], aliases=names[1:], input_shapes=all_alike, **facts)(definition)


def _broadcasting(names: Sequence[str], summary: str, function: Function, **facts: Any) -> None:
    def definition(lhs: Tensor, rhs: Tensor) -> Tensor:
        return function(lhs, rhs)

    definition.__doc__ = f"{summary.format('lhs', 'rhs')}. The shapes broadcast."
    operator(names[0], aliases=names[1:], **facts)(definition)


def _beside_number(word: str, data: Tensor, scalar: float) -> tuple[Tensor, Tensor]:
    """`data` and the number in one dtype. That is the dtype of `data`, unless the number would be lost in it."""
    dtype, is_test = data.dtype, (word,) in _TESTS
    if isinstance(scalar, ir.Extent):
        fits = abs(scalar) <= float(np.finfo(dtype).max) if dtype == "float16" else True
        if dtype.kind in "iu" or (dtype.kind == "b" and is_test):
            fits = word in ("plus", "minus", "mul") or integers.holds(dtype, scalar, scalar)
        data = data if fits else data.astype("float32" if dtype.kind == "f" else "int64")
    elif dtype == "float16":
        half = np.finfo(dtype)
        if abs(scalar) > float(half.max) or (0 < abs(scalar) < float(half.tiny) and not is_test):
            data = data.astype("float32")
    elif dtype.kind in "iu" or (dtype.kind == "b" and is_test):
        scalar = math.trunc(scalar) if math.isfinite(scalar) else scalar
        if word in ("plus", "minus", "mul") and math.isfinite(scalar):
            return data, ir.like(scalar, data)  # wrapping the number first gives the same bits
        if integers.holds(dtype, scalar, scalar):
            return data, ir.like(scalar, data)
        if dtype != "uint64" and integers.holds(np.dtype("int64"), scalar, scalar):
            data = data.astype("int64")
        elif is_test:
            # Every integer lies on the same side of such a number.
            data = ir.sign(data.astype("float64"))
        elif (word, scalar > 0) in (("minimum", True), ("maximum", False)) and not math.isnan(scalar):
            scalar = ir.highest(dtype) if scalar > 0 else ir.lowest(dtype)
        else:
            wanted = "uint64" if dtype == "uint64" else "integer"
            raise ir.ShapeError(f"the number {scalar} fits no {wanted}; cast the {dtype} array to a float dtype")
    return data, ir.like(scalar, data)


def with_number(word: str, function: Function, data: Tensor, scalar: float, reflected: bool) -> Tensor:
    """`function`, for which MXNet has this `word`, of an array and a number. The result may have a wider dtype."""
    if word == "power" and not reflected and not isinstance(scalar, ir.Extent):
        if scalar in (1, 2, 3, 4):
            return data**scalar
        if data.dtype.kind in "iu" and 0 <= scalar < 2**64:
            return integers.natural_power(data, int(scalar))
    array, number = _beside_number(word, data, scalar)
    return function(number, array) if reflected else function(array, number)


def _with_number(names: Sequence[str], word: str, summary: str, function: Function, reflected: bool = False) -> None:
    def definition(data: Tensor, *, scalar: float = 1, is_int: bool = True) -> Tensor:
        # An integer array truncates the number, unless a graph file asks for floats.
        data = data if is_int or data.dtype.kind == "f" else data.astype("float64")
        return with_number(word, function, data, scalar, reflected).astype(data.dtype)

    definition.__doc__ = f"{summary.format(*(('scalar', 'data') if reflected else ('data', 'scalar')))}."
    stem = names[0] if (word,) in _TESTS else names[0].replace("_scalar", "scalar")
    operator(names[0], aliases=names[1:], input_shapes=all_alike, node_stem=stem, takes_extents=["scalar"])(definition)


def modulo(a: Tensor, b: Tensor) -> Tensor:
    return ir.where(ir.equal(b, 0), 0, a % ir.where(ir.equal(b, 0), 1, b))


def power(a: Tensor, b: Tensor) -> Tensor:
    formulas.same_dtype(a, b)
    return integers.power(a, b) if a.dtype.kind in "iu" else formulas.in_floats(ir.power, a, b)


def hypot(a: Tensor, b: Tensor) -> Tensor:
    formulas.same_dtype(a, b)
    if a.dtype == "float64":
        # A power of two keeps the squares in range, and changes no digit.
        larger = ir.maximum(abs(a), abs(b))
        scale = ir.where(larger > 1e150, 2.0**-600, ir.where(larger < 1e-150, 2.0**600, ir.like(1, a)))
        return ir.sqrt((a * scale) ** 2 + (b * scale) ** 2) / scale
    # Squares of float32 cannot overflow float64.
    return ir.sqrt(a.astype("float64") ** 2 + b.astype("float64") ** 2).astype(a.dtype)


def log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    # `maximum` and `minimum` would both give a tie's gradient to `a`.
    high, low = ir.where(a >= b, a, b), ir.where(a >= b, b, a)
    gap = ir.where(ir.equal(low, high) & ir.equal(abs(high), math.inf), -math.inf, low - high)
    return high + ir.elementwise("log1p", ir.exp(gap))


def logical(op: str) -> Function:
    """The primitive `op` on whether elements are not 0."""
    return lambda a, b: ir.elementwise(op, ir.not_equal(a, 0), ir.not_equal(b, 0))


def _test(function: Function) -> Function:
    return lambda a, b: function(a, b).astype(a.dtype)


# MXNet's word for each function, with its other word if it has two.
_FUNCTIONS: dict[tuple[str, ...], tuple[str, Function]] = {
    ("add", "plus"): ("`{} + {}`", lambda a, b: a + b),
    ("sub", "minus"): ("`{} - {}`", lambda a, b: a - b),
    ("mul",): ("`{} * {}`", lambda a, b: a * b),
    ("div",): ("`{} / {}`", lambda a, b: a / b),
    ("mod",): ("`{} % {}`, which has the divisor's sign and is 0 for a divisor of 0", modulo),
    ("power",): ("`{} ** {}`", power),
    ("maximum",): ("The larger of `{}` and `{}`", ir.maximum),
    ("minimum",): ("The smaller of `{}` and `{}`", ir.minimum),
    ("hypot",): ("`sqrt({} ** 2 + {} ** 2)`", hypot),
}
_TESTS: dict[tuple[str, ...], tuple[str, Function]] = {
    ("equal",): ("1 where `{} == {}`, else 0", _test(ir.equal)),
    ("not_equal",): ("1 where `{} != {}`, else 0", _test(ir.not_equal)),
    ("greater",): ("1 where `{} > {}`, else 0", _test(lambda a, b: a > b)),
    ("greater_equal",): ("1 where `{} >= {}`, else 0", _test(lambda a, b: a >= b)),
    ("lesser",): ("1 where `{} < {}`, else 0", _test(lambda a, b: a < b)),
    ("lesser_equal",): ("1 where `{} <= {}`, else 0", _test(lambda a, b: a <= b)),
    ("logical_and",): ("1 where neither `{}` nor `{}` is 0, else 0", _test(logical("and"))),
    ("logical_or",): ("1 where `{}` or `{}` is not 0, else 0", _test(logical("or"))),
    ("logical_xor",): ("1 where just one of `{}` and `{}` is 0, else 0", _test(logical("xor"))),
}


def _define(words: Sequence[str], summary: str, function: Function) -> None:
    word = words[-1]
    is_basic = word in ("plus", "minus", "mul", "div")
    # Files from MXNet 0.x spell them _Plus, _Not_Equal, _PlusScalar and _NotEqualScalar.
    legacy = word.title()
    public = [f"elemwise_{words[0]}"] if is_basic else []
    same_shape = [*public, *(f"_{each}" for each in words), f"_{legacy}", *(["_grad_add"] if word == "plus" else [])]
    broadcasting = [f"broadcast_{each}" for each in words]
    if word.startswith("logical"):  # MXNet's symbols have no Python arithmetic for these
        _same_shape(same_shape, summary, function)
        _broadcasting(broadcasting, summary, function)
    else:
        _same_shape(same_shape, summary, function, broadcasting_twin=broadcasting[0])
        _broadcasting(
            broadcasting,
            summary,
            function,
            same_shape_twin=same_shape[0],
            node_stem=f"_{word}",
            serves_for_numbers=is_basic,
            gains=["lhs", "rhs"] if word == "mul" else (),
        )
    _with_number([f"_{word}_scalar", f"_{legacy.replace('_', '')}Scalar"], word, summary, function)
    if word in ("minus", "div", "mod", "power"):
        _with_number([f"_r{word}_scalar", f"_R{legacy}Scalar"], word, summary, function, reflected=True)


for _words, (_summary, _function) in (_FUNCTIONS | _TESTS).items():
    _define(_words, _summary, _function)


@operator(aliases=["ElementWiseSum"], input_shapes=all_alike, in_float32=True, writes_num_args=True)
def add_n(*args: Tensor) -> Tensor:
    """The sum of any number of arrays of one shape."""
    for position, x in enumerate(args):
        formulas.require_shape(f"input {position}", x, args[0].shape)
    return functools.reduce(Tensor.__add__, args)


def _where_shapes(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    return dict.fromkeys(("x", "y"), merged([*inputs[1:], *outputs]))


@operator(input_shapes=_where_shapes)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """`x` where `condition` is not 0, and `y` elsewhere. A condition with one axis chooses whole rows."""
    formulas.require_shape("y", y, x.shape)
    if condition.ndim == 1 and condition.shape == x.shape[:1]:
        condition = formulas.along(condition, 0, x.ndim)
    else:
        formulas.require_shape("condition", condition, x.shape)
    return ir.where(ir.not_equal(condition, 0), x, y)


def is_close(a: Tensor, b: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    if a.dtype.kind == b.dtype.kind == "i" or a.dtype == b.dtype == "uint64":
        close = abs(integers.difference(a, b)) <= atol + rtol * abs(b.astype("float64"))
    else:
        a, b = formulas.widened(a), formulas.widened(b)
        close = ir.equal(a, b) | ((abs(a - b) <= atol + rtol * abs(b)) & ir.equal(b - b, 0))
    return close | (ir.not_equal(a, a) & ir.not_equal(b, b)) if equal_nan else close


@operator("_contrib_allclose")
def allclose(a: Tensor, b: Tensor, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True) -> Tensor:
    """An int32 1 if every element of `a` is within `atol + rtol * abs(b)` of `b`, else 0."""
    formulas.require_shape("b", b, a.shape)
    return ir.minimum(is_close(a, b, rtol, atol, equal_nan).astype("int32").min(), 1).reshape((1,))


@operator(aliases=["all_finite"])
def multi_all_finite(*data: Tensor, num_arrays: int = 1) -> Tensor:
    """1 if no input holds NaN or infinity, else 0."""
    if len(data) != num_arrays:
        raise ir.ShapeError(f"num_arrays is {num_arrays}, but there are {len(data)} inputs")
    finite = [ir.equal((x - x).sum(), 0) for x in data]
    return functools.reduce(Tensor.__and__, finite).astype("float32").reshape((1,))
