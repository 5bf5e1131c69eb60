"""Symbolic tensors, the nodes that make them, and the base class of primitives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import numpy.typing as npt

from hybrid_ir.extents import falls_short, present, same
from hybrid_ir.types import MAX_ELEMENTS, DType, Shape, ShapeError, TensorType, normalize_axes, normalize_axis

next_serial = itertools.count().__next__


class Primitive:
    """A hashable value that holds its attributes, with its shape, NumPy and gradient rules as methods.

    A primitive with one result defines `infer`, `evaluate` and `vjp`. One with several overrides the `_all` forms.
    """

    @property
    def pure(self) -> bool:
        """False where a call may raise, or is not repeatable. It is then never merged with another, or moved."""
        return self.repeatable

    @property
    def repeatable(self) -> bool:
        """False where two calls on equal operands may differ, so that a gradient must not compute it again."""
        return True

    def infer(self, *operands: Any, **unused: Any) -> TensorType:
        raise NotImplementedError

    def evaluate(self, *operands: Any, **unused: Any) -> Any:
        """The result from NumPy arrays. It may be a view of an operand, but never writes to one."""
        raise NotImplementedError

    def vjp(self, *grad_result_operands: Any, **unused: Any) -> Gradients:
        """One gradient per operand, None where there is none. A gradient may have the broadcast shape."""
        raise NotImplementedError(f"{self} has no gradient")

    def infer_all(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        return [self.infer(*operands)]

    def evaluate_all(self, operands: Sequence[Any]) -> Sequence[Any]:
        return [self.evaluate(*operands)]

    def vjp_all(self, grads: Gradients, node: Node) -> Gradients:
        return self.vjp(grads[0], node.results[0], *node.operands)

    def __call__(self, *operands: Tensor) -> Tensor:
        return Node(self, operands).results[0]


class Node:
    """One application of a primitive. Serial numbers rise with time, so they sort nodes topologically."""

    __slots__ = ("label", "operands", "primitive", "results", "serial")

    def __init__(self, primitive: Primitive, operands: Sequence[Tensor], label: str = "") -> None:
        self.primitive = primitive
        self.operands = tuple(operands)
        self.label = label
        self.serial = next_serial()
        types = primitive.infer_all([operand.type for operand in operands])
        for result in types:
            # The runtime checks the size of what varies, in each call.
            is_too_large = math.prod(filter(None, map(present, result.shape))) > MAX_ELEMENTS
            if is_too_large or any(falls_short(extent, 0) for extent in result.shape):
                raise ShapeError(f"no array can have the shape {result.shape}")
        self.results = tuple(Tensor(self, result) for result in types)


class Builders(NamedTuple):
    """What Tensor's methods make nodes with. The package's `__init__` hands them over.

    They cannot be imported here: the gradients of primitives are written in Tensor's arithmetic, which is made of
    primitives.
    """

    basic_index: Callable[..., Tensor]
    elementwise: Callable[..., Tensor]
    like: Callable[..., Tensor]
    maximum: Callable[..., Tensor]
    minimum: Callable[..., Tensor]
    not_equal: Callable[..., Tensor]
    power: Callable[..., Tensor]
    reduce: Callable[..., Tensor]
    where: Callable[..., Tensor]
    Broadcast: Callable[..., Primitive]
    Cast: Callable[..., Primitive]
    MatMul: Callable[..., Primitive]
    Reshape: Callable[..., Primitive]
    Transpose: Callable[..., Primitive]


class Tensor:
    """A value in a graph. Arithmetic broadcasts as in NumPy, and a Python number takes the tensor's dtype.

    `==` is identity, so that tensors can key dictionaries: compare elements with `equal`.
    """

    __slots__ = ("node", "type")
    __array_ufunc__ = None
    build: ClassVar[Builders]

    def __init__(self, node: Node, tensor_type: TensorType) -> None:
        self.node = node
        self.type = tensor_type

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return self.type.size

    def under(self, *kinds: type[Primitive]) -> Tensor:
        """What this was made from by primitives of these kinds alone."""
        tensor = self
        while isinstance(tensor.node.primitive, kinds):
            tensor = tensor.node.operands[0]
        return tensor

    def before(self, kind: type[Primitive]) -> Tensor:
        """As `under`, but back through one primitive at most."""
        return self.node.operands[0] if isinstance(self.node.primitive, kind) else self

    def __repr__(self) -> str:
        return f"<Tensor {self.type}>"

    def __bool__(self) -> bool:
        raise TypeError("a symbolic tensor has no truth value")

    def __add__(self, other: Operand) -> Tensor:
        return self.build.elementwise("add", self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return self.build.elementwise("add", other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return self.build.elementwise("sub", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return self.build.elementwise("sub", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return self.build.elementwise("mul", self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return self.build.elementwise("mul", other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        """Integers divide as in C, towards zero, and give 0 for a zero divisor."""
        return self.build.elementwise("div", self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self.build.elementwise("div", other, self)

    def __mod__(self, other: Operand) -> Tensor:
        """The remainder with the sign of the divisor, as in Python."""
        divisor = self.build.like(other, self)
        rest = self.build.elementwise("rem", self, divisor)
        return self.build.where(self.build.not_equal(rest, 0) & ((rest < 0) ^ (divisor < 0)), rest + divisor, rest)

    def __pow__(self, other: Operand) -> Tensor:
        return self.build.power(self, other)

    def __neg__(self) -> Tensor:
        return self.build.elementwise("neg", self)

    def __abs__(self) -> Tensor:
        return self.build.elementwise("abs", self)

    def __lt__(self, other: Operand) -> Tensor:
        return self.build.elementwise("lt", self, other)

    def __le__(self, other: Operand) -> Tensor:
        return self.build.elementwise("le", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return self.build.elementwise("lt", other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return self.build.elementwise("le", other, self)

    def __and__(self, other: Operand) -> Tensor:
        return self.build.elementwise("and", self, other)

    def __or__(self, other: Operand) -> Tensor:
        return self.build.elementwise("or", self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return self.build.elementwise("xor", self, other)

    def __invert__(self) -> Tensor:
        return self ^ (True if self.dtype.kind == "b" else -1)

    def __matmul__(self, other: Tensor) -> Tensor:
        return self.build.MatMul()(self, other)

    def __getitem__(self, key: Any) -> Tensor:
        """NumPy's basic indexing: integers, slices, None and an ellipsis."""
        return self.build.basic_index(self, key)

    def astype(self, dtype: npt.DTypeLike) -> Tensor:
        return self if self.dtype == np.dtype(dtype) else self.build.Cast(np.dtype(dtype))(self)

    def clip(self, low: Operand, high: Operand) -> Tensor:
        return self.build.minimum(self.build.maximum(self, low), high)

    def reshape(self, shape: Iterable[int]) -> Tensor:
        """One extent may be -1."""
        shape = tuple(shape)
        if [*map(present, shape)].count(-1) == 1 and (known := -math.prod(shape)) > 0 and self.size % known == 0:
            shape = tuple(self.size // known if present(extent) == -1 and extent == -1 else extent for extent in shape)
        return self if same(shape, self.shape) else self.build.Reshape(shape)(self)

    def squeeze(self, axes: int | Iterable[int]) -> Tensor:
        dropped = normalize_axes(axes, self.ndim)
        return self.reshape(extent for axis, extent in enumerate(self.shape) if axis not in dropped)

    def expand_dims(self, axis: int) -> Tensor:
        axis = normalize_axis(axis, self.ndim + 1)
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def transpose(self, axes: Iterable[int]) -> Tensor:
        order = tuple(normalize_axis(axis, self.ndim) for axis in axes)
        return self if order == tuple(range(self.ndim)) else self.build.Transpose(order)(self)

    def moveaxis(self, source: int, destination: int) -> Tensor:
        order = list(range(self.ndim))
        moved = order.pop(normalize_axis(source, self.ndim))
        order.insert(normalize_axis(destination, self.ndim), moved)
        return self.transpose(order)

    @property
    def mT(self) -> Tensor:
        """The last two axes swapped."""
        return self.moveaxis(-1, -2)

    def broadcast_to(self, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        return self if same(shape, self.shape) else self.build.Broadcast(shape)(self)

    def slice_axis(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
        return self[(slice(None),) * normalize_axis(axis, self.ndim) + (slice(start, stop, step),)]

    def sum(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self.build.reduce("add", self, axes, keepdims)

    def prod(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self.build.reduce("mul", self, axes, keepdims)

    def max(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self.build.reduce("max", self, axes, keepdims)

    def min(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        return self.build.reduce("min", self, axes, keepdims)

    def mean(self, axes: Axes = None, keepdims: bool = False) -> Tensor:
        count = math.prod(self.shape[axis] for axis in normalize_axes(axes, self.ndim))
        # Narrow types would overflow in the sum or in the count.
        whole = "uint64" if self.dtype.kind == "u" else "int64"
        wide = self.astype(whole if self.dtype.kind != "f" else np.promote_types(self.dtype, "float32"))
        return (wide.sum(axes, keepdims) / count).astype(self.dtype)


Axes = int | Iterable[int] | None
Operand = Tensor | float
Gradients = Sequence[Tensor | None]
