"""Attributes that follow from sizes that vary.

A node's `attrs` are always plain: those of the call that was traced. Its `formulas` give them for other calls.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import hybrid_ir as ir
from hybrid._array.methods import BINARY
from hybrid._graph.nodes import NodeEntry, SymbolNode, as_created
from hybrid._ops import OPERATORS, Attrs, OpContext, Operator
from hybrid._ops.numpy.arithmetic import BINARY as NUMPY_BINARY

_BINARIES: Sequence[Any] = (*BINARY.values(), *NUMPY_BINARY.values())
# For each operator on an array and a number: the one on two arrays, and whether the number goes first.
ON_ARRAYS = {OPERATORS[x.reflected]: (OPERATORS[x.arrays], True) for x in _BINARIES}
ON_ARRAYS |= {OPERATORS[x.scalar]: (OPERATORS[x.arrays], False) for x in _BINARIES}


@dataclass(frozen=True, eq=False)
class Real:
    """Arithmetic in floats on numbers, extents and other such formulas."""

    operation: Callable[[Any, Any], Any]
    left: Any
    right: Any


def evaluate(value: Any, number: Callable[[Any], Any]) -> Any:
    """`value`, given the `number` that stands for each of its leaves."""
    if isinstance(value, Real):
        return value.operation(evaluate(value.left, number), evaluate(value.right, number))
    return number(value)


def pinned(value: Any) -> Any:
    """Its number in this call, for which alone an unfinished graph is then right."""
    return evaluate(value, lambda x: int(x) if isinstance(x, ir.Extent) and x.sizes.is_open else ir.present(x))


def takes_real(op: Operator, attribute: str) -> bool:
    return attribute == "scalar" and op in ON_ARRAYS


def at_present(attrs: Attrs) -> Attrs:
    return {name: evaluate(value, lambda x: ir.replace_extents(x, ir.present)) for name, value in attrs.items()}


def apply(op: Operator, operands: Sequence[ir.Tensor], attrs: Attrs, context: OpContext) -> list[ir.Tensor]:
    """`op.apply`, where the number beside an array may be a `Real`."""
    if not isinstance(real := attrs.get("scalar"), Real):
        return op.apply(operands, attrs, context)
    (data,), (on_arrays, reflected) = operands, ON_ARRAYS[op]
    if op.operand_dtypes:
        data = data.astype(op.operand_dtypes({"is_int": False}, [data.dtype])[0])
    # What a number does to other dtypes depends on its value, and float16 may not hold it.
    widens = data.dtype == "float16" and on_arrays.serves_for_numbers and not op.is_numpy
    if ir.sizes_of(real) is None or not (widens or data.dtype.char in "fd"):
        return op.apply(operands, {**attrs, "scalar": pinned(real)}, context)
    wide = data.astype("float32") if widens else data
    number = _as_tensor(real).astype(wide.dtype)
    results = on_arrays.apply([number, wide] if reflected else [wide, number], {}, context)
    return [x.astype(data.dtype) for x in results] if widens else results


def _as_tensor(value: Any) -> ir.Tensor:
    if not isinstance(value, Real):
        return ir.constant(value, "float64")
    operation: Callable[..., ir.Tensor] = ir.power if value.operation is operator.pow else value.operation
    return operation(_as_tensor(value.left), _as_tensor(value.right))


class Substitution:
    """Copies of nodes, with their formulas in `sizes` as their attributes, and `replace` applied to each extent."""

    def __init__(self, sizes: ir.Sizes, replace: Callable[[ir.Extent], int]) -> None:
        self._sizes, self._replace = sizes, replace
        self._copies: dict[SymbolNode, SymbolNode] = {}

    def __call__(self, heads: Iterable[NodeEntry]) -> list[NodeEntry]:
        heads = list(heads)
        for node in as_created(heads, self._copies):
            if node not in self._copies:
                self._copies[node] = self._copy(node)
        return [NodeEntry(self._copies[node], position) for node, position in heads]

    def _copy(self, node: SymbolNode) -> SymbolNode:
        if node.op is None and node.like is None:
            return node
        copy = node.copy(NodeEntry(self._copies[source], position) for source, position in node.inputs)
        if node.like:
            copy.like = self([node.like[0]])[0], node.like[1]
        # A symbol that was kept from another trace is as fixed as a number would be.
        if node.formulas and ir.sizes_of(*node.formulas.values()) is self._sizes:
            copy.attrs = {name: ir.replace_extents(value, self._replace) for name, value in node.formulas.items()}
        if node.subgraphs:
            copy.attrs = {**copy.attrs, "subgraphs": tuple(type(body)(self(body.heads)) for body in node.subgraphs)}
        return copy
