"""ONNX Runtime's layers with quantized weights and results in floats."""

from typing import Literal

import hybrid_ir as ir
from hybrid._onnx.operators import MICROSOFT, onnx_operator, scalar
from hybrid._onnx.ops import microsoft_attention, microsoft_layers, recurrent
from hybrid._onnx.ops.quantization import dequantize, dynamic_quantize, require_codes
from hybrid._ops import formulas
from hybrid._ops.attributes import Count, Floats
from hybrid_ir import Tensor


@onnx_operator("QAttention", domain=MICROSOFT, settings=["input_scale", "weight_scale"])
def attention(
    data: Tensor,
    weights: Tensor,
    bias: Tensor,
    input_scale: Tensor,
    weight_scale: Tensor,
    mask_index: Tensor | None = None,
    input_zero_point: Tensor | None = None,
    weight_zero_point: Tensor | None = None,
    past: Tensor | None = None,
    *,
    do_rotary: bool = False,
    mask_filter_value: float = -10000,
    num_heads: Count,
    past_present_share_buffer: Literal[0] = 0,
    scale: float = 0,
    unidirectional: bool = False,
    outputs: int,
) -> list[Tensor]:
    input_zero_point = None if input_zero_point is None else scalar(input_zero_point, "input_zero_point")
    return microsoft_attention.attention(
        dequantize(data, scalar(input_scale, "input_scale"), input_zero_point),
        dequantize(weights, weight_scale, weight_zero_point),
        bias,
        mask_index,
        past,
        do_rotary=do_rotary,
        mask_filter_value=mask_filter_value,
        num_heads=num_heads,
        scale=scale,
        unidirectional=unidirectional,
        outputs=outputs,
    )


@onnx_operator(
    "QEmbedLayerNormalization",
    domain=MICROSOFT,
    settings=["word_scale", "position_scale", "segment_scale", "gamma_scale", "beta_scale"],
)
def embed_layer_norm(
    input_ids: Tensor,
    segment_ids: Tensor | None,
    word_embedding: Tensor,
    position_embedding: Tensor,
    segment_embedding: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    word_scale: Tensor,
    position_scale: Tensor,
    segment_scale: Tensor | None,
    gamma_scale: Tensor,
    beta_scale: Tensor,
    word_zero_point: Tensor,
    position_zero_point: Tensor,
    segment_zero_point: Tensor | None,
    gamma_zero_point: Tensor,
    beta_zero_point: Tensor,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    def floats(codes: Tensor, scale: Tensor | None, zero_point: Tensor | None) -> Tensor:
        if scale is None or zero_point is None:
            raise ir.ShapeError("each embedding needs a scale and a zero point")
        return dequantize(codes, scalar(scale, "a scale"), scalar(zero_point, "a zero point"))

    return microsoft_layers.embed_layer_norm(
        input_ids,
        segment_ids,
        floats(word_embedding, word_scale, word_zero_point),
        floats(position_embedding, position_scale, position_zero_point),
        None if segment_embedding is None else floats(segment_embedding, segment_scale, segment_zero_point),
        floats(gamma, gamma_scale, gamma_zero_point),
        floats(beta, beta_scale, beta_zero_point),
        mask,
        epsilon=epsilon,
    )[:2]


def _gate_weights(name: str, codes: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """As LSTM takes them. Here the gates are the columns, and each direction or each of its columns has a scale."""
    formulas.require_rank(name, codes, 3, 3)
    require_codes(name, codes, zero_point)
    formulas.require_floats(f"the scale of {name}", scale)
    sides, _, gates = codes.shape
    for part in scale, zero_point:
        formulas.require_shape(f"the scale and the zero point of {name}", part, (sides, gates)[: max(part.ndim, 1)])
    return ir.dequantize(codes, *(formulas.rows(part)[:, None] for part in (scale, zero_point))).mT


@onnx_operator("DynamicQuantizeLSTM", domain=MICROSOFT, settings=["input_scale", "state_scale"])
def lstm(
    data: Tensor,
    input_weight: Tensor,
    state_weight: Tensor,
    bias: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    input_scale: Tensor,
    input_zero_point: Tensor,
    state_scale: Tensor,
    state_zero_point: Tensor,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: recurrent.Names = (),
    clip: recurrent.Clip = None,
    direction: recurrent.Direction = "forward",
    hidden_size: Count | None = None,
    input_forget: bool = False,
) -> list[Tensor]:
    """The whole input has one range, and so has the state of each step."""
    weights = (
        _gate_weights("W", input_weight, input_scale, input_zero_point),
        _gate_weights("R", state_weight, state_scale, state_zero_point),
    )
    layer = recurrent.Layer(
        data, *weights, bias, sequence_lens, direction, hidden_size, 0, lambda x: ir.dequantize(*dynamic_quantize(x))
    )
    functions = recurrent.lstm_activations(activations, direction, activation_alpha, activation_beta)
    return recurrent.run_lstm(layer, functions, initial_h, initial_c, peepholes, clip, input_forget)
