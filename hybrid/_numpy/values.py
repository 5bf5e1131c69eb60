"""The arithmetic and the methods that `np.ndarray` and its symbol share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

import numpy as np

from hybrid._array.methods import OPERATOR_METHODS, OperatorMethods
from hybrid._jit import nesting
from hybrid._numpy.attributes import as_numbers, plain_attributes
from hybrid._ops import OPERATORS
from hybrid._ops.creation import FLOAT32
from hybrid._ops.numpy.arithmetic import BINARY
from hybrid_ir import Array, DType

# The functions behind Python's operators, by the names of the special methods.
ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "true_divide",
    "floordiv": "floor_divide",
    "mod": "mod",
    "pow": "power",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
# For a result that takes after an array, these all mean row by row.
ANY_ORDER = ("C", "K", "A")
Function = TypeVar("Function", bound=Callable[..., Any])
_OPERANDS = (OperatorMethods, int, float, np.generic, np.ndarray, list, tuple, range)


def is_number(value: object) -> bool:
    """Whether it takes the width of the array beside it. A boolean is as good as an array, having no width."""
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def is_typed(value: object) -> bool:
    """Whether it has a dtype of its own, which a list or a table of pandas has not."""
    return hasattr(value, "dtype")


def _is_float64(value: object) -> bool:
    """A symbol has no dtype outside a trace."""
    return isinstance(value, OperatorMethods | np.ndarray) and getattr(value, "dtype", None) == "float64"


def require_row_major(order: str, allowed: tuple[str, ...] = ("C",)) -> None:
    if order not in allowed:
        raise ValueError(f"order must be 'C', not {order!r}: all arrays are stored row by row")


class NumpyMethods(OperatorMethods):
    __slots__ = ()
    _is_numpy = True

    @classmethod
    def _operand(cls, value: Any, what: str = "an operand", beside: Iterable[Any] = ()) -> Any:
        """`value` as one of this class. Python's integers become int64, and so widen no float.

        Its floats become float32, unless they stand `beside` a float64. A list of arrays is stacked.
        """
        if isinstance(value, OperatorMethods):
            cls._frontend.require_own(value, what)
            return value
        if nesting.holds(OperatorMethods, value):
            return cls._frontend.call("_npi_stack", *(cls._operand(item, what, value) for item in value))
        values = np.asarray(value)
        if values.dtype == "float64" and not is_typed(value) and not any(map(_is_float64, beside)):
            return cls._of_values(values, FLOAT32)
        if values.dtype.kind not in "biuf":
            advice = "; read a parameter by data()" if hasattr(value, "list_data") else ""
            raise TypeError(f"{what} must be an array or numbers, not {value!r:.100}{advice}")
        return cls._of_values(values, values.dtype.newbyteorder("="))

    @classmethod
    def _of_values(cls, values: Array, dtype: DType) -> Any:
        """One that holds a copy of NumPy's array."""
        raise NotImplementedError

    def _combine(self, name: str, other: Any, reflected: bool = False) -> Any:
        """The function of two elements of that name, with this as its first operand unless it is `reflected`."""
        names = BINARY[name]
        if is_number(other):
            attrs = plain_attributes({"scalar": other, "is_int": isinstance(other, int | np.integer)})
            return self._frontend.bind(OPERATORS[names.reflected if reflected else names.scalar], [self], attrs)
        other = self._operand(other, "the other operand", [self])
        return self._frontend.bind(OPERATORS[names.arrays], [other, self] if reflected else [self, other], {})

    def _assign(self, result: Any, name: str) -> Any:
        """For `+=` and its kin."""
        raise NotImplementedError

    @property
    def dtype(self) -> Any:
        """A NumPy dtype."""
        raise NotImplementedError

    def _require_castable(self, result: Any, name: str) -> None:
        if not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise TypeError(f"{name}: cannot write a {result.dtype} result to a {self.dtype} array; cast it first")

    def __matmul__(self, other: Any) -> Any:
        return self._frontend.call("_npi_matmul", self, self._operand(other, beside=[self]))

    def __rmatmul__(self, other: Any) -> Any:
        return self._frontend.call("_npi_matmul", self._operand(other, beside=[self]), self)

    def __imatmul__(self, other: Any) -> Any:
        return self._assign(self @ other, "matmul")

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self._combine("floor_divide", other), self._combine("mod", other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return self._combine("floor_divide", other, True), self._combine("mod", other, True)

    def as_in_ctx(self, ctx: Any) -> Any:
        """Itself if it is on `ctx`, or else a copy there."""
        return self.as_in_context(ctx)

    def astype(  # type: ignore[override]
        self, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
    ) -> Any:
        """The elements converted to `dtype`. Without `copy`, an array that has that dtype is returned itself."""
        require_row_major(order, ANY_ORDER)
        if casting != "unsafe" and not np.can_cast(self.dtype, dtype, casting):
            raise TypeError(f"astype: the rule {casting!r} allows no cast from {self.dtype} to {np.dtype(dtype)}")
        return super().astype(dtype, copy)

    def copy(self, order: str = "C") -> Any:
        """A copy, through which gradients flow."""
        require_row_major(order, ANY_ORDER)
        return super().copy()  # type: ignore[misc]

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        """A view in another shape, given as a tuple or as separate numbers, of which one may be -1. Order F copies."""
        if not shape:
            raise TypeError("reshape needs a shape")
        wanted = as_numbers(shape[0] if len(shape) == 1 else shape)
        if order == "F":
            return self.T._reshape(wanted if isinstance(wanted, int | np.integer) else tuple(wanted)[::-1], "C").T
        return self._reshape(wanted, order)

    reshape_view = reshape

    def _reshape(self, shape: Any, order: str) -> Any:
        raise NotImplementedError

    def flatten(self, order: str = "C") -> Any:
        """A copy with one axis."""
        if order == "F":
            return self.T.flatten()
        return self._frontend.call("_np_reshape", self, newshape=(-1,), order=order)


def method(function: Function) -> Function:
    """Make a function of `mx.np` a method too, under the same name."""
    setattr(NumpyMethods, function.__name__, function)
    return function


class _Absent:
    """Hides a method of the classic arrays, whose rules are not NumPy's."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(f"an array of mx.np has no method {self._name}; use the function of np or npx")


def _arithmetic(name: str, reflected: bool = False) -> Callable[[NumpyMethods, Any], Any]:
    def special(self: NumpyMethods, other: Any) -> Any:
        return self._combine(name, other, reflected) if isinstance(other, _OPERANDS) else NotImplemented

    return special


def _augmented(name: str) -> Callable[[NumpyMethods, Any], Any]:
    return lambda self, other: self._assign(self._combine(name, other), name)


for _special, _name in ARITHMETIC.items():
    setattr(NumpyMethods, f"__{_special}__", _arithmetic(_name))
    setattr(NumpyMethods, f"__r{_special}__", _arithmetic(_name, reflected=True))
    setattr(NumpyMethods, f"__i{_special}__", _augmented(_name))
for _special, _name in _COMPARISONS.items():
    setattr(NumpyMethods, f"__{_special}__", _arithmetic(_name))
for _name in (*OPERATOR_METHODS.split(), "broadcast_like", "expand_dims", "split_v2"):
    setattr(NumpyMethods, _name, _Absent(_name))
