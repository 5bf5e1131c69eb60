"""How an operator of `mx.np` is registered."""

from collections.abc import Callable, Sequence
from typing import Any

from hybrid._ops.registry import Attrs, Definition, operator
from hybrid_ir import DType


def numpy_operator(name: str, **facts: Any) -> Callable[[Definition], Definition]:
    """As `operator`. Tensors may be 0-d, empty or boolean, and a node is named after the function, as `add0`."""
    stem = name.removeprefix("_").partition("_")[2]
    return operator(name, is_numpy=True, **{"node_stem": stem, **facts})


def always(attrs: Attrs, dtypes: Sequence[DType]) -> bool:
    """For `respelled`, of an operator that MXNet lacks."""
    return True
