"""The one rule for the dtype in which `mx.np` computes, and its forms for `Operator.operand_dtypes`.

It is NumPy's, except that a float takes no width from an integer, and that integers become float32 where they must
become floats. A Python number has a kind but no width.
"""

from collections.abc import Sequence

import numpy as np

from hybrid._ops.creation import FLOAT32
from hybrid._ops.registry import Attrs
from hybrid_ir import DType

INT64 = np.dtype("int64")


def promoted(*dtypes: DType) -> DType:
    return np.result_type(*([dtype for dtype in dtypes if dtype.kind == "f"] or dtypes))


def as_float(dtype: DType) -> DType:
    return dtype if dtype.kind == "f" else FLOAT32


def beside_number(dtype: DType, is_int: bool | None) -> DType:
    """For an array and a Python number. None is a whole number of either kind, as MXNet's files have them."""
    if is_int is None:
        return FLOAT32 if dtype.kind == "b" else dtype
    return (INT64 if dtype.kind == "b" else dtype) if is_int else as_float(dtype)


def common(attrs: Attrs, dtypes: Sequence[DType]) -> list[DType]:
    """All inputs in one dtype. The attribute `is_int` says that there is a number beside them."""
    dtype = promoted(*dtypes)
    return [beside_number(dtype, attrs["is_int"]) if "is_int" in attrs else dtype] * len(dtypes)


def floating(attrs: Attrs, dtypes: Sequence[DType]) -> list[DType]:
    """All inputs in one float dtype."""
    return [as_float(promoted(*dtypes))] * len(dtypes)


def numeric(attrs: Attrs, dtypes: Sequence[DType]) -> list[DType]:
    """As `common`, for a function that booleans lack."""
    return [np.dtype("int8") if dtype.kind == "b" else dtype for dtype in common(attrs, dtypes)]


def compared(attrs: Attrs, dtypes: Sequence[DType]) -> list[DType]:
    """A comparison gives booleans, so it can afford a float that is wide enough to keep the integers apart."""
    dtype = np.result_type(*dtypes, *([0.0 if attrs["is_int"] is False else 0] if "is_int" in attrs else []))
    return [dtype] * len(dtypes)
