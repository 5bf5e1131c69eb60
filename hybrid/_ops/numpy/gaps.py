"""Rules for `respelled`: the cases in which MXNet refuses an operator that it has, or gives other numbers."""

from collections.abc import Callable, Sequence

from hybrid._ops.registry import Attrs
from hybrid_ir import DType

Gap = Callable[[Attrs, Sequence[DType]], bool]


def on(*names: str) -> Gap:
    """For an input of one of these dtypes."""
    return lambda attrs, dtypes: any(dtype.name in names for dtype in dtypes)


def unless_on(*names: str) -> Gap:
    """For an input of any other dtype."""
    return lambda attrs, dtypes: any(dtype.name not in names for dtype in dtypes)


def given(attribute: str) -> Gap:
    return lambda attrs, dtypes: attrs[attribute] is not None


on_booleans = on("bool")
unless_on_floats = unless_on("float16", "float32", "float64")
unless_on_wide_floats = unless_on("float32", "float64")
