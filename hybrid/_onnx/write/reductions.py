"""The rules for reductions and sorting."""

import math

import hybrid_ir as ir
from hybrid._onnx.write.calls import (
    INT64,
    call,
    call_all,
    common,
    comparable,
    from_comparable,
    integers,
    is_nan,
    spell,
)
from hybrid._ops import formulas
from hybrid_ir import Tensor, TensorType

_OPERATORS = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}
# Beyond every finite float32, and short of float64's infinity.
_BEYOND_FLOAT32 = 1e300


def _is_small(integer: Tensor) -> bool:
    """Whether a sum of its elements is exact in float64."""
    source = integer.under(ir.Reshape).node
    is_count = isinstance(source.primitive, ir.Cast) and source.operands[0].dtype.kind == "b"
    return is_count or integer.dtype.itemsize <= 2


def _exactly(op: str, data: Tensor, axes: tuple[int, ...]) -> Tensor:
    """ONNX Runtime reduces integers in float64, which rounds them, and saturates where we wrap."""
    others = [axis for axis in range(data.ndim) if axis not in axes]
    rows = formulas.rows(data.transpose([*axes, *others]), len(axes))
    count, width = rows.shape
    if op == "add":
        return ir.full((1, count), 1, data.dtype) @ rows
    ones = ir.full((width,), 1, data.dtype)
    return ir.scan(lambda state, items: ([state[0] * items[0]], []), [ones], [rows], count)[0][0]


@spell.register
def _reduce(primitive: ir.Reduce, result: Tensor, data: Tensor) -> Tensor:
    op, axes = primitive.op, primitive.axes
    if not axes:
        return data
    if ir.same(data.size, 0):
        return ir.full(result.shape, ir.reduction_identity(op, data.dtype), data.dtype)

    def reduced(x: Tensor) -> Tensor:
        return call(_OPERATORS[op], x, shape=result.shape, axes=axes)

    if data.dtype.kind == "b":
        op = {"add": "max", "mul": "min"}.get(op, op)
    if op in ("add", "mul"):
        if data.dtype.kind == "f":
            return reduced(data)
        if op == "add" and _is_small(data):
            return reduced(data.astype(INT64)).astype(data.dtype)
        return _exactly(op, common(data), axes).astype(data.dtype).reshape(result.shape)
    if data.dtype.kind == "f":
        # Runtimes pass over NaN, or not, as it happens to lie.
        return ir.where(is_nan(data).max(axes, keepdims=True), math.nan, reduced(data))
    found = from_comparable(reduced(comparable(data)), data.dtype)
    count = math.prod(data.shape[axis] for axis in axes)
    if ir.at_least(count, 1):
        return found
    return ir.where(ir.constant(count) > 0, found, ir.reduction_identity(op, data.dtype))


@spell.register
def _cumulative_sum(primitive: ir.CumulativeSum, result: Tensor, data: Tensor) -> Tensor:
    wide = data.astype("float64") if data.dtype.kind == "f" else common(data)
    return call("CumSum", wide, ir.constant(data.ndim - 1, INT64)).astype(data.dtype)


def _order(keys: Tensor, count: int, descending: bool) -> Tensor:
    """`TopK` is stable, but has no place for NaN."""
    shape = (*keys.shape[:-1], count)
    types = TensorType(shape, keys.dtype), TensorType(shape, INT64)
    return call_all("TopK", [keys, integers([count])], types, largest=int(descending))[1]


@spell.register
def _arg_sort(primitive: ir.ArgSort, result: Tensor, data: Tensor) -> Tensor:
    count, descending = result.shape[-1], primitive.descending
    if data.dtype.kind != "f":
        return _order(comparable(data), count, descending)
    last = -math.inf if descending else math.inf
    if data.dtype != "float64":
        keys = data.astype("float64").clip(-_BEYOND_FLOAT32, _BEYOND_FLOAT32)
        return _order(ir.where(is_nan(data), last, keys), count, descending)
    # No value is left over for NaN, so it goes behind the infinities before it becomes one.
    gather, nan_last = ir.Gather(data.ndim - 1), _order(common(is_nan(data)), data.shape[-1], False)
    return gather(nan_last, _order(gather(ir.where(is_nan(data), last, data), nan_last), count, descending))
