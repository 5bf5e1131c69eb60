"""The `__key__` strings that MXNet attaches to nodes."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybrid._base.errors import MXNetError, printable
from hybrid._formats import dtype_codes
from hybrid._graph.nodes import SymbolNode
from hybrid._ops import attributes
from hybrid_ir import Array, DType, Shape

# Keys that MXNet accepts with or without the underscores.
BARE = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage", "profiler_scope")
# On an input of an exported graph whose code read shapes: the only shape for which the graph is right.
FIXED_SHAPE = "__fixed_shape__"
# Beside it: the axes that may differ after all. A release that does not know this key holds the graph to the one shape.
FREE_AXES = "__free_axes__"
# On an input: a number for each axis. Axes with the same number, 0 aside, must be equally long, and may not broadcast.
MATCHED_AXES = "__matched_axes__"
# On an input: a name for each axis, which may be empty. Those with a name vary from the first call.
NAMED_AXES = "__named_axes__"
# On an input that the graph updates in place: its shape in the call that was exported.
STATE_SHAPE = "__state_shape__"
# On a variable whose `__shape__` is empty or holds a 0, and means that: nothing about it is unknown.
EXACT_SHAPE = "__exact_shape__"
# On a same-shape operator that stands for Python arithmetic, which broadcasts here.
BROADCASTS = "__broadcasts__"
# On a `BlockGrad` that stands for `detach`, which also cuts off the loss layers before it.
DETACHES = "__detaches__"
# Among the `attrs` of a whole file: its shapes are those of NumPy-shape mode, in which -1 is the unknown extent.
NP_SHAPE = "is_np_shape"
MAX_RANK = 32

_CODES = dtype_codes.writable("symbol")
_BY_CODE = {str(code): dtype for dtype, code in _CODES.items()}


def is_annotation(key: str) -> bool:
    return key in BARE or (len(key) > 4 and key.startswith("__") and key.endswith("__"))


def spelled(annotations: Mapping[str, Any]) -> dict[str, str]:
    return {f"__{key}__" if key in BARE else key: str(value) for key, value in annotations.items()}


def dtype_code(dtype: Any) -> str:
    if np.dtype(dtype) not in _CODES:
        raise MXNetError(f"dtype must be one of {', '.join(map(str, _CODES))}, not {np.dtype(dtype)}")
    return str(_CODES[np.dtype(dtype)])


def declared_dtype(node: SymbolNode) -> DType | None:
    code = node.annotations.get("__dtype__", "-1")
    if code != "-1" and code not in _BY_CODE:
        raise MXNetError(f"the variable {printable(node.name)} has the unsupported dtype code {code!r:.50}")
    return _BY_CODE.get(code)


def checked_shape(shape: Any, name: str) -> Shape:
    """A shape or its text as a tuple, with 0 for an unknown extent. It is empty if the rank is unknown."""
    with contextlib.suppress(ValueError):
        extents = attributes.convert(attributes.Ints | None, shape) or ()
        if len(extents) <= MAX_RANK and min(extents, default=0) >= -1:
            return tuple(max(extent, 0) for extent in extents)
    raise MXNetError(f"{printable(name)} cannot have the shape {shape!r:.200}")


def for_numpy_shape(shape: Any, name: str) -> dict[str, str]:
    """For a variable whose shape, or its text, is meant as in NumPy-shape mode. None is an unknown rank."""
    checked_shape(shape, name)
    if (extents := attributes.convert(attributes.Ints | None, shape)) is None:
        return {}
    is_exact = not extents or (0 in extents and -1 not in extents)
    return {"__shape__": str(extents)} | ({EXACT_SHAPE: "1"} if is_exact else {})


def declared_shape(node: SymbolNode, key: str = "__shape__") -> Shape | None:
    return checked_shape(node.annotations.get(key), node.name) or None


def is_scalar(node: SymbolNode) -> bool:
    """Whether the variable is declared to have no axes."""
    return EXACT_SHAPE in node.annotations and declared_shape(node) is None


def as_declared(array: Array, nodes: Sequence[SymbolNode]) -> Array:
    """A stored array for these variables. It has an axis unless they are declared without."""
    return array.reshape(()) if array.size == 1 and any(map(is_scalar, nodes)) else np.atleast_1d(array)


def for_variable(name: str, shape: Any, dtype: Any, lr_mult: Any, wd_mult: Any, init: Any) -> dict[str, str]:
    notes = {
        "__shape__": None if shape is None else checked_shape(shape, name),
        "__dtype__": None if dtype is None else dtype_code(dtype),
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__init__": init if init is None or isinstance(init, str) else init.dumps(),
    }
    return {key: str(value) for key, value in notes.items() if value is not None}


def identifier(name: str) -> str:
    """For the name of an axis, which may be any text, such as `past + 1`."""
    return re.sub(r"^(?=\d)|\W", "_", name[:100], flags=re.ASCII)


def for_named_axes(names: Sequence[str]) -> dict[str, str]:
    return {NAMED_AXES: ",".join(map(identifier, names))} if any(names) else {}


def named_axes(node: SymbolNode) -> dict[int, str]:
    names = node.annotations.get(NAMED_AXES, "").split(",")
    return {axis: name for axis, name in enumerate(names) if name.isidentifier()}


def check_fixed_shape(node: SymbolNode, shape: Shape) -> None:
    if FIXED_SHAPE not in node.annotations:
        return
    fixed, free = declared_shape(node, FIXED_SHAPE) or (), declared_shape(node, FREE_AXES) or ()
    if len(shape) != len(fixed) or any(shape[axis] != fixed[axis] for axis in range(len(fixed)) if axis not in free):
        raise MXNetError(
            f"this graph was exported for {printable(node.name)} of shape {spell_shape(fixed, free)}, not {shape}, "
            "because its hybrid_forward read shapes; call the block on the new shape and export it again"
        )


def check_matched_axes(shapes: Mapping[SymbolNode, Shape]) -> None:
    first: dict[int, tuple[SymbolNode, int]] = {}
    for node, shape in shapes.items():
        for axis, group in enumerate((declared_shape(node, MATCHED_AXES) or ())[: len(shape)]):
            other, other_axis = first.setdefault(group, (node, axis))
            if group and shapes[other][other_axis] != shape[axis]:
                raise MXNetError(
                    f"this graph was exported for inputs that match, but axis {axis} of {printable(node.name)} is "
                    f"{shape[axis]} long, and axis {other_axis} of {printable(other.name)} {shapes[other][other_axis]}"
                )


def spell_shape(shape: Shape, free: Sequence[int]) -> str:
    return str(tuple("any" if axis in free else extent for axis, extent in enumerate(shape))).replace("'", "")


def for_fixed_axes(shape: Shape, free: Sequence[int]) -> dict[str, str]:
    """What an input says of itself, if the graph is right only for its present extents along the other axes."""
    declared = tuple(0 if axis in free else extent for axis, extent in enumerate(shape))
    return {"__shape__": str(declared), FIXED_SHAPE: str(shape)} | ({FREE_AXES: str(tuple(free))} if free else {})
