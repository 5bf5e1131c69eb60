"""Random numbers. A node with a `seed` gives the same ones in every call, and the others follow `random.seed`."""

import numpy as np

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator, scalar
from hybrid._ops import OpContext, formulas, sampling
from hybrid._ops.attributes import Count
from hybrid._ops.creation import Extents
from hybrid_ir import DType, Tensor

_FLOAT32 = np.dtype("float32")


def _seeded(context: OpContext, seed: float | None) -> OpContext:
    """The context to draw from."""
    if seed is None:
        return context
    own = OpContext(context.training)
    own.key = ir.constant(np.array([seed, 0], "float64").view("int64"))
    return own


def _wide(dtype: DType) -> DType:
    if dtype.kind != "f":
        raise ir.ShapeError(f"it draws floats, not {dtype}")
    return ir.sum_dtype(dtype)


@onnx_operator("RandomNormal")
def normal(
    *,
    shape: Extents,
    dtype: DType = _FLOAT32,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
    context: OpContext,
) -> Tensor:
    return (ir.normal(_seeded(context, seed).next_key(), shape, _wide(dtype)) * scale + mean).astype(dtype)


@onnx_operator("RandomUniform")
def uniform(
    *,
    shape: Extents,
    dtype: DType = _FLOAT32,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
    context: OpContext,
) -> Tensor:
    wide = _wide(dtype)
    # A wider draw could round up to 1.
    share = ir.uniform(_seeded(context, seed).next_key(), shape, dtype)
    return (share.astype(wide) * (high - low) + low).astype(dtype)


@onnx_operator("RandomNormalLike", shape_only=["data"])
def normal_like(
    data: Tensor,
    *,
    dtype: DType | None = None,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
    context: OpContext,
) -> Tensor:
    return normal(shape=data.shape, dtype=dtype or data.dtype, mean=mean, scale=scale, seed=seed, context=context)


@onnx_operator("RandomUniformLike", shape_only=["data"])
def uniform_like(
    data: Tensor,
    *,
    dtype: DType | None = None,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
    context: OpContext,
) -> Tensor:
    return uniform(shape=data.shape, dtype=dtype or data.dtype, low=low, high=high, seed=seed, context=context)


@onnx_operator("Bernoulli")
def bernoulli(data: Tensor, *, dtype: DType | None = None, seed: float | None = None, context: OpContext) -> Tensor:
    wide = _wide(data.dtype)
    is_one = ir.uniform(_seeded(context, seed).next_key(), data.shape, wide) < data.astype(wide)
    return is_one.astype(dtype or data.dtype)


@onnx_operator("Multinomial")
def multinomial(
    data: Tensor,
    *,
    dtype: DType = sampling.INT32,
    sample_size: Count = 1,
    seed: float | None = None,
    context: OpContext,
) -> Tensor:
    """`data` holds the logarithms of chances, which need not add up to 1."""
    formulas.require_rank("the input", data, 2, 2)
    chances = ir.softmax(formulas.widened(data), 1)
    return sampling.multinomial(chances, shape=(sample_size,), dtype=dtype, context=_seeded(context, seed))[0]


@onnx_operator("Dropout", settings=["ratio"])
def dropout(
    data: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int | None = None,
    opset: int,
    context: OpContext,
) -> list[Tensor]:
    """Before opset 12 a file cannot say whether it trains, so autograd's mode decides."""
    if training_mode is None:
        training_mode = ir.constant(opset < 12 and context.training)
    training_mode, mask_dtype = scalar(training_mode, "training_mode"), data.dtype if opset < 10 else "bool"
    if context.values.peek(training_mode) == [False]:
        return [data, ir.full(data.shape, 1, mask_dtype)]
    wide = _wide(data.dtype)
    ratio = ir.constant(0.5, wide) if ratio is None else scalar(ratio, "ratio").astype(wide)
    if (known := context.values.peek(ratio)) and not 0 <= known[0] < 1:
        raise ir.ShapeError(f"ratio must be at least 0 and below 1, not {known[0]}")
    ratio = ir.stop_gradient(ir.where(training_mode, ratio, 0))
    kept = ir.uniform(_seeded(context, seed).next_key(), data.shape).astype(wide) >= ratio
    return [(data.astype(wide) * ir.where(kept, 1 / (1 - ratio), 0)).astype(data.dtype), kept.astype(mask_dtype)]
