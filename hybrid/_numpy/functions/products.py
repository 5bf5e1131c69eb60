"""Products of arrays."""

import numbers
import operator
import string
from collections.abc import Iterable
from typing import Any

from hybrid._numpy.calls import call, operands
from hybrid._numpy.values import method

__all__ = ["cross", "dot", "einsum", "inner", "kron", "matmul", "outer", "tensordot", "vdot"]

# In the order in which an implicit result has its axes.
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


@method
def dot(a: Any, b: Any, out: Any = None) -> Any:
    """Sum products over the last axis of `a` and the last but one of `b`, or its only one. A 0-d operand scales."""
    return call("_np_dot", a, b, out=out)


def matmul(a: Any, b: Any, out: Any = None) -> Any:
    """`a @ b`: products of the matrices on the last two axes, while the others broadcast."""
    return call("_npi_matmul", a, b, out=out)


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """Sum products over the last `axes` axes of `a` and the first of `b`, or over a pair of lists of axes."""
    if isinstance(axes, numbers.Integral):
        return call("_npi_tensordot_int_axes", a, b, axes=axes)
    if not isinstance(axes, Iterable) or len(pair := list(axes)) != 2:
        raise ValueError(f"tensordot: axes must be a number, or the axes of a and those of b, not {axes!r:.100}")
    of_a, of_b = (tuple(side) if isinstance(side, Iterable) else (side,) for side in pair)
    return call("_npi_tensordot", a, b, a_axes_summed=of_a, b_axes_summed=of_b)


def inner(a: Any, b: Any) -> Any:
    """Sum products over the last axes. A 0-d operand scales."""
    return tensordot(a, b, (-1, -1))


def outer(a: Any, b: Any, out: Any = None) -> Any:
    """A matrix with a row for each element of `a`, which is all of `b` times that element."""
    return call("_npi_tensordot_int_axes", *(x.reshape(-1) for x in operands(a, b)), axes=0, out=out)


def vdot(a: Any, b: Any) -> Any:
    """The sum of the products of all elements, in their order, whatever the shapes."""
    return call("_npi_tensordot_int_axes", *(x.reshape(-1) for x in operands(a, b)), axes=1)


def kron(a: Any, b: Any) -> Any:
    """A block for each element of `a`, which is `b` times that element."""
    return call("_np_kron", a, b)


def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Any:
    """Cross products of vectors of 2 or 3 components, which lie along these axes. `axis` stands for all three."""
    if axis is not None:
        axisa = axisb = axisc = axis
    return call("_np_cross", a, b, axisa=axisa, axisb=axisb, axisc=axisc)


def _letters(labels: Iterable[Any]) -> str:
    numbered = [label if label is ... else operator.index(label) for label in labels]
    if not all(label is ... or 0 <= label < len(_LETTERS) for label in numbered):
        raise ValueError(f"einsum: a label must be an ellipsis, or from 0 to {len(_LETTERS) - 1}; got {numbered}")
    return "".join("..." if label is ... else _LETTERS[label] for label in numbered)


def einsum(*operands: Any, out: Any = None, optimize: Any = False) -> Any:
    """Einstein's sums, as `("ij,jk->ik", a, b)` or `(a, [0, 1], b, [1, 2], [0, 2])`. The order is always optimized."""
    if len(operands) < 2:
        raise ValueError("einsum needs subscripts and at least one array")
    if isinstance(operands[0], str):
        subscripts, arrays = operands[0], operands[1:]
    else:
        subscripts, arrays = ",".join(map(_letters, operands[1::2])), operands[:-1:2]
        subscripts += f"->{_letters(operands[-1])}" if len(operands) % 2 else ""
    subscripts, optimize = subscripts.replace(" ", ""), int(bool(optimize))
    return call("_npi_einsum", *arrays, out=out, num_args=len(arrays), subscripts=subscripts, optimize=optimize)
