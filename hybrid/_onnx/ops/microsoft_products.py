"""The products and convolutions that ONNX Runtime's optimizer joins with their neighbours."""

from collections.abc import Callable
from typing import Literal

import hybrid_ir as ir
from hybrid._onnx.operators import MICROSOFT, onnx_operator
from hybrid._onnx.ops import elementwise, layers
from hybrid._ops import activations, formulas, weight_uses
from hybrid._ops.attributes import Count, Floats, Ints
from hybrid._ops.formulas import in_floats
from hybrid_ir import Tensor

# With the number of parameters that each takes.
_ACTIVATIONS: dict[str, tuple[int, Callable[..., Tensor]]] = {
    "": (0, lambda x: x),
    "Clip": (2, Tensor.clip),
    "Elu": (1, activations.elu),
    "HardSigmoid": (2, lambda x, alpha, beta: elementwise.hard_sigmoid(x, alpha=alpha, beta=beta)),
    "HardSwish": (0, lambda x: x * elementwise.hard_sigmoid(x, alpha=1 / 6)),
    "LeakyRelu": (1, lambda x, alpha: elementwise.leaky_relu(x, alpha=alpha)),
    "ParametricSoftplus": (2, lambda x, alpha, beta: alpha * formulas.softplus(x * beta)),
    "Relu": (0, formulas.relu),
    "ScaledTanh": (2, lambda x, alpha, beta: alpha * ir.tanh(x * beta)),
    "Selu": (2, lambda x, alpha, gamma: elementwise.selu(x, alpha=alpha, gamma=gamma)),
    "Sigmoid": (0, formulas.sigmoid),
    "Softplus": (0, formulas.softplus),
    "Softsign": (0, formulas.softsign),
    "Tanh": (0, ir.tanh),
    "ThresholdedRelu": (1, lambda x, alpha: ir.where(x > alpha, x, 0)),
}
Activation = Literal[
    "", "Clip", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "ParametricSoftplus", "Relu", "ScaledTanh", "Selu",
    "Sigmoid", "Softplus", "Softsign", "Tanh", "ThresholdedRelu",
]  # fmt: skip


def _activated(data: Tensor, name: str, parameters: Floats) -> Tensor:
    count, function = _ACTIVATIONS[name]
    if len(parameters) != count:
        raise ir.ShapeError(f"the activation {name!r} takes {count} parameters, not {len(parameters)}")
    return in_floats(lambda x: function(x, *parameters), data)


@onnx_operator("FusedMatMul", domain=MICROSOFT, weight_uses=weight_uses.of_general_product)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1,
    transA: bool = False,
    transB: bool = False,
    transBatchA: bool = False,
    transBatchB: bool = False,
) -> Tensor:
    def arranged(x: Tensor, rows_first: bool, transposed: bool) -> Tensor:
        x = x.moveaxis(0, -2) if rows_first else x
        return x.mT if transposed and x.ndim > 1 else x

    result = layers.product(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return result if alpha == 1 else in_floats(lambda x: x * alpha, result)


@onnx_operator("FusedGemm", domain=MICROSOFT, weight_uses=weight_uses.of_general_product)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: Activation = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: bool = False,
    transB: bool = False,
) -> Tensor:
    parameters = tuple(x for x in (activation_alpha, activation_beta, activation_gamma) if x is not None)
    result = layers.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(result, activation, parameters)


@onnx_operator("FusedConv", domain=MICROSOFT, weight_uses=weight_uses.of_convolution)
def fused_convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    skip: Tensor | None = None,
    *,
    activation: Activation = "",
    activation_params: Floats = (),
    auto_pad: layers.AutoPad = "NOTSET",
    dilations: Ints = (),
    group: Count = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    result = layers.convolution(
        data,
        weight,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return _activated(
        result if skip is None else result + skip.broadcast_to(result.shape), activation, activation_params
    )


@onnx_operator("NhwcConv", domain=MICROSOFT)
def channels_last_convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: layers.AutoPad = "NOTSET",
    dilations: Ints = (),
    group: Count = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    data, weight = data.moveaxis(-1, 1), weight.moveaxis(-1, 1)
    result = layers.convolution(
        data,
        weight,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    return result.moveaxis(1, -1)
