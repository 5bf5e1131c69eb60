"""ONNX's operators as primitives, so that a translation is a graph like any other, and its rules can mix both kinds."""

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import hybrid_ir as ir
from hybrid_ir import Tensor, TensorType
from hybrid_ir.polynomials import Atom, Kind, Polynomial

INT64 = np.dtype("int64")
Replacement = Tensor | Sequence[Tensor]


class UnwritableError(Exception):
    """No ONNX operator can say this. The message completes "cannot export: ..."."""


@dataclass(frozen=True)
class Call(ir.Primitive):
    """A node of the file. The last `captured` operands are not its inputs, but the last inputs of each of its bodies.

    An attribute that the opset takes as an input, such as `axes`, becomes one when the node is written.
    """

    op: str
    attributes: tuple[tuple[str, Any], ...]
    types: tuple[TensorType, ...]
    captured: int = 0

    def infer_all(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        return self.types


@dataclass(frozen=True)
class NamedSize(ir.Primitive):
    """A size that the file reads from the shape of an input, as a list of one."""

    name: str

    def infer(self) -> TensorType:
        return TensorType((1,), INT64)


@dataclass(frozen=True)
class Omitted(ir.Primitive):
    """In place of an optional input."""

    def infer(self) -> TensorType:
        return TensorType((), INT64)


def call_all(
    op: str, inputs: Iterable[Tensor], types: Iterable[TensorType], captured: Sequence[Tensor] = (), **attributes: Any
) -> tuple[Tensor, ...]:
    return ir.Node(Call(op, tuple(attributes.items()), tuple(types), len(captured)), [*inputs, *captured]).results


def call(op: str, *inputs: Tensor, shape: ir.Shape | None = None, dtype: Any = None, **attributes: Any) -> Tensor:
    """The result has by default the shape and the dtype of the first input."""
    shape = inputs[0].shape if shape is None else shape
    return call_all(
        op, inputs, [TensorType(shape, inputs[0].dtype if dtype is None else np.dtype(dtype))], **attributes
    )[0]


def integers(extents: Iterable[int]) -> Tensor:
    """A list of int64."""
    parts = []
    for varies, run in itertools.groupby(extents, ir.varies):
        if varies:
            parts += [_polynomial(extent.polynomial) for extent in run if isinstance(extent, ir.Extent)]
        else:
            parts.append(ir.constant(list(run), INT64))
    return ir.concat(parts or [ir.constant([], INT64)], 0)


def _polynomial(polynomial: Polynomial) -> Tensor:
    terms = []
    for atoms, count in sorted(polynomial.items(), reverse=True):
        factors = [*map(_atom, atoms), *([ir.constant([count], INT64)] if count != 1 or not atoms else [])]
        terms.append(functools.reduce(operator.mul, factors))
    return functools.reduce(operator.add, terms)


def _atom(atom: Atom) -> Tensor:
    if atom.kind is Kind.SIZE:
        return NamedSize(str(atom))()
    first, *divisor = map(_polynomial, atom.operands)
    return first / divisor[0] if divisor else ir.maximum(first, 0)


def known(tensor: Tensor) -> ir.Array | None:
    """The elements of a constant."""
    source = tensor.node.primitive
    return source.evaluate() if isinstance(source, ir.Constant) else None


def number(tensor: Tensor) -> Any:
    """The value of a constant of one element, or None."""
    return found.item() if (found := known(tensor)) is not None and found.size == 1 else None


def common(x: Tensor) -> Tensor:
    """In a dtype for which runtimes have all their kernels. A cast back restores it, and sums wrap as they would."""
    if x.dtype.kind == "f":
        return x
    return x.astype("int32" if np.can_cast(x.dtype, "int32") else INT64)


def summable(x: Tensor) -> Tensor:
    return common(x.astype(ir.sum_dtype(x.dtype)))


def comparable(x: Tensor) -> Tensor:
    """As `common`, and in the same order."""
    return common(x) + ir.lowest(INT64) if x.dtype == "uint64" else common(x)


def from_comparable(x: Tensor, dtype: ir.DType) -> Tensor:
    return (x + ir.lowest(INT64) if dtype == "uint64" else x).astype(dtype)


def is_nan(x: Tensor) -> Tensor:
    return call("IsNaN", x, dtype="bool")


@functools.singledispatch
def spell(primitive: ir.Primitive, result: Tensor, *operands: Tensor) -> Replacement:
    """The table of rules: a primitive's results from ONNX's operators, or from primitives that are nearer to those."""
    raise UnwritableError(f"ONNX has nothing for the primitive {type(primitive).__name__}")
