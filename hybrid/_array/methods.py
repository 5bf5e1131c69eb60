"""The arithmetic and the methods that NDArray and Symbol share."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from hybrid._array.calls import Frontend
from hybrid._base.numbers import numeric_types
from hybrid._ops import OPERATORS


class Binary(NamedTuple):
    """The operators for two arrays, for a number on the right and for one on the left, and the rule for two numbers."""

    arrays: str
    scalar: str
    reflected: str
    numbers: Callable[[Any, Any], Any]


def _comparison(name: str, mirror: str, test: Callable[[Any, Any], Any]) -> Binary:
    return Binary(f"broadcast_{name}", f"_{name}_scalar", f"_{mirror}_scalar", lambda a, b: int(test(a, b)))


BINARY = {
    "add": Binary("broadcast_add", "_plus_scalar", "_plus_scalar", operator.add),
    "subtract": Binary("broadcast_sub", "_minus_scalar", "_rminus_scalar", operator.sub),
    "multiply": Binary("broadcast_mul", "_mul_scalar", "_mul_scalar", operator.mul),
    "divide": Binary("broadcast_div", "_div_scalar", "_rdiv_scalar", operator.truediv),
    "modulo": Binary("broadcast_mod", "_mod_scalar", "_rmod_scalar", operator.mod),
    "power": Binary("broadcast_power", "_power_scalar", "_rpower_scalar", operator.pow),
    "maximum": Binary("broadcast_maximum", "_maximum_scalar", "_maximum_scalar", max),
    "minimum": Binary("broadcast_minimum", "_minimum_scalar", "_minimum_scalar", min),
    "hypot": Binary("broadcast_hypot", "_hypot_scalar", "_hypot_scalar", np.hypot),
    "equal": _comparison("equal", "equal", operator.eq),
    "not_equal": _comparison("not_equal", "not_equal", operator.ne),
    "greater": _comparison("greater", "lesser", operator.gt),
    "greater_equal": _comparison("greater_equal", "lesser_equal", operator.ge),
    "lesser": _comparison("lesser", "greater", operator.lt),
    "lesser_equal": _comparison("lesser_equal", "greater_equal", operator.le),
    "logical_and": _comparison("logical_and", "logical_and", np.logical_and),
    "logical_or": _comparison("logical_or", "logical_or", np.logical_or),
    "logical_xor": _comparison("logical_xor", "logical_xor", np.logical_xor),
}

OPERATOR_METHODS = """abs arccos arccosh arcsin arcsinh arctan arctanh argmax argmax_channel argmin argsort
broadcast_axes cbrt ceil clip cos cosh degrees depth_to_space diag exp expm1 fix flip
floor log log10 log1p log2 log_softmax max mean min nanprod nansum norm one_hot ones_like pad pick prod radians rcbrt
reciprocal relu repeat reshape_like rint round rsqrt shape_array sigmoid sign sin sinh size_array slice slice_axis
slice_like softmax softmin sort space_to_depth split sqrt square sum swapaxes take tan tanh tile topk transpose
trunc zeros_like"""


def _arithmetic(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    binary = BINARY[name]

    def method(self: OperatorMethods, other: Any) -> Any:
        return self._binary(binary, other, reflected)

    return method


class OperatorMethods:
    """A value that operators take. A subclass sets `_frontend`, and defines `__hash__`."""

    __slots__ = ()
    _frontend: ClassVar[Frontend]
    _is_numpy: ClassVar[bool] = False
    # NumPy's scalars and arrays then leave `number * x` to our reflected methods.
    __array_priority__ = 1000.0

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", True)
    __sub__, __rsub__ = _arithmetic("subtract"), _arithmetic("subtract", True)
    __mul__, __rmul__ = _arithmetic("multiply"), _arithmetic("multiply", True)
    __truediv__, __rtruediv__ = _arithmetic("divide"), _arithmetic("divide", True)
    __mod__, __rmod__ = _arithmetic("modulo"), _arithmetic("modulo", True)
    __pow__, __rpow__ = _arithmetic("power"), _arithmetic("power", True)
    __gt__, __ge__ = _arithmetic("greater"), _arithmetic("greater_equal")
    __lt__, __le__ = _arithmetic("lesser"), _arithmetic("lesser_equal")

    def __eq__(self, other: object) -> Any:
        return self._binary(BINARY["equal"], other, False) if _is_numeric(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return self._binary(BINARY["not_equal"], other, False) if _is_numeric(other) else NotImplemented

    def __neg__(self) -> Any:
        return self * -1.0

    def __abs__(self) -> Any:
        return self._frontend.call("abs", self)

    def __matmul__(self, other: Any) -> Any:
        return self._frontend.call("matmul", self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return self._frontend.call("matmul", other, self)

    def _binary(self, binary: Binary, other: Any, reflected: bool) -> Any:
        frontend = self._frontend
        if isinstance(other, frontend.kind):
            frontend.require_own(other, "the other operand")
            return frontend.invoke(OPERATORS[binary.arrays], [other, self] if reflected else [self, other], {})
        if isinstance(other, numeric_types):
            name = binary.reflected if reflected else binary.scalar
            return frontend.invoke(OPERATORS[name], [self], {"scalar": other})
        kind = frontend.kind.__name__
        advice = "; convert it with nd.array" if isinstance(other, np.ndarray | list) and kind == "NDArray" else ""
        raise TypeError(f"the other operand must be a number or of type {kind}, not {type(other).__name__}{advice}")

    @property
    def T(self) -> Self:
        """The axes in reverse order."""
        return self._frontend.call("transpose", self)  # type: ignore[no-any-return]

    def astype(self, dtype: Any, copy: bool = True, **keywords: Any) -> Self:
        """The elements converted to `dtype`."""
        return self._frontend.call("Cast", self, dtype=dtype, **keywords)  # type: ignore[no-any-return]

    def reshape(self, *shape: Any, **keywords: Any) -> Self:
        """The same elements in another shape, given as a tuple or as separate numbers. See the `reshape` operator."""
        if shape:
            keywords["shape"] = shape[0] if len(shape) == 1 else shape
        return self._frontend.call("Reshape", self, **keywords)  # type: ignore[no-any-return]

    def broadcast_to(self, shape: Any = (), **keywords: Any) -> Any:
        """A copy with axes of length 1 repeated. Unlike the operator, it adds leading axes as needed."""
        return self._frontend.call("broadcast_to", self._with_rank(rank_of(shape)), shape=shape, **keywords)

    def _with_rank(self, rank: int) -> Any:
        """With leading axes of length 1, if it has fewer axes than `rank`."""
        raise NotImplementedError

    def broadcast_like(self, other: Any = None, *arguments: Any, **keywords: Any) -> Any:
        """A copy broadcast to the shape of `other`, or as `lhs_axes` and `rhs_axes` say: see the operator."""
        if isinstance(other, np.ndarray):
            return self.broadcast_to(other.shape, *arguments, **keywords)
        return self._frontend.call("broadcast_like", self, keywords.pop("rhs", other), *arguments, **keywords)

    def split_v2(self, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
        """Cut `axis` into a number of equal parts, or before each position in a tuple."""
        if isinstance(indices_or_sections, int | np.integer):
            cuts: dict[str, Any] = {"indices": (), "sections": indices_or_sections}
        else:
            cuts = {"indices": (0, *indices_or_sections)}
        return self._frontend.call("_split_v2", self, axis=axis, squeeze_axis=squeeze_axis, **cuts)

    def as_nd_ndarray(self) -> Any:
        """As a value for the classic operators. An array shares its memory and its gradient's path with the result."""
        return self._as(self._frontend.classic.kind) if self._is_numpy else self

    def as_np_ndarray(self) -> Any:
        """As a value for `mx.np`. An array shares its memory and its gradient's path with the result."""
        return self if self._is_numpy else self._as(self._frontend.numpy.kind)

    def _as_kind_of(self, other: OperatorMethods) -> Any:
        return self.as_np_ndarray() if other._is_numpy else self.as_nd_ndarray()

    def _as(self, kind: type) -> Any:
        raise NotImplementedError

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...


def rank_of(shape: Any) -> int:
    """Of a shape that may be one number. NumPy would ask for the extents, and so pin those that vary."""
    return len(shape) if isinstance(shape, tuple | list) else 1 if isinstance(shape, int) else np.size(shape)


def _is_numeric(value: object) -> bool:
    return isinstance(value, (OperatorMethods, np.ndarray, list, tuple, *numeric_types))


def _method(name: str) -> Callable[..., Any]:
    def method(self: OperatorMethods, *arguments: Any, **keywords: Any) -> Any:
        return self._frontend.bind(OPERATORS[name], (self, *arguments), keywords)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"The operator `{name}` with this as its first input: see `help(nd.{name})`."
    return method


for _name in OPERATOR_METHODS.split():
    setattr(OperatorMethods, _name, _method(_name))
