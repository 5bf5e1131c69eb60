"""Functions of elements, casts and reductions."""

import numpy as np

from random_programs.scope import DTYPES, FLOATS, require

_OF_FLOATS = (
    *(f"F.{name}({{0}})" for name in ("tanh", "sigmoid", "erf", "sin", "cos", "softsign", "floor", "ceil")),
    "F.exp(F.tanh({0}))",
    "F.log(1 + F.square({0}))",
    "F.sqrt(F.abs({0}) + 0.5)",
    *(f"(F.abs({{0}}) + 0.5) ** {exponent}" for exponent in (-2, -0.5, 0.3, 1.5)),
    "F.arctan({0})",
    "F.sinh(F.tanh({0}))",
    "{0} * 0.5 + 1",
    "F.relu({0} - 0.125)",
)
_OF_INTEGERS = ("{0} / {1}", "{0} % {1}")
_OF_NUMBERS = ("F.relu({0})", "F.abs({0})", "F.negative({0})", "F.clip({0}, 0, 2)", "{0} * {1}", "{1} - {0}")
_TESTS = ("greater", "lesser_equal", "equal", "not_equal", "logical_xor")


def unary(s, x):
    forms = ("F.logical_not({0})", "F.BlockGrad({0})")
    if x.dtype != "bool":
        forms += 2 * (_OF_NUMBERS + (_OF_FLOATS if x.is_float else _OF_INTEGERS))
    return s.let(s.pick(*forms).format(x, s.number(x.dtype)))


def _broadcast_partner(s, x):
    return s.partner(s.pick(x.shape, tuple(s.pick(extent, 1) for extent in x.shape[s.axis(x) :])), x.dtype)


def binary(s, x):
    forms = ("F.broadcast_maximum({}, {})", "F.broadcast_minimum({1}, {0})")
    if x.dtype != "bool":
        forms += ("{} + {}", "{} + {}", "{1} - {0}", "{} * {}")
        forms += (
            ("{} * F.tanh({})", "{} / (2 + F.sin({}))", "(2 + F.cos({})) ** F.tanh({})") if x.is_float else _OF_INTEGERS
        )
    return s.let(s.pick(*forms).format(x, _broadcast_partner(s, x)))


def compare(s, x):
    return s.let(f"F.broadcast_{s.pick(*_TESTS)}({x}, {_broadcast_partner(s, x)})")


def select(s, x):
    condition = s.cast(s.fresh(x.shape, "bool"), s.pick(*DTYPES))
    if x.dtype != "bool" and s.chance(0.5):
        condition = s.let(f"F.broadcast_greater({x}, {_broadcast_partner(s, x)})")
    return s.let(f"F.where({condition}, {x}, {s.partner(x.shape, x.dtype)})")


def cast(s, x):
    return s.cast(x, s.pick(*(dtype for dtype in DTYPES + FLOATS if dtype != x.dtype)))


def bitcast(s, x):
    """A float's bits are not decided where it may have been rounded, so floats come from integers and go back."""
    require(not x.is_float and x.dtype != "bool")
    alike = [dtype for dtype in DTYPES[:-1] if np.dtype(dtype).itemsize == np.dtype(x.dtype).itemsize]
    dtype = s.pick(*alike)
    if dtype not in FLOATS:
        return s.let(f"F.bitcast({x}, dtype={dtype!r})")
    one = int(np.ones((), dtype).view(x.dtype))
    floats = s.let(f"F.bitcast({x} % 1000 + {one}, dtype={dtype!r})")
    return s.pick(floats, s.let(f"F.bitcast({floats}, dtype={x.dtype!r})"))


def quantize(s, x):
    """The gradient passes through the integers."""
    require(x.is_float)
    return s.let(f"({x} * 4).astype({s.pick('int32', 'int64')!r}).astype({x.dtype!r}) * 2")


def reduce(s, x):
    axes = tuple(sorted(s.random.sample(range(x.ndim), s.pick(1, s.random.randint(1, x.ndim)))))
    forms = ("F.max({}", "F.min({}")
    if x.dtype != "bool":
        forms += ("F.sum({}", "F.sum({}")
    if x.is_float:
        forms += ("F.mean({}", "F.mean({}", "F.prod(1 + F.tanh({}) / 64")
    return s.let(f"{s.pick(*forms).format(x)}, axis={axes}, keepdims={s.chance(0.5)})")


def along_an_axis(s, x):
    require(x.dtype != "bool")
    return s.let(f"F.{s.pick('softmax', 'log_softmax', 'cumsum') if x.is_float else 'cumsum'}({x}, axis={s.axis(x)})")


def sort(s, x):
    axis = s.axis(x)
    k = s.random.randint(1, s.pick(x.shape[axis], min(x.shape[axis], 12)))  # few of many are selected, not sorted
    options = f"k={k}, ret_typ={s.pick('value', 'value', 'indices')!r}"
    return s.let(f"F.topk({x}, axis={axis}, {options}, is_ascend={s.chance(0.5)})")


STEPS = {
    unary: 5,
    binary: 5,
    compare: 0.5,
    select: 1,
    cast: 2,
    bitcast: 2,
    quantize: 0.5,
    reduce: 3,
    along_an_axis: 2,
    sort: 0.7,
}
