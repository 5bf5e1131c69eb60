"""The `__key__` strings that MXNet attaches to nodes."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from hybrid._base.errors import MXNetError, printable
from hybrid._graph.nodes import Node
from hybrid._ops import attributes
from hybrid_ir import DType, Shape

# Keys that MXNet accepts with or without the underscores.
BARE = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage", "profiler_scope")
# On an input of an exported graph whose code read shapes: the only shape for which the graph is right.
FIXED_SHAPE = "__fixed_shape__"
# On a same-shape operator that stands for Python arithmetic, which broadcasts here.
BROADCASTS = "__broadcasts__"
MAX_RANK = 32

_DTYPES = tuple(map(np.dtype, ("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool")))
_BY_CODE = {str(code): dtype for code, dtype in enumerate(_DTYPES)}


def is_annotation(key: str) -> bool:
    return key in BARE or (len(key) > 4 and key.startswith("__") and key.endswith("__"))


def spelled(annotations: Mapping[str, Any]) -> dict[str, str]:
    return {f"__{key}__" if key in BARE else key: str(value) for key, value in annotations.items()}


def dtype_code(dtype: Any) -> str:
    if np.dtype(dtype) not in _DTYPES:
        raise MXNetError(f"dtype must be one of {', '.join(map(str, _DTYPES))}, not {np.dtype(dtype)}")
    return str(_DTYPES.index(np.dtype(dtype)))


def declared_dtype(node: Node) -> DType | None:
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


def declared_shape(node: Node, key: str = "__shape__") -> Shape | None:
    return checked_shape(node.annotations.get(key), node.name) or None


def for_variable(name: str, shape: Any, dtype: Any, lr_mult: Any, wd_mult: Any, init: Any) -> dict[str, str]:
    notes = {
        "__shape__": None if shape is None else checked_shape(shape, name),
        "__dtype__": None if dtype is None else dtype_code(dtype),
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__init__": init if init is None or isinstance(init, str) else init.dumps(),
    }
    return {key: str(value) for key, value in notes.items() if value is not None}


def check_fixed_shape(node: Node, shape: Shape) -> None:
    if FIXED_SHAPE in node.annotations and shape != (fixed := declared_shape(node, FIXED_SHAPE)):
        raise MXNetError(
            f"this graph was exported for {printable(node.name)} of shape {fixed}, not {shape}, because its "
            "hybrid_forward read shapes; call the block on the new shape and export it again"
        )
