"""Products of arrays."""

from typing import Any

from hybrid._numpy.calls import call
from hybrid._numpy.values import method

__all__ = ["dot", "matmul"]


@method
def dot(a: Any, b: Any, out: Any = None) -> Any:
    """Sum products over the last axis of `a` and the last but one of `b`, or its only one. A 0-d operand scales."""
    return call("_np_dot", a, b, out=out)


def matmul(a: Any, b: Any, out: Any = None) -> Any:
    """`a @ b`: products of the matrices on the last two axes, while the others broadcast."""
    return call("_npi_matmul", a, b, out=out)
