"""Joining arrays, cutting them, and putting slices in or taking them out."""

from typing import Any

import numpy as np

from hybrid._array.ndarray import NDArray
from hybrid._numpy.calls import call, operands
from hybrid._numpy.functions.selecting import as_positions, flatnonzero, take
from hybrid._numpy.functions.shapes import as_list
from hybrid._numpy.scalars import pair, unrounded
from hybrid._numpy.values import is_number

__all__ = [
    "append", "array_split", "column_stack", "concatenate", "delete", "dsplit", "dstack", "hsplit", "hstack", "insert",
    "row_stack", "split", "stack", "vsplit", "vstack",
]  # fmt: skip


def _join(name: str, arrays: Any, **attrs: Any) -> Any:
    """An array stands for the list of its rows."""
    if not (parts := list(arrays)):
        raise ValueError(f"{name} needs at least one array")
    return call(f"_npi_{name}", *parts, **attrs)


def concatenate(seq: Any, axis: int | None = 0, out: Any = None) -> Any:
    """The arrays joined along `axis`. With None they are flattened first."""
    return _join("concatenate", seq, axis=axis, out=out)


def stack(arrays: Any, axis: int = 0, out: Any = None) -> Any:
    """Arrays of one shape joined along a new axis."""
    return _join("stack", arrays, axis=axis, out=out)


def vstack(arrays: Any, out: Any = None) -> Any:
    """The arrays joined along the first axis. A vector counts as a row."""
    return _join("vstack", arrays, out=out)


row_stack = vstack


def hstack(arrays: Any) -> Any:
    """The arrays joined along the second axis, or vectors along their only one."""
    return _join("hstack", arrays)


def dstack(arrays: Any) -> Any:
    """The arrays joined along the third axis, after `atleast_3d`."""
    return _join("dstack", arrays)


def column_stack(tup: Any) -> Any:
    """The arrays joined along the second axis. A vector counts as a column."""
    return _join("column_stack", tup)


def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    """`arr` and then `values` along `axis`. Without one, both are flattened."""
    return concatenate(pair(arr, values), axis)


def _cuts(indices_or_sections: Any) -> dict[str, Any]:
    cuts = indices_or_sections
    if isinstance(cuts, NDArray | np.ndarray | np.generic):
        cuts = cuts.tolist()
    if not isinstance(cuts, int | float):
        return {"indices": (0, *cuts), "sections": 0}
    if cuts < 1:
        raise ValueError(f"the number of sections must be at least 1, not {cuts}")
    return {"indices": (), "sections": int(cuts)}


def _split(name: str, ary: Any, cuts: dict[str, Any], axis: int) -> list[Any]:
    return as_list(call(name, ary, axis=axis, **cuts), cuts["sections"] or len(cuts["indices"]))


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """Copies of the parts of `axis`, cut into a number of equal ones or before each position in a list."""
    cuts = _cuts(indices_or_sections)
    if count := cuts["sections"]:
        return as_list(call("_np_split_equally", ary, num_outputs=count, axis=axis), count)
    return _split("_npi_split", ary, cuts, axis)


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """As `split`, but the first parts are one longer if the axis does not divide."""
    return _split("_npi_split", ary, _cuts(indices_or_sections), axis)


def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` along the first axis."""
    return split(ary, indices_or_sections, 0)


def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` along the second axis, or along the only one of a vector."""
    return _split("_npi_hsplit", ary, _cuts(indices_or_sections), 1)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` along the third axis."""
    return _split("_npi_dsplit", ary, _cuts(indices_or_sections), 2)


def _place(obj: Any) -> dict[str, Any] | None:
    """The attributes for a position or a slice."""
    if isinstance(obj, slice):
        return {"start": obj.start, "stop": obj.stop, "step": 1 if obj.step is None else obj.step}
    return {"int_ind": obj} if is_number(obj) else None


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    """With `values`, in the dtype of `arr`, before the positions `obj` along `axis` or in the flattened array."""
    inputs, attrs = ([arr], {"val": values}) if is_number(values) else ([arr, unrounded(values)], {})
    if (place := _place(obj)) is None:
        return call("_npi_insert_tensor", *inputs, as_positions(obj), axis=axis, **attrs)
    return call(
        "_npi_insert_slice" if isinstance(obj, slice) else "_npi_insert_scalar", *inputs, axis=axis, **attrs, **place
    )


def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    """Without a position, a slice, or those in an array or a mask, along `axis` or in the flattened array."""
    if place := _place(obj):
        return call("_np_delete_slice", arr, axis=axis, **place)
    arr, obj = operands(arr, as_positions(obj))
    return take(arr, flatnonzero(call("_np_kept", arr, obj, axis=axis)), axis, mode="clip")
