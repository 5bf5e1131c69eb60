"""The idioms of activations."""

import math

import hybrid_ir as ir
from hybrid._onnx.write.calls import call, number
from hybrid._onnx.write.matching import Formula, Surroundings, idiom, match
from hybrid._onnx.write.windows import LAYER_DTYPES
from hybrid._ops import formulas
from hybrid._ops.activations import elu, gelu
from hybrid_ir import Tensor
from hybrid_ir.softmax import as_softmax

_FLOATS = (*LAYER_DTYPES, "float64")
_GELU_OPSET = 20
# Each with the dtypes that runtimes have it for.
_PLAIN: dict[str, tuple[Formula, tuple[str, ...]]] = {
    "Relu": (formulas.relu, _FLOATS),
    "Sigmoid": (formulas.sigmoid, LAYER_DTYPES),
    "Softplus": (formulas.softplus, LAYER_DTYPES),
    "Softsign": (formulas.softsign, LAYER_DTYPES),
}


def _leaky(x: Tensor, slope: Tensor) -> Tensor:
    return ir.where(x > 0, x, x * slope)


def _clip(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return x.clip(low, high)


def _hard_sigmoid(x: Tensor, slope: Tensor, offset: Tensor) -> Tensor:
    return (x * slope + offset).clip(0, 1)


def _hard_sigmoid_slope_first(x: Tensor, slope: Tensor, offset: Tensor) -> Tensor:
    return _hard_sigmoid(slope, x, offset)


def _log_softmax(x: Tensor) -> Tensor:
    return formulas.log_softmax(x, 0)


@idiom
def _plain(result: Tensor, surroundings: Surroundings) -> Tensor | None:
    for op, (formula, dtypes) in _PLAIN.items():
        if (found := match(formula, result)) and result.dtype in dtypes:
            return call(op, *found.arguments)
    return None


@idiom
def _with_slope(result: Tensor, surroundings: Surroundings) -> Tensor | None:
    for op, formula in ("LeakyRelu", _leaky), ("Elu", elu):
        if (found := match(formula, result)) and result.dtype in LAYER_DTYPES:
            x, slope = found.arguments
            if (alpha := number(slope)) is not None:
                return call(op, x, alpha=alpha)
            if op == "LeakyRelu":
                return call("PRelu", x, slope.under(ir.Broadcast))
    return None


@idiom
def _gaussian(result: Tensor, surroundings: Surroundings) -> Tensor | None:
    if not (found := match(gelu, result)) or result.dtype not in LAYER_DTYPES:
        return None
    (x,) = found.arguments
    # The second is the spelling that runtimes fuse.
    return (
        call("Gelu", x)
        if surroundings.opset >= _GELU_OPSET
        else x * (ir.elementwise("erf", x / math.sqrt(2)) + 1) * 0.5
    )


@idiom
def _clipped(result: Tensor, surroundings: Surroundings) -> Tensor | None:
    if not (found := match(_clip, result)) or result.dtype.kind != "f":
        return None
    ramp = match(_hard_sigmoid, result) or match(_hard_sigmoid_slope_first, result)
    if ramp and result.dtype in LAYER_DTYPES:
        alpha, beta = map(number, ramp.arguments[1:])
        if alpha is not None and beta is not None:
            return call("HardSigmoid", ramp.arguments[0], alpha=alpha, beta=beta)
    x, *limits = found.arguments
    low, high = map(number, limits)
    if low is None or high is None or not low <= high:
        return None
    return call("Clip", x, ir.like(low, x), ir.like(high, x))


@idiom
def _softmax(result: Tensor, surroundings: Surroundings) -> Tensor | None:
    if softmax := as_softmax(result):
        return call("Softmax", softmax.logits, axis=softmax.axis)
    if (found := match(_log_softmax, result)) and len(found.axes) == 1 and result.dtype in LAYER_DTYPES:
        return call("LogSoftmax", *found.arguments, axis=found.axes[0])
    return None
