"""Sums of products. They take any dtype, and booleans give whether any product is true."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import hybrid_ir as ir
from hybrid._ops import formulas, matmul, weight_uses
from hybrid._ops.attributes import Ints, Range
from hybrid._ops.matmul import of_any_dtype
from hybrid._ops.numpy import gaps, promotion
from hybrid._ops.numpy.defining import always, numpy_operator
from hybrid._ops.registry import Attrs, Definition, Make
from hybrid._ops.shape_rules import Found, Known
from hybrid._ops.weight_uses import WeightUse
from hybrid_ir import Tensor


def _product(name: str, **facts: Any) -> Callable[[Definition], Definition]:
    return numpy_operator(name, operand_dtypes=promotion.common, **{"respelled": gaps.unless_on_wide_floats, **facts})


def _either_matrix(attrs: Attrs) -> Sequence[WeightUse]:
    return weight_uses.of_product("a", "b")


@_product("_npi_matmul", input_shapes=matmul.inner_extents, weight_uses=_either_matrix, output_names=["out"])
def matrix_product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`."""
    return of_any_dtype(matmul.matmul, a, b)


@_product("_np_dot", input_shapes=matmul.inner_extents, weight_uses=_either_matrix)
def dot(a: Tensor, b: Tensor) -> Tensor:
    """Sum products over the last axis of `a` and the last but one of `b`, or its only one. A 0-d operand scales."""
    if not (a.ndim and b.ndim):
        return tensordot_by_count(a, b, axes=0)
    return tensordot(a, b, a_axes_summed=(-1,), b_axes_summed=(max(b.ndim - 2, 0),))


def _summed_alike(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    a, b = inputs
    if not a or not b:
        return {}
    found = list(a), list(b)
    for of_a, of_b in zip(attrs["a_axes_summed"], attrs["b_axes_summed"], strict=False):
        found[0][of_a], found[1][of_b] = b[of_b], a[of_a]
    return {0: tuple(found[0]), 1: tuple(found[1])}


def _matrices_along_axes(attrs: Attrs) -> Sequence[WeightUse]:
    summed = *attrs["a_axes_summed"], *attrs["b_axes_summed"]
    if len(summed) != 2 or not all(-2 <= axis < 2 for axis in summed):
        return []
    of_a, of_b = summed
    return [
        WeightUse("matrix", "b", 1 - of_b % 2, of_b % 2, data="a" if of_a == -1 else None),
        WeightUse("matrix", "a", 1 - of_a % 2, of_a % 2),
    ]


def _tensordot_in_files(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Sequence[ir.TensorType]) -> Any:
    """MXNet crashes on the `inner` of a 0-d operand. An unknown shape is () too, but then so is the result's."""
    a, b, result = types
    if result.shape and not (a.shape and b.shape):
        return make("_npi_tensordot_int_axes", *inputs, axes=0)
    return make("_npi_tensordot", *inputs, **attrs)


@_product(
    "_npi_tensordot", input_shapes=_summed_alike, weight_uses=_matrices_along_axes, written_as=_tensordot_in_files
)
def tensordot(a: Tensor, b: Tensor, *, a_axes_summed: Ints, b_axes_summed: Ints) -> Tensor:
    """Sum products over these pairs of axes. The result has the other axes of `a`, and then those of `b`."""
    if not (a.ndim and b.ndim) and a_axes_summed == b_axes_summed == (-1,):
        return tensordot_by_count(a, b, axes=0)  # for `inner`
    (summed_a, kept_a), (summed_b, kept_b) = _parted(a, a_axes_summed), _parted(b, b_axes_summed)
    left, right = a.transpose(kept_a + summed_a), b.transpose(summed_b + kept_b)
    depths = left.shape[len(kept_a) :], right.shape[: len(summed_b)]
    if depths[0] != depths[1]:
        raise ir.ShapeError(f"the axes to sum over have the lengths {depths[0]} in a, but {depths[1]} in b")
    matrices = formulas.rows(left, len(kept_a)), formulas.rows(right, len(summed_b))
    result = of_any_dtype(Tensor.__matmul__ if summed_a else Tensor.__mul__, *matrices)
    return result.reshape(left.shape[: len(kept_a)] + right.shape[len(summed_b) :])


def _parted(x: Tensor, axes: Ints) -> tuple[list[int], list[int]]:
    """`axes` in their order, and the others."""
    summed = [ir.normalize_axis(axis, x.ndim) for axis in axes]
    if len(set(summed)) < len(summed):
        raise ir.ShapeError(f"the axes {axes} name one twice")
    return summed, [axis for axis in range(x.ndim) if axis not in summed]


def _listed(count: int) -> dict[str, Ints]:
    return {"a_axes_summed": tuple(range(-count, 0)), "b_axes_summed": tuple(range(count))}


@_product(
    "_npi_tensordot_int_axes",
    input_shapes=lambda attrs, inputs, outputs: _summed_alike(_listed(attrs["axes"]), inputs, outputs),
    weight_uses=lambda attrs: _matrices_along_axes(_listed(attrs["axes"])),
)
def tensordot_by_count(a: Tensor, b: Tensor, *, axes: Annotated[int, Range(0, 64)]) -> Tensor:
    """Sum products over the last `axes` axes of `a` and the first of `b`."""
    return tensordot(a, b, **_listed(axes))


@_product("_np_kron", respelled=always)
def kron(a: Tensor, b: Tensor) -> Tensor:
    """A block for each element of `a`, which is `b` times that element."""
    rank = max(a.ndim, b.ndim)
    blocks, block = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    left = a.reshape(extent for count in blocks for extent in (count, 1))
    right = b.reshape(extent for length in block for extent in (1, length))
    shape = (count * length for count, length in zip(blocks, block, strict=True))
    return of_any_dtype(Tensor.__mul__, left, right).reshape(shape)


def _components(vectors: Tensor, axis: int) -> list[Tensor]:
    vectors = vectors.moveaxis(axis, -1)
    if vectors.shape[-1] not in (2, 3):
        raise ir.ShapeError(f"the vectors must have 2 or 3 components, not {vectors.shape[-1]}")
    return [vectors[..., at] for at in range(vectors.shape[-1])]


@numpy_operator("_np_cross", operand_dtypes=promotion.numeric, in_float32=True, respelled=always)
def cross(a: Tensor, b: Tensor, *, axisa: int = -1, axisb: int = -1, axisc: int = -1) -> Tensor:
    """Cross products. A missing third component is 0, and if both lack it the result is only its third."""
    u, v = _components(a, axisa), _components(b, axisb)

    def component(first: int, second: int) -> Tensor:
        if max(first, second) >= min(len(u), len(v)):
            return u[first] * v[second] if first < len(u) and second < len(v) else -(u[second] * v[first])
        return u[first] * v[second] - u[second] * v[first]

    if len(u) == len(v) == 2:
        return component(0, 1)
    return ir.stack([component(1, 2), component(2, 0), component(0, 1)]).moveaxis(0, axisc)


@_product("_np_matrix_power", respelled=always)
def matrix_power(a: Tensor, *, n: Annotated[int, Range(0)]) -> Tensor:
    """The product of `n` copies of a square matrix."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ir.ShapeError("it takes square matrices")
    if n == 0:
        return formulas.identity_matrix(a.shape[-1]).astype(a.dtype).broadcast_to(a.shape)
    result = a
    for bit in f"{n:b}"[1:]:
        result = matrix_product(result, result)
        result = matrix_product(result, a) if bit == "1" else result
    return result
