"""Normalisation layers. Variances are taken around the mean, so that they stay accurate far from zero."""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal

import hybrid_ir as ir
from hybrid._ops import formulas, rewrites
from hybrid._ops.attributes import Count, Hint, Ints
from hybrid._ops.formulas import along, widened
from hybrid._ops.registry import Attrs, Make, OpContext, operator
from hybrid._ops.shape_rules import all_alike, per_channel
from hybrid_ir import Tensor

_AFFINE = ("gamma", "beta")
_STATISTICS = ("moving_mean", "moving_var")


def moments(x: Tensor, axes: Ints) -> tuple[Tensor, Tensor]:
    mean = x.mean(axes, keepdims=True)
    return mean, ((x - mean) ** 2).mean(axes, keepdims=True)


def standardized(x: Tensor, mean: Tensor, variance: Tensor, eps: float, axes: Ints) -> Tensor:
    """`mean` and `variance` are those of `x` along `axes`. The gradient accounts for them in one formula."""

    def gradient(grad: Tensor, result: Tensor, x: Tensor, scale: Tensor) -> ir.Gradients:
        centred = grad - grad.mean(axes, keepdims=True)
        return (centred - result * (grad * result).mean(axes, keepdims=True)) * scale, None

    scale = 1 / ir.sqrt(variance + eps)
    return ir.with_gradient((x - mean) * scale, gradient, x, scale)


def root_mean_scaled(x: Tensor, eps: float, axes: Ints) -> tuple[Tensor, Tensor]:
    """`x` with a mean square of 1 along `axes`, and the factor that gave it."""

    def gradient(grad: Tensor, result: Tensor, x: Tensor, scale: Tensor) -> ir.Gradients:
        return (grad - result * (grad * result).mean(axes, keepdims=True)) * scale, None

    scale = 1 / ir.sqrt((x * x).mean(axes, keepdims=True) + eps)
    return ir.with_gradient(x * scale, gradient, x, scale), scale


def _vectors(x: Tensor, axis: int, **named: Tensor) -> list[Tensor]:
    """Per-channel inputs, checked and shaped to broadcast against `x`."""
    for name, vector in named.items():
        formulas.require_shape(name, vector, (x.shape[axis],))
    return [along(vector.astype(x.dtype), axis, x.ndim) for vector in named.values()]


def _with_statistics(attrs: Attrs) -> int:
    return 3 if attrs["output_mean_var"] else 1


def _batch_gradient(axes: Ints, count: int) -> ir.Rule:
    """The two sums that the parameters' gradients need also give the data's, so the batch is read only twice."""

    def gradient(
        grad: Tensor, result: Tensor, x: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, scale: Tensor
    ) -> ir.Gradients:
        centred = x - mean
        to_beta, to_gamma = grad.sum(axes, True), (grad * centred).sum(axes, True) * scale
        to_x = (grad - to_beta / count - centred * (to_gamma * scale / count)) * (gamma * scale)
        return to_x, to_gamma, to_beta, None, None

    return gradient


def _unless_empty(count: int, new: Tensor, old: Tensor) -> Tensor:
    """A batch that turns out to be empty has no statistics of its own."""
    return new if ir.at_least(count, 1) else ir.where(ir.constant(count) > 0, new, ir.stop_gradient(old))


_batch_norm_operator = functools.partial(
    operator,
    outputs=_with_statistics,
    weights=[*_AFFINE, *_STATISTICS],
    auxiliary=_STATISTICS,
    taken_as_ones=lambda attrs: ["gamma"] if attrs["fix_gamma"] else [],
    input_shapes=per_channel(*_AFFINE, *_STATISTICS),
    float32_weights=True,
    output_names=["output", "mean", "var"],
    initializers={"moving_mean": '["zero", {}]', "moving_var": '["one", {}]'},
)


@_batch_norm_operator("BatchNorm", aliases=["BatchNorm_v1", "CuDNNBatchNorm"], outputs_in_file=3)
def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    cudnn_off: Hint = False,
    min_calib_range: Hint = None,
    max_calib_range: Hint = None,
    context: OpContext,
) -> list[Tensor]:
    """Standardise each channel by the batch in training, which moves the statistics, and by the statistics otherwise.

    `fix_gamma` uses 1 for `gamma`. `output_mean_var` adds the mean and the inverse standard deviation to the results.
    """
    x, axis = widened(data), ir.normalize_axis(axis, data.ndim)
    old_mean, old_variance = context.current(moving_mean), context.current(moving_var)
    gain, shift, mean, variance = _vectors(
        x, axis, gamma=gamma, beta=beta, moving_mean=old_mean, moving_var=old_variance
    )
    gain = ir.full(gain.shape, 1, x.dtype) if fix_gamma else gain
    if context.training and not use_global_stats and not ir.same(x.size, 0):
        axes = tuple(other for other in range(x.ndim) if other != axis)
        count = math.prod(x.shape[other] for other in axes)
        mean, variance = map(_unless_empty, [count] * 2, moments(x, axes), (mean, variance))
        for state, old, new in (moving_mean, old_mean, mean), (moving_var, old_variance, variance):
            wide = widened(old)
            moved = wide * momentum + new.reshape(old.shape).astype(wide.dtype) * (1 - momentum)
            context.update(state, _unless_empty(count, moved.astype(old.dtype), old))
        scale = 1 / ir.sqrt(variance + eps)
        rule = _batch_gradient(axes, ir.larger(count, 1))
        result = ir.with_gradient((x - mean) * (gain * scale) + shift, rule, x, gain, shift, mean, scale)
    else:
        mean, scale = ir.stop_gradient(mean), ir.stop_gradient(1 / ir.sqrt(variance + eps))
        result = x * (gain * scale) + (shift - mean * (gain * scale))
    statistics = [mean.reshape(gamma.shape), scale.reshape(gamma.shape)] if output_mean_var else []
    return [result.astype(data.dtype), *statistics]


@_batch_norm_operator("_contrib_SyncBatchNorm")
def sync_batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    *,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    ndev: Hint = 1,
    key: Hint = "",
    context: OpContext,
) -> list[Tensor]:
    """`BatchNorm` over the devices of one process, of which there is one."""
    return batch_norm(
        *(data, gamma, beta, moving_mean, moving_var),
        eps=eps,
        momentum=momentum,
        fix_gamma=fix_gamma,
        use_global_stats=use_global_stats,
        output_mean_var=output_mean_var,
        context=context,
    )


def _normalize(x: Tensor, axes: Ints, eps: float, affine: Sequence[Tensor]) -> list[Tensor]:
    """The result, the mean and the standard deviation."""
    mean, variance = moments(x, axes)
    return [standardized(x, mean, variance, eps, axes) * affine[0] + affine[1], mean, ir.sqrt(variance + eps)]


@operator(
    "LayerNorm",
    gains=["gamma"],
    outputs=_with_statistics,
    input_shapes=per_channel(*_AFFINE),
    weights=_AFFINE,
    output_names=["output", "mean", "std"],
    outputs_in_file=3,
)
def layer_norm(
    data: Tensor, gamma: Tensor, beta: Tensor, *, axis: int = -1, eps: float = 1e-5, output_mean_var: bool = False
) -> list[Tensor]:
    """Standardise along `axis`, then scale and shift. `output_mean_var` adds the mean and the standard deviation."""
    x, axis = widened(data), ir.normalize_axis(axis, data.ndim)
    results = _normalize(x, (axis,), eps, _vectors(x, axis, gamma=gamma, beta=beta))
    return [result.astype(data.dtype) for result in results[: 3 if output_mean_var else 1]]


def _written_rms_norm(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Sequence[ir.TensorType]) -> Any:
    wide, axis = rewrites.wide(types[0].dtype), attrs["axis"]
    x, gamma = rewrites.cast_all(make, inputs, types, wide)
    for _ in range(-1 - axis if axis < 0 else rewrites.rank(types[0]) - 1 - axis):
        gamma = make("expand_dims", gamma, axis=-1)
    square = make("mean", make("square", x), axis=axis, keepdims=True)
    scaled = make("broadcast_mul", x, make("rsqrt", make("_plus_scalar", square, scalar=attrs["eps"])))
    return rewrites.cast(make, make("broadcast_mul", scaled, gamma), wide, types[0].dtype)


@operator(
    "_contrib_RMSNorm",
    input_shapes=per_channel("gamma"),
    weights=["gamma"],
    written_as=_written_rms_norm,
    gains=["gamma"],
)
def rms_norm(data: Tensor, gamma: Tensor, *, axis: int = -1, eps: float = 1e-6) -> Tensor:
    """`data / sqrt(mean(data ** 2) + eps) * gamma`, with the mean and `gamma` along `axis`."""
    x, axis = widened(data), ir.normalize_axis(axis, data.ndim)
    return (root_mean_scaled(x, eps, (axis,))[0] * _vectors(x, axis, gamma=gamma)[0]).astype(data.dtype)


@operator("InstanceNorm", input_shapes=per_channel(*_AFFINE), weights=_AFFINE, outputs_in_file=3)
def instance_norm(data: Tensor, gamma: Tensor, beta: Tensor, *, eps: float = 1e-3) -> Tensor:
    """Standardise each channel of each sample, then scale and shift."""
    formulas.require_rank("data", data, 3)
    x = widened(data)
    return _normalize(x, tuple(range(2, x.ndim)), eps, _vectors(x, 1, gamma=gamma, beta=beta))[0].astype(data.dtype)


def in_groups(x: Tensor, groups: int) -> Tensor:
    if x.shape[1] % groups:
        raise ir.ShapeError(f"{x.shape[1]} channels do not divide into {groups} groups")
    return x.reshape((x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))


@operator(
    "GroupNorm",
    outputs=_with_statistics,
    input_shapes=lambda attrs, *_: dict.fromkeys(_AFFINE, (attrs["num_groups"],)),
    weights=_AFFINE,
    output_names=["output", "mean", "std"],
    outputs_in_file=3,
)
def group_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    num_groups: Count = 1,
    eps: float = 1e-5,
    output_mean_var: bool = False,
) -> list[Tensor]:
    """Standardise each group of channels of each sample. `gamma` and `beta` have one element per group."""
    formulas.require_rank("data", data, 3)
    x = in_groups(widened(data), num_groups)
    result, *statistics = _normalize(x, tuple(range(2, x.ndim)), eps, _vectors(x, 1, gamma=gamma, beta=beta))
    results = [result.reshape(data.shape), *(value.reshape(x.shape[:2]) for value in statistics if output_mean_var)]
    return [value.astype(data.dtype) for value in results]


def _written_group_norm(make: Make, inputs: Sequence[Any], attrs: Attrs, types: Sequence[ir.TensorType]) -> Any:
    wide = rewrites.wide(types[0].dtype)
    x, *affine = rewrites.cast_all(make, inputs, types, wide)
    gamma, beta = (make("Reshape", vector, shape=(1, -1, 1)) for vector in affine)
    neutral = [make("_full", shape=(attrs["num_groups"],), value=value, dtype=wide) for value in (1, 0)]
    flat = make("Reshape", make("expand_dims", x, axis=-1), shape=(0, 0, -1))
    flat = make("broadcast_add", make("broadcast_mul", make("GroupNorm", flat, *neutral, **attrs), gamma), beta)
    return rewrites.cast(make, make("reshape_like", flat, x), wide, types[0].dtype)


@operator(
    "_contrib_GroupNormPerChannel", input_shapes=per_channel(*_AFFINE), weights=_AFFINE, written_as=_written_group_norm
)
def group_norm_per_channel(
    data: Tensor, gamma: Tensor, beta: Tensor, *, num_groups: Count = 1, eps: float = 1e-5
) -> Tensor:
    """As `GroupNorm`, but `gamma` and `beta` have one element per channel."""
    formulas.require_rank("data", data, 2)
    x = widened(data)
    affine = [in_groups(vector, num_groups) for vector in _vectors(x, 1, gamma=gamma, beta=beta)]
    result = _normalize(in_groups(x, num_groups), tuple(range(2, x.ndim + 1)), eps, affine)[0]
    return result.reshape(data.shape).astype(data.dtype)


@operator("L2Normalization", input_shapes=all_alike)
def l2_normalization(
    data: Tensor, *, eps: float = 1e-10, mode: Literal["instance", "channel", "spatial"] = "instance"
) -> Tensor:
    """Divide by the L2 norm of each sample, across the channels at each position, or of each channel."""
    formulas.require_rank("data", data, 1 if mode == "instance" else 2 if mode == "channel" else 3)
    axes = [1] if mode == "channel" else range(1 if mode == "instance" else 2, data.ndim)
    return formulas.in_floats(lambda x: x / ir.sqrt((x * x).sum(axes, keepdims=True) + eps), data)


@operator("LRN", input_shapes=all_alike, outputs_in_file=2)
def local_response_norm(
    data: Tensor, *, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2, nsize: Count
) -> Tensor:
    """Divide by `(knorm + alpha * m) ** beta`, where `m` is the mean square of `nsize` neighbouring channels."""
    formulas.require_rank("data", data, 3)
    if nsize % 2 == 0:
        raise ir.ShapeError(f"nsize must be odd, not {nsize}")
    return across_channels(data, nsize, alpha, beta, knorm)


def across_channels(data: Tensor, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    """LRN for any size. An even one reaches further towards the later channels."""
    x = widened(data)
    neighbours = ir.Unfold(ir.Window((size,), (1,), (1,), ((size - 1) // 2,), (size // 2,)))((x * x).moveaxis(1, -1))
    energy = bias + (alpha / size) * neighbours.sum(-1).moveaxis(-1, 1)
    return (x * ir.exp(ir.log(energy) * -beta)).astype(data.dtype)
