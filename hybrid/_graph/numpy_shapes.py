"""The shapes in a file for NumPy-shape mode, where -1 is the unknown extent, 0 is a length, and `()` has no axes.

A graph in memory is the same in either mode. Its classic sources have 0 for an open extent, and at least one axis.
"""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from hybrid._graph.annotations import EXACT_SHAPE, checked_shape, for_numpy_shape
from hybrid._graph.nodes import NodeEntry, SymbolNode
from hybrid._graph.rewriting import make
from hybrid._ops import Operator, attributes
from hybrid._ops.creation import FLOAT32
from hybrid_ir import Shape


def _is_classic_source(op: Operator) -> bool:
    return not (op.is_numpy or op.inputs or op.variadic) and "shape" in op.kinds


def for_file(node: SymbolNode, texts: Mapping[str, str]) -> dict[str, str]:
    """The `texts` of a node's attributes, as such a file has them."""
    texts = dict(texts)
    if node.op and _is_classic_source(node.op):
        texts["shape"] = str(tuple(extent or -1 for extent in node.attrs.get("shape") or (1,)))
    elif node.op is None and EXACT_SHAPE in texts:
        del texts[EXACT_SHAPE]
        texts.setdefault("__shape__", "()")
    elif node.op is None and "-1" not in texts.get("__shape__", "-1"):
        shape = checked_shape(texts.pop("__shape__"), node.name)
        texts |= {"__shape__": str(tuple(extent or -1 for extent in shape))} if shape else {}
    return texts


def variable_from_file(node: SymbolNode) -> None:
    node.annotations |= for_numpy_shape(node.annotations.get("__shape__"), node.name)


def source_shape(op: Operator, given: Mapping[str, Any]) -> Shape | None:
    """The shape that such a file gives a classic source, if that is what this is."""
    if _is_classic_source(op):
        with contextlib.suppress(ValueError):
            shape: Shape | None = attributes.convert(attributes.Ints | None, given.get("shape"))
            return shape
    return None


def as_classic(shape: Shape) -> Shape:
    return tuple(0 if extent == -1 else extent for extent in shape)


def source_from_file(node: SymbolNode, shape: Shape) -> SymbolNode:
    """What a source that was read `as_classic` means."""
    if not shape:
        return make(node.name, "_np_reshape", NodeEntry(node), newshape=()).node
    if 0 in shape and -1 not in shape:
        dtype = node.attrs.get("dtype")
        dtype = dtype if isinstance(dtype, np.dtype) else FLOAT32
        return make(node.name, "_np_constant", content=b"", shape=shape, dtype=dtype).node
    return node
