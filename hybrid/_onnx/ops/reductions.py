"""The Reduce operators."""

from collections.abc import Callable

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator
from hybrid._ops import OpContext
from hybrid._ops.attributes import Ints
from hybrid._ops.formulas import summable, widened
from hybrid_ir import Tensor


def _log_sum_exp(x: Tensor, axes: Ints) -> Tensor:
    top = ir.stop_gradient(x.max(axes, keepdims=True))
    shift = ir.where(abs(top) < ir.highest(x.dtype), top, 0)
    return ir.log(ir.exp(x - shift).sum(axes, keepdims=True)) + shift


def _summed(x: Tensor) -> Tensor:
    return x if x.dtype.kind == "u" else summable(x)


# Each keeps the axes, and may give a wider dtype.
_REDUCTIONS: dict[str, Callable[[Tensor, Ints], Tensor]] = {
    "ReduceL1": lambda x, axes: abs(_summed(x)).sum(axes, True),
    "ReduceL2": lambda x, axes: ir.sqrt((widened(x) ** 2).sum(axes, True)),
    "ReduceLogSum": lambda x, axes: ir.log(widened(x).sum(axes, True)),
    "ReduceLogSumExp": lambda x, axes: _log_sum_exp(widened(x), axes),
    "ReduceMax": lambda x, axes: x.max(axes, True),
    "ReduceMean": lambda x, axes: x.mean(axes, True),
    "ReduceMin": lambda x, axes: x.min(axes, True),
    "ReduceProd": lambda x, axes: _summed(x).prod(axes, True),
    "ReduceSum": lambda x, axes: _summed(x).sum(axes, True),
    "ReduceSumSquare": lambda x, axes: (_summed(x) ** 2).sum(axes, True),
}


def _define(name: str, function: Callable[[Tensor, Ints], Tensor]) -> None:
    @onnx_operator(name)
    def reduce(
        data: Tensor,
        axes: Tensor | None = None,
        *,
        keepdims: bool = True,
        noop_with_empty_axes: bool = False,
        context: OpContext,
    ) -> Tensor:
        listed = [] if axes is None else context.values.numbers(axes)[0]
        reduced = ir.normalize_axes(listed if listed or noop_with_empty_axes else None, data.ndim)
        result = function(data, reduced).astype(data.dtype)
        return result if keepdims else result.squeeze(reduced)


for _name, _function in _REDUCTIONS.items():
    _define(_name, _function)
