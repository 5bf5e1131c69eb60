"""What `x.shape` holds in a trace whose sizes vary: stand-ins for `int` and `float` that remember their formula.

Whatever a formula cannot hold gets the plain number, which pins the sizes in it. None is a real subclass of a number,
whose digits C code would read unasked.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import hybrid_ir as ir
from hybrid._array.methods import OperatorMethods
from hybrid._graph import formulas
from hybrid._graph.formulas import Real
from hybrid._jit import tracing

Operation = Callable[..., Any]
# A formula in floats is a tree, which a loop could double at each step.
_MAX_STEPS = 64
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_UFUNCS = {np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul, np.divide: operator.truediv}
_UFUNCS |= {np.floor_divide: operator.floordiv, np.remainder: operator.mod}


class TracedNumber:
    """Outside the trace that made it, it is just its number."""

    __slots__ = ("_formula", "_is_positive", "_sizes", "_steps")

    def __init__(self, formula: Any, sizes: ir.Sizes, steps: int = 0, is_positive: bool = False) -> None:
        self._formula, self._sizes, self._steps, self._is_positive = formula, sizes, steps, is_positive

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float if isinstance(self._formula, Real) else int

    def __getattr__(self, name: str) -> Any:
        if not hasattr(self.__class__, name):
            raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
        return getattr(plain(self), name)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.__class__, (plain(self),)

    def __deepcopy__(self, memo: object = None) -> TracedNumber:
        return self

    __copy__ = __pos__ = __deepcopy__

    def __neg__(self) -> Any:
        return _combine(operator.mul, self, -1)

    def __abs__(self) -> Any:
        return _wrap(abs(extent)) if isinstance(extent := _formula(self), ir.Extent) else abs(plain(self))

    def __bool__(self) -> bool:
        return bool(_combine(operator.ne, self, 0))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return _combine(operator.floordiv, self, other), _combine(operator.mod, self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return _combine(operator.floordiv, other, self), _combine(operator.mod, other, self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> ir.Array:
        return np.array(plain(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        # `np.prod` of fixed axes is NumPy's integer, whose arithmetic arrives here.
        if ufunc in _UFUNCS and method == "__call__" and not keywords and all(map(_is_number, operands)):
            return _combine(_UFUNCS[ufunc], *operands)
        return getattr(ufunc, method)(*map(plain, operands), **keywords)


class TracedInteger(TracedNumber):
    __slots__ = ()

    def __index__(self) -> int:
        return int(plain(self))


def _binary(operation: Operation, reflected: bool) -> Operation:
    def method(self: TracedNumber, other: Any, *modulus: Any) -> Any:
        if isinstance(other, OperatorMethods):
            return NotImplemented
        if modulus:
            return pow(plain(self), plain(other), *map(plain, modulus))
        return _combine(operation, other, self) if reflected else _combine(operation, self, other)

    return method


def _on_plain(function: Operation) -> Operation:
    return lambda *arguments: function(*map(plain, arguments))


for _name in (*_ARITHMETIC, "and", "or", "xor", "lshift", "rshift"):
    setattr(TracedNumber, f"__{_name}__", _binary(getattr(operator, f"__{_name}__"), False))
    setattr(TracedNumber, f"__r{_name}__", _binary(getattr(operator, f"__{_name}__"), True))
for _name in _COMPARISONS:
    setattr(TracedNumber, f"__{_name}__", _binary(getattr(operator, _name), False))
for _function in (
    int,
    float,
    complex,
    hash,
    str,
    repr,
    format,
    round,
    math.floor,
    math.ceil,
    math.trunc,
    operator.invert,
):
    setattr(TracedNumber, f"__{_function.__name__}__", _on_plain(_function))

_FOR_EXTENTS = {getattr(operator, name) for name in (*_ARITHMETIC, *_COMPARISONS)} - {operator.truediv}


def _is_number(value: Any) -> bool:
    return isinstance(value, TracedNumber) or type(value) in (int, bool, float, np.int64, np.float64)


def _combine(operation: Operation, left: Any, right: Any) -> Any:
    if operation in (operator.eq, operator.ne) and (right is None or isinstance(right, str | tuple | list)):
        return operation is operator.ne
    if _is_number(left) and _is_number(right):
        a, b = _formula(left), _formula(right)
        if (sizes := ir.sizes_of(a, b)) and not (operation in (operator.floordiv, operator.mod) and _has_cube(a)):
            is_whole = isinstance(a, int | ir.Extent) and isinstance(b, int | ir.Extent)
            is_root = operation is operator.pow and isinstance(b, int) and b < 0
            if is_whole and operation in _FOR_EXTENTS and not is_root:
                return _wrap(operation(a, b))
            if operation.__name__ in _COMPARISONS and not isinstance(a, Real) and not isinstance(b, Real):
                return operation(a, b)
            steps = 1 + sum(x._steps for x in (left, right) if isinstance(x, TracedNumber))
            if steps <= _MAX_STEPS and _is_total(operation, left, right):
                is_positive = operation is not operator.sub and _known_positive(left)
                is_positive = is_positive and (operation is operator.pow or _known_positive(right))
                return TracedNumber(Real(operation, a, b), sizes, steps, is_positive)
    return operation(plain(left), plain(right))


def _has_cube(value: Any) -> bool:
    """Kernels divide extents in int64, which a cube outgrows at sizes that arrays have."""
    return isinstance(value, ir.Extent) and any(term.count(atom) > 2 for term in value.polynomial for atom in term)


def _is_total(operation: Operation, left: Any, right: Any) -> bool:
    """Whether a graph can do it in floats. Guards keep out the sizes at which Python would give no float."""
    if operation is operator.truediv:
        return _known_positive(right) if isinstance(_formula(right), Real) else bool(right)
    if operation is operator.pow:
        return _known_positive(left) if isinstance(_formula(left), Real) else bool(left > 0)
    return operation in (operator.add, operator.sub, operator.mul)


def _known_positive(value: Any) -> bool:
    formula = _formula(value)
    if isinstance(formula, Real):
        return bool(value._is_positive)
    # Only an empty input is kept out by this guard, and it saves pinning `x / (n * 2.0)`.
    return bool(ir.present(formula) > 0 and formula > 0)


def _wrap(value: Any) -> Any:
    return TracedInteger(value, value.sizes) if isinstance(value, ir.Extent) else value


def _formula(value: Any) -> Any:
    if not isinstance(value, TracedNumber):
        return value.item() if isinstance(value, np.generic) else value
    trace = tracing.current.trace
    return value._formula if trace and trace.sizes is value._sizes else plain(value)


class TracedShape(tuple[Any, ...]):
    """A tuple for which `np.prod` calls the method of that name, and does not ask for the numbers."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        return traced_shape(super().__getitem__(key)) if isinstance(key, slice) else super().__getitem__(key)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (list(self),)

    def prod(self, **options: Any) -> Any:
        given = {name: value for name, value in options.items() if value is not None}
        return np.prod(plain(self), **given) if given else math.prod(self)


def traced_shape(shape: tuple[Any, ...]) -> ir.Shape:
    extents = tuple(map(_wrap, shape))
    return TracedShape(extents) if any(isinstance(extent, TracedNumber) for extent in extents) else extents


def _replaced(value: Any, replace: Callable[[TracedNumber], Any]) -> Any:
    if isinstance(value, TracedNumber):
        return replace(value)
    if type(value) in (tuple, list, TracedShape):
        return (list if isinstance(value, list) else tuple)(_replaced(item, replace) for item in value)
    if isinstance(value, slice):
        return slice(*_replaced((value.start, value.stop, value.step), replace))
    return value


def plain(value: Any) -> Any:
    """With plain numbers throughout, which pins their sizes."""
    return _replaced(value, lambda number: formulas.pinned(number._formula))


def at_present(value: Any) -> Any:
    """With the numbers of the call that is traced, for a check that does not tie the graph to them."""
    return _replaced(value, lambda number: formulas.evaluate(number._formula, ir.present))


def unwrapped(value: Any, takes_real: bool = False) -> Any:
    """With the extents that operators take. A formula in floats is pinned, unless it is all of `value` and wanted."""
    if takes_real and isinstance(value, TracedNumber):
        return _formula(value)
    return _replaced(value, lambda number: _formula(number) if isinstance(number, TracedInteger) else plain(number))
