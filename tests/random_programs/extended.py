"""`F`, and more operators for graphs that only ONNX's operators and `hybrid.optimize` build."""

import functools
import inspect

import numpy as np

import hybrid_ir as ir
from hybrid._ops import Operator
from hybrid._ops.registry import OPERATORS


def _bitcast(data: ir.Tensor, *, dtype: ir.DType) -> ir.Tensor:
    return ir.Bitcast(dtype)(data)


def _softmax_or_zeros(data: ir.Tensor, allowed: ir.Tensor, *, axis: int) -> ir.Tensor:
    weights = ir.softmax(ir.where(allowed.astype("bool"), data.astype(ir.sum_dtype(data.dtype)), -np.inf), axis)
    return ir.where(ir.not_equal(weights, weights), 0, weights).astype(data.dtype)


def _to_codes(data: ir.Tensor, *, dtype: ir.DType) -> ir.Tensor:
    return ir.elementwise("rint", data.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)).astype(dtype)


def _integer_product(primitive, arrays, zeros, has_headroom):
    """After the operands come the zero points of those that `zeros` names."""
    given = dict(zip(zeros, arrays[2:], strict=True))
    return ir.integer_product(primitive, *arrays[:2], given.get("a"), given.get("b"), has_headroom)


def _integer_dot(*arrays: ir.Tensor, zeros: str, has_headroom: bool) -> ir.Tensor:
    return _integer_product(ir.MatMul(), arrays, zeros, has_headroom)


def _integer_convolution(
    *arrays: ir.Tensor,
    zeros: str,
    has_headroom: bool,
    kernel: ir.Shape,
    stride: ir.Shape,
    dilate: ir.Shape,
    pad: ir.Shape,
    num_group: int,
) -> ir.Tensor:
    conv = ir.Conv(ir.Window(kernel, stride, dilate, pad, pad), num_group)
    return _integer_product(conv, arrays, zeros, has_headroom)


def _grouped_dot(data: ir.Tensor, codes: ir.Tensor, multipliers: ir.Tensor) -> ir.Tensor:
    return ir.GroupedMatMul()(data, codes, multipliers)


def _in_bfloat16(name):
    """It marks its own weight, since an eager operator sees no mark that another made."""
    function = OPERATORS[name].function
    _, weight, *_ = inspect.signature(function).parameters

    @functools.wraps(function)
    def narrow(**arguments):
        return function(**arguments | {weight: ir.in_bfloat16(arguments[weight])})

    return narrow


_FUNCTIONS = _bitcast, _softmax_or_zeros, _to_codes, _integer_dot, _integer_convolution, _grouped_dot
_LAYERS = "FullyConnected", "Convolution", "Deconvolution", "dot", "batch_dot"
_NAMED = {x.__name__[1:]: x for x in _FUNCTIONS} | {f"bfloat16_{name}": _in_bfloat16(name) for name in _LAYERS}
_OPERATORS = {name: Operator(name, function) for name, function in _NAMED.items()}


class Extended:
    def __init__(self, F):
        self.F = F

    def __getattr__(self, name):
        if name not in _OPERATORS:
            return getattr(self.F, name)
        return lambda *arrays, **attributes: arrays[0]._frontend.bind(_OPERATORS[name], list(arrays), attributes)
