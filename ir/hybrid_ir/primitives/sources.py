"""Tensors that come from no operand."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from hybrid_ir.extents import Extent
from hybrid_ir.polynomials import of_atom
from hybrid_ir.primitives.views import Broadcast
from hybrid_ir.tensor import Operand, Primitive, Tensor
from hybrid_ir.types import Array, DType, Shape, TensorType


@dataclass(frozen=True, eq=False)
class Input(Primitive):
    type: TensorType

    def infer(self) -> TensorType:
        return self.type


@dataclass(frozen=True, repr=False)
class Constant(Primitive):
    """Held as bytes, so that it hashes, and so that -0.0 and NaN compare by their bits."""

    type: TensorType
    content: bytes

    def infer(self) -> TensorType:
        return self.type

    def evaluate(self) -> Array:
        return np.frombuffer(self.content, self.type.dtype).reshape(self.type.shape)

    def __repr__(self) -> str:
        return f"Constant({self.evaluate().item() if self.type.size == 1 else '...'})"


@dataclass(frozen=True)
class Iota(Primitive):
    """Each element's position in row-major order."""

    shape: Shape
    dtype: DType

    def infer(self) -> TensorType:
        return TensorType(self.shape, self.dtype)

    def evaluate(self) -> Array:
        return np.arange(self.infer().size).astype(self.dtype, copy=False).reshape(self.shape)


@dataclass(frozen=True)
class ExtentValue(Primitive):
    """An extent that varies, as an int64 scalar."""

    extent: int

    def infer(self) -> TensorType:
        return TensorType((), np.dtype("int64"))

    def evaluate(self) -> Array:
        return np.array(self.extent, "int64")


def placeholder(shape: Iterable[int], dtype: npt.DTypeLike) -> Tensor:
    return Input(TensorType(tuple(shape), np.dtype(dtype)))()


def _may_overflow(extent: Extent) -> bool:
    """A count of elements fits int64. Its square, or a large multiple, need not."""
    return any(len(set(atoms)) < len(atoms) or abs(count) >= 2**16 for atoms, count in extent.polynomial.items())


def _in_floats(extent: Extent) -> Tensor:
    total = constant(0, "float64")
    for atoms, count in sorted(extent.polynomial.items()):
        term = constant(float(count), "float64")
        for atom in atoms:
            term = term * constant(extent.sizes.extent(of_atom(atom)), "float64")
        total = total + term
    return total


def constant(value: Any, dtype: npt.DTypeLike | None = None) -> Tensor:
    """A number, an extent or a small table. Values convert to `dtype` as a C cast would."""
    if isinstance(value, Extent):
        is_float = dtype is not None and np.dtype(dtype).kind == "f"
        number = _in_floats(value) if is_float and _may_overflow(value) else ExtentValue(value)()
        return number.astype("int64" if dtype is None else dtype)
    if isinstance(value, int) and dtype is not None and np.dtype(dtype).kind in "iu":
        value %= 2**64  # NumPy refuses to wrap an integer of more bits
    with np.errstate(all="ignore"):
        array = np.asarray(value) if dtype is None else np.asarray(value).astype(dtype)
    return Constant(TensorType(array.shape, array.dtype), array.tobytes())()


def like(value: Operand, other: Tensor) -> Tensor:
    """A tensor as it is, or a number in the dtype of `other`."""
    return value if isinstance(value, Tensor) else constant(value, other.dtype)


def full(shape: Iterable[int], value: float, dtype: npt.DTypeLike) -> Tensor:
    return constant(value, dtype).broadcast_to(shape)


def holds_only(tensor: Tensor, value: float) -> bool:
    """Whether it is that number, or a broadcast of it."""
    source = (tensor.node.operands[0] if isinstance(tensor.node.primitive, Broadcast) else tensor).node.primitive
    return isinstance(source, Constant) and source.type.size == 1 and source.evaluate().item() == value


def zeros_like(tensor: Tensor) -> Tensor:
    return full(tensor.shape, 0, tensor.dtype)


def iota(shape: int | Iterable[int], dtype: npt.DTypeLike = "int64") -> Tensor:
    return Iota((shape,) if isinstance(shape, int | Extent) else tuple(shape), np.dtype(dtype))()
