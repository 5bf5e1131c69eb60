"""`out=` the first input, for operators that replace a part of it: only that part is written."""

import functools
from collections.abc import Sequence
from typing import Any

import hybrid_ir as ir
from hybrid._array.base import NDArrayBase
from hybrid._array.program import Program
from hybrid._ops import Attrs, OpContext, Operator


def patch(kind: type, operator: Operator, inputs: Sequence[NDArrayBase], attrs: Attrs) -> None:
    items = tuple(operator.check(attrs).items())
    _program(kind, operator, items, *[(array._data.shape, array._data.dtype) for array in inputs])(inputs)


@functools.lru_cache(maxsize=1024)
def _program(
    kind: type, operator: Operator, items: tuple[tuple[str, Any], ...], *types: tuple[ir.Shape, ir.DType]
) -> Program[Any]:
    """It is never compiled, as the bounds of a slice tend to change with each call."""
    inputs = [ir.placeholder(*each) for each in types]
    (result,) = operator.apply(inputs, dict(items), OpContext(False))
    return Program(kind, ir.Graph(inputs, [], {0: result}), compiled=False, name=operator.name, is_operator=True)
