"""Making arrays."""

from typing import Any

from hybrid._array.methods import OperatorMethods
from hybrid._base.context import Context, _resolve
from hybrid._numpy.array import converted, ndarray
from hybrid._numpy.calls import call, kind_for
from hybrid._numpy.symbol import constant

__all__ = ["array"]


def array(object: Any, dtype: Any = None, ctx: Context | None = None) -> Any:
    """A copy of an array, which keeps its dtype, or of nested lists of numbers, which become float32."""
    context = _resolve(ctx)
    if isinstance(object, OperatorMethods):
        source = object.as_np_ndarray()
        source = source if dtype is None else source.astype(dtype, copy=False)
        return source.copyto(context) if isinstance(source, ndarray) else call("_np_copy", source)
    values = converted(object, dtype)
    return ndarray(values, context) if kind_for() is ndarray else constant(values)
