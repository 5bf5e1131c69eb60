"""Sums and products of everything so far along an axis."""

import math
from collections.abc import Callable

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator, scalar
from hybrid._ops import OpContext, binary, formulas
from hybrid_ir import Tensor


def _accumulated(combine: Callable[[Tensor, Tensor], Tensor], identity: float, rows: Tensor) -> Tensor:
    """Along the last axis. Floats are combined in float64, as `CumulativeSum` adds them."""
    steps = rows.moveaxis(-1, 0).astype("float64" if rows.dtype.kind == "f" else rows.dtype)

    def step(state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        total = combine(state[0], items[0])
        return [total], [total]

    _, (totals,) = ir.scan(step, [ir.full(steps.shape[1:], identity, steps.dtype)], [steps], steps.shape[0])
    return totals.astype(rows.dtype).moveaxis(0, -1)


def _define(name: str, identity: int, along_rows: Callable[[Tensor], Tensor]) -> None:
    @onnx_operator(name)
    def running(
        data: Tensor, axis: Tensor, *, exclusive: bool = False, reverse: bool = False, context: OpContext
    ) -> Tensor:
        ((along,),) = context.values.numbers(scalar(axis, "axis"))
        rows = data.moveaxis(along, -1)
        rows = rows[..., ::-1] if reverse else rows
        if exclusive:
            rows = ir.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(1, 0)], identity)[..., :-1]
        totals = along_rows(rows)
        return (totals[..., ::-1] if reverse else totals).moveaxis(-1, along)


_define("CumSum", 0, ir.CumulativeSum())
_define("CumProd", 1, lambda rows: _accumulated(Tensor.__mul__, 1, rows))


@onnx_operator("LogCumSumExp")
def log_cumulative_sum_exp(data: Tensor, *, axis: int = 0) -> Tensor:
    formulas.require_floats("the input", data)
    return _accumulated(binary.log_add_exp, -math.inf, data.moveaxis(axis, -1)).moveaxis(-1, axis)
