"""Functions of two elements. Each comes for equal shapes, for shapes that broadcast, and for a number."""

import functools
from collections.abc import Callable, Sequence

import hybrid_ir as ir
from hybrid._ops import formulas
from hybrid._ops.registry import Attrs, operator
from hybrid._ops.shape_rules import Found, Known, all_alike, merged
from hybrid_ir import Tensor

Function = Callable[[Tensor, Tensor], Tensor]


def _same_shape(names: Sequence[str], summary: str, function: Function) -> None:
    def definition(lhs: Tensor, rhs: Tensor) -> Tensor:
        formulas.require_shape("rhs", rhs, lhs.shape)
        return function(lhs, rhs)

    definition.__doc__ = f"{summary.format('lhs', 'rhs')}, for arrays of one shape."
    operator(names[0], aliases=names[1:], input_shapes=all_alike)(definition)


def _broadcasting(names: Sequence[str], summary: str, function: Function) -> None:
    def definition(lhs: Tensor, rhs: Tensor) -> Tensor:
        return function(lhs, rhs)

    definition.__doc__ = f"{summary.format('lhs', 'rhs')}. The shapes broadcast."
    operator(names[0], aliases=names[1:])(definition)


def _with_number(names: Sequence[str], summary: str, function: Function, reflected: bool = False) -> None:
    def definition(data: Tensor, *, scalar: float = 1, is_int: bool = True) -> Tensor:
        # An integer array truncates the number, unless a graph file asks for floats.
        data = data if is_int or data.dtype.kind == "f" else data.astype("float64")
        if function is _power and not reflected and scalar in (1, 2, 3, 4):
            return data**scalar
        number = ir.like(scalar, data)
        return function(number, data) if reflected else function(data, number)

    definition.__doc__ = f"{summary.format(*(('scalar', 'data') if reflected else ('data', 'scalar')))}."
    operator(names[0], aliases=names[1:], input_shapes=all_alike)(definition)


def _modulo(a: Tensor, b: Tensor) -> Tensor:
    return ir.where(ir.equal(b, 0), 0, a % ir.where(ir.equal(b, 0), 1, b))


def _power(a: Tensor, b: Tensor) -> Tensor:
    return formulas.in_floats(ir.power, a, b)


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    formulas.same_dtype(a, b)
    # Squares of float32 cannot overflow float64.
    return ir.sqrt(a.astype("float64") ** 2 + b.astype("float64") ** 2).astype(a.dtype)


def _test(function: Function) -> Function:
    return lambda a, b: function(a, b).astype(a.dtype)


def _logical(op: str) -> Function:
    return _test(lambda a, b: ir.elementwise(op, ir.not_equal(a, 0), ir.not_equal(b, 0)))


# MXNet's word for each function, with its other word if it has two.
_FUNCTIONS: dict[tuple[str, ...], tuple[str, Function]] = {
    ("add", "plus"): ("`{} + {}`", lambda a, b: a + b),
    ("sub", "minus"): ("`{} - {}`", lambda a, b: a - b),
    ("mul",): ("`{} * {}`", lambda a, b: a * b),
    ("div",): ("`{} / {}`", lambda a, b: a / b),
    ("mod",): ("`{} % {}`, which has the divisor's sign and is 0 for a divisor of 0", _modulo),
    ("power",): ("`{} ** {}`", _power),
    ("maximum",): ("The larger of `{}` and `{}`", ir.maximum),
    ("minimum",): ("The smaller of `{}` and `{}`", ir.minimum),
    ("hypot",): ("`sqrt({} ** 2 + {} ** 2)`", _hypot),
    ("equal",): ("1 where `{} == {}`, else 0", _test(ir.equal)),
    ("not_equal",): ("1 where `{} != {}`, else 0", _test(ir.not_equal)),
    ("greater",): ("1 where `{} > {}`, else 0", _test(lambda a, b: a > b)),
    ("greater_equal",): ("1 where `{} >= {}`, else 0", _test(lambda a, b: a >= b)),
    ("lesser",): ("1 where `{} < {}`, else 0", _test(lambda a, b: a < b)),
    ("lesser_equal",): ("1 where `{} <= {}`, else 0", _test(lambda a, b: a <= b)),
    ("logical_and",): ("1 where neither `{}` nor `{}` is 0, else 0", _logical("and")),
    ("logical_or",): ("1 where `{}` or `{}` is not 0, else 0", _logical("or")),
    ("logical_xor",): ("1 where just one of `{}` and `{}` is 0, else 0", _logical("xor")),
}

for _words, (_summary, _function) in _FUNCTIONS.items():
    _word = _words[-1]
    # Files from MXNet 0.x spell them _Plus, _Not_Equal, _PlusScalar and _NotEqualScalar.
    _legacy = _word.title()
    _public = [f"elemwise_{_words[0]}"] if _words[0] in ("add", "sub", "mul", "div") else []
    _private = [*(f"_{word}" for word in _words), f"_{_legacy}", *(["_grad_add"] if _word == "plus" else [])]
    _same_shape([*_public, *_private], _summary, _function)
    _broadcasting([f"broadcast_{word}" for word in _words], _summary, _function)
    _with_number([f"_{_word}_scalar", f"_{_legacy.replace('_', '')}Scalar"], _summary, _function)
    if _word in ("minus", "div", "mod", "power"):
        _with_number([f"_r{_word}_scalar", f"_R{_legacy}Scalar"], _summary, _function, reflected=True)


@operator(aliases=["ElementWiseSum"], input_shapes=all_alike)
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
    if condition.shape == x.shape[:1]:
        condition = formulas.along(condition, 0, x.ndim)
    else:
        formulas.require_shape("condition", condition, x.shape)
    return ir.where(ir.not_equal(condition, 0), x, y)


@operator("_contrib_allclose")
def allclose(a: Tensor, b: Tensor, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True) -> Tensor:
    """An int32 1 if every element of `a` is within `atol + rtol * abs(b)` of `b`, else 0."""
    formulas.require_shape("b", b, a.shape)
    a, b = formulas.widened(a), formulas.widened(b)
    close = ir.equal(a, b) | ((abs(a - b) <= atol + rtol * abs(b)) & ir.equal(b - b, 0))
    if equal_nan:
        close = close | (ir.not_equal(a, a) & ir.not_equal(b, b))
    return ir.minimum(close.astype("int32").min(), 1).reshape((1,))


@operator(aliases=["all_finite"])
def multi_all_finite(*data: Tensor, num_arrays: int = 1) -> Tensor:
    """1 if no input holds NaN or infinity, else 0."""
    if len(data) != num_arrays:
        raise ir.ShapeError(f"num_arrays is {num_arrays}, but there are {len(data)} inputs")
    finite = [ir.equal((x - x).sum(), 0) for x in data]
    return functools.reduce(Tensor.__and__, finite).astype("float32").reshape((1,))
