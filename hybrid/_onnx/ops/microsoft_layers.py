"""The norms and activations that ONNX Runtime's optimizer joins. Here they are their parts again."""

import math
from typing import Literal

import numpy as np

import hybrid_ir as ir
from hybrid._onnx.operators import MICROSOFT, onnx_operator
from hybrid._onnx.ops import elementwise, layers
from hybrid._ops import activations, formulas
from hybrid._ops.attributes import Count
from hybrid._ops.formulas import widened
from hybrid._ops.getitem import checked_index
from hybrid._ops.weight_uses import WeightUse
from hybrid_ir import Tensor


def _biased(data: Tensor, bias: Tensor | None) -> Tensor:
    """In at least float32."""
    if bias is None:
        return widened(data)
    formulas.require_shape("the bias", bias, data.shape[-1:])
    return widened(data) + widened(bias)


def _with_skip(data: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    return _biased(data, bias) + widened(skip).broadcast_to(data.shape)


@onnx_operator("SkipLayerNormalization", domain=MICROSOFT, gains=["gamma"])
def skip_layer_norm(
    data: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = _with_skip(data, skip, bias)
    result, *statistics = layers.layer_norm(total, gamma, beta, epsilon=epsilon)
    return [result.astype(data.dtype), *statistics, total.astype(data.dtype)]


@onnx_operator("SkipSimplifiedLayerNormalization", domain=MICROSOFT, gains=["gamma"])
def skip_rms_norm(
    data: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    total = _with_skip(data, skip, bias)
    result, factor = layers.rms_norm(total, widened(gamma), epsilon=epsilon)
    return [result.astype(data.dtype), ir.zeros_like(factor), factor, total.astype(data.dtype)]


@onnx_operator(
    "EmbedLayerNormalization",
    domain=MICROSOFT,
    gains=["gamma"],
    weight_uses=lambda attrs: [WeightUse("table", f"{kind}_embedding") for kind in ("word", "position", "segment")],
)
def embed_layer_norm(
    input_ids: Tensor,
    segment_ids: Tensor | None = None,
    word_embedding: Tensor | None = None,
    position_embedding: Tensor | None = None,
    segment_embedding: Tensor | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: Literal[0, 1] = 1,  # it only says whether the second output is read
) -> list[Tensor]:
    if word_embedding is None or position_embedding is None or gamma is None or beta is None:
        raise ir.ShapeError("it needs word_embedding, position_embedding, gamma and beta")
    if (segment_ids is None) != (segment_embedding is None):
        raise ir.ShapeError("segment_ids and segment_embedding must be given together")
    formulas.require_rank("input_ids", input_ids, 2, 2)
    batch, length = input_ids.shape

    def rows(table: Tensor, ids: Tensor) -> Tensor:
        formulas.require_shape("each embedding", table, (*table.shape[:1], *gamma.shape))
        return widened(ir.take(table, checked_index(ids, table.shape[0], 0), 0)).broadcast_to(
            (batch, length, gamma.size)
        )

    total = rows(word_embedding, input_ids)
    total = total + rows(position_embedding, ir.iota(length) if position_ids is None else position_ids)
    if segment_ids is not None and segment_embedding is not None:
        total = total + rows(segment_embedding, segment_ids)
    lengths = ir.full((batch,), 0, "int32")
    if mask is not None:
        formulas.require_shape("the mask", mask, input_ids.shape)
        lengths = ir.equal(mask, 1).astype("int32").sum(1)
    result = layers.layer_norm(total, gamma, beta, epsilon=epsilon)[0]
    return [result.astype(word_embedding.dtype), lengths, total.astype(word_embedding.dtype)]


@onnx_operator("GroupNorm", domain=MICROSOFT)
def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    activation: bool,
    channels_last: bool = True,
    epsilon: float = 1e-5,
    groups: Count,
) -> Tensor:
    formulas.require_rank("the input", data, 3)
    axis = -1 if channels_last else 1
    x = layers.group_norm(widened(data).moveaxis(axis, 1), gamma, beta, epsilon=epsilon, num_groups=groups, opset=21)
    return (elementwise.swish(x) if activation else x).moveaxis(1, axis).astype(data.dtype)


@onnx_operator("SkipGroupNorm", domain=MICROSOFT)
def skip_group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None = None,
    *,
    activation: bool,
    channels_last: bool = True,
    epsilon: float = 1e-5,
    groups: Count,
) -> list[Tensor]:
    formulas.require_rank("the input", data, 4, 4)
    axis = -1 if channels_last else 1
    skip = skip[:, None, None] if skip.ndim == 2 else skip.moveaxis(axis, -1)
    total = _with_skip(data.moveaxis(axis, -1), skip, bias)
    result = group_norm(total, gamma, beta, activation=activation, epsilon=epsilon, groups=groups)
    return [x.moveaxis(-1, axis).astype(data.dtype) for x in (result, total)]


@onnx_operator("Gelu", domain=MICROSOFT)
def gelu(data: Tensor) -> Tensor:
    return elementwise.gelu(data)


@onnx_operator("BiasGelu", domain=MICROSOFT)
def bias_gelu(data: Tensor, bias: Tensor) -> Tensor:
    return activations.gelu(_biased(data, bias)).astype(data.dtype)


@onnx_operator("FastGelu", domain=MICROSOFT)
def fast_gelu(data: Tensor, bias: Tensor | None = None) -> Tensor:
    return activations.gelu_tanh(_biased(data, bias)).astype(data.dtype)


@onnx_operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(data: Tensor, *, alpha: float = float(np.float32(1.702))) -> Tensor:
    return elementwise.swish(data, alpha=alpha)


@onnx_operator("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(data: Tensor, bias: Tensor) -> Tensor:
    if data.shape[-1] % 2:
        raise ir.ShapeError("the last axis must divide into halves")
    x, half = _biased(data, bias), data.shape[-1] // 2
    return (x[..., :half] * activations.gelu(x[..., half:])).astype(data.dtype)


@onnx_operator("BiasAdd", domain=MICROSOFT)
def bias_add(data: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return _with_skip(data, skip, bias).astype(data.dtype)


@onnx_operator("BiasSoftmax", domain=MICROSOFT)
def bias_softmax(data: Tensor, bias: Tensor, *, axis: int = 1, is_inner_broadcast: bool) -> Tensor:
    axis = ir.normalize_axis(axis, data.ndim)
    rows, width = math.prod(data.shape[:axis]), math.prod(data.shape[axis:])
    given = math.prod(bias.shape[: max(bias.ndim + axis - data.ndim, 0)])
    # Each row of the bias serves neighbouring rows, or else the bias repeats as a whole.
    layout = (given, rows // given, width) if is_inner_broadcast else (rows // given, given, width)
    logits = widened(data).reshape(layout) + widened(bias).reshape(ir.with_extent(layout, int(is_inner_broadcast), 1))
    return ir.softmax(logits, 2).reshape(data.shape).astype(data.dtype)


@onnx_operator("GemmFastGelu", domain=MICROSOFT)
def gemm_fast_gelu(data: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return fast_gelu(layers.product(data, weight), bias)
