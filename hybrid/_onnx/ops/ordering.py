"""Operators that go by the order of elements."""

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator, scalar
from hybrid._onnx.ops.layers import normalized
from hybrid._ops import OpContext, formulas, uniqueness
from hybrid_ir import Tensor


def _define_position(name: str, extreme: str) -> None:
    @onnx_operator(name)
    def position(data: Tensor, *, axis: int = 0, keepdims: bool = True, select_last_index: bool = False) -> Tensor:
        axis = ir.normalize_axis(axis, data.ndim)
        if not data.shape[axis]:
            raise ir.ShapeError("an empty axis has no largest or smallest element")
        data = data.slice_axis(axis, None, None, -1) if select_last_index else data
        found = ir.first_position(data, ir.reduce(extreme, data, axis, True), axis).astype("int64")
        found = data.shape[axis] - 1 - found if select_last_index else found
        return found if keepdims else found.squeeze(axis)


_define_position("ArgMax", "max")
_define_position("ArgMin", "min")


@onnx_operator("Hardmax")
def hardmax(data: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return normalized(lambda x, axis: ir.equal(ir.positions(x, axis), formulas.arg_max(x, axis)), data, axis, opset)


# Without `sorted` any order will do, so that one does too.
@onnx_operator("TopK")
def top_k(
    data: Tensor, k: Tensor, *, axis: int = -1, largest: bool = True, sorted: bool = True, context: OpContext
) -> list[Tensor]:
    rows = data.moveaxis(axis, -1)
    ((count,),) = context.values.sizes(scalar(k, "k"))
    if not 0 <= count <= rows.shape[-1]:
        raise ir.ShapeError(f"k must be from 0 to {rows.shape[-1]}, not {count}")
    order = ir.ArgSort(largest, count)(rows)
    return [result.moveaxis(-1, axis) for result in (formulas.gather(rows, order, -1), order)]


@onnx_operator("Unique")
def unique(data: Tensor, *, axis: int | None = None, sorted: bool = True, context: OpContext) -> list[Tensor]:
    return uniqueness.unique(data, axis, sorted, context)
