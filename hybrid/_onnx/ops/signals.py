"""Fourier transforms, their windows, and the mel scale."""

from collections.abc import Sequence

import numpy as np

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator, scalar
from hybrid._ops import OpContext, creation, formulas, fourier
from hybrid._ops.formulas import widened
from hybrid_ir import DType, Tensor

_FLOAT32 = np.dtype("float32")
# The mel scale is linear in the logarithm of a frequency plus this many hertz.
_MEL_CORNER = 700


def _require_signal(signal: Tensor) -> None:
    formulas.require_rank("the signal", signal, 2)
    formulas.require_floats("the signal", signal)
    if signal.shape[-1] not in (1, 2):
        raise ir.ShapeError("the last axis must hold a real part, or a real and an imaginary part")


def _size(name: str, tensor: Tensor, context: OpContext) -> int:
    return context.values.sizes(scalar(tensor, name))[0][0]


def _require_length(length: int) -> None:
    if length < 1:
        raise ir.ShapeError(f"the length of a transform must be positive, not {length}")


@onnx_operator("DFT")
def dft(
    data: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: bool = False,
    onesided: bool = False,
    opset: int,
    context: OpContext,
) -> Tensor:
    _require_signal(data)
    chosen = (1 if opset < 20 else -2) if axis is None else context.values.numbers(scalar(axis, "axis"))[0][0]
    if ir.normalize_axis(chosen, data.ndim) == data.ndim - 1:
        raise ir.ShapeError(f"axis {chosen} holds the parts of complex numbers")
    signal = widened(data).moveaxis(chosen, -2)
    length = 2 * (signal.shape[-2] - 1) if inverse and onesided else signal.shape[-2]
    length = length if dft_length is None else _size("dft_length", dft_length, context)
    _require_length(length)
    half = length // 2 + 1
    if not inverse:
        result = fourier.transform(signal, length, half if onesided else length, -1)
    elif onesided:
        signal = signal[..., : ir.smaller(signal.shape[-2], half), :]
        # Each bin also stands for its mirror image, unless it is its own.
        number = ir.iota((signal.shape[-2], 1))
        signal = ir.where(ir.equal(2 * number % length, 0), signal, signal * 2)
        result = fourier.transform(signal, length, length, 1)[..., :1] / length
    else:
        result = fourier.transform(signal, length, length, 1) / length
    return result.moveaxis(-2, chosen).astype(data.dtype)


@onnx_operator("STFT", settings=["window"])
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: bool = True,
    context: OpContext,
) -> Tensor:
    formulas.require_rank("the signal", signal, 2, 3)
    signal = signal[..., None] if signal.ndim == 2 else signal  # as PyTorch writes a real one
    _require_signal(signal)
    ((step,),) = context.values.numbers(scalar(frame_step, "frame_step"))
    length = signal.shape[1] if window is None else window.size
    length = length if frame_length is None else _size("frame_length", frame_length, context)
    _require_length(length)
    if ir.same(length, signal.shape[1]):
        frames = widened(signal)[:, None]
    else:
        length = int(length)
        frames = ir.Unfold(ir.Window((length,), (step,), (1,), (0,), (0,)))(widened(signal).mT).moveaxis(1, -1)
    if window is not None:
        formulas.require_shape("window", window, (length,))
        frames = frames * window.astype(frames.dtype)[:, None]
    return fourier.transform(frames, length, length // 2 + 1 if onesided else length, -1).astype(signal.dtype)


@onnx_operator("MelWeightMatrix", settings=["lower_edge_hertz", "upper_edge_hertz"])
def mel_weight_matrix(
    num_mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: DType = _FLOAT32,
    context: OpContext,
) -> Tensor:
    (bands,), (length,) = context.values.sizes(scalar(num_mel_bins, "num_mel_bins"), scalar(dft_length, "dft_length"))
    named = {"sample_rate": sample_rate, "lower_edge_hertz": lower_edge_hertz, "upper_edge_hertz": upper_edge_hertz}
    rate, lowest, highest = (scalar(x, name).astype("float64") for name, x in named.items())
    # ONNX's steps stop one short of the upper edge, and its corners are rounded down to whole bins.
    share = ir.iota(bands + 2, "float64") / (bands + 2)
    growth = ir.elementwise("expm1", share * ir.log((highest + _MEL_CORNER) / (lowest + _MEL_CORNER)))
    corners = ir.floor((lowest + (lowest + _MEL_CORNER) * growth) * (length + 1) / rate)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    number = ir.iota((length // 2 + 1, 1), "float64")
    slope = ir.where(number < peak, (number - left) / (peak - left), (right - number) / (right - peak))
    triangles = ir.where((number > left) & (number < right), slope, 0)
    return ir.where(ir.equal(number, peak), 1, triangles).astype(output_datatype)


# The windows' bodies compute in float32 whatever their dtype.
def _cosines(weights: Sequence[float], size: Tensor, periodic: bool, dtype: DType, context: OpContext) -> Tensor:
    count = _size("size", size, context)
    return creation.cosine_window(weights, count, count if periodic else count - 1).astype(dtype)


@onnx_operator("HannWindow")
def hann(size: Tensor, *, output_datatype: DType = _FLOAT32, periodic: bool = True, context: OpContext) -> Tensor:
    return _cosines(creation.HANN, size, periodic, output_datatype, context)


@onnx_operator("BlackmanWindow")
def blackman(size: Tensor, *, output_datatype: DType = _FLOAT32, periodic: bool = True, context: OpContext) -> Tensor:
    return _cosines(creation.BLACKMAN, size, periodic, output_datatype, context)


@onnx_operator("HammingWindow")
def hamming(
    size: Tensor,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    output_datatype: DType = _FLOAT32,
    periodic: bool = True,
    opset: int,
    context: OpContext,
) -> Tensor:
    level, swing = (25 / 46, 21 / 46) if opset < 29 else (0.54, 0.46)
    weights = level if alpha is None else alpha, -(swing if beta is None else beta)
    return _cosines(weights, size, periodic, output_datatype, context)
