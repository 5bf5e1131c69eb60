"""Optimizer steps of several weights in one call, and the steps that MXNet keeps under `contrib`."""

from collections.abc import Callable, Sequence
from typing import Any

import hybrid_ir as ir
from hybrid._ops import formulas
from hybrid._ops import update_rules as rules
from hybrid._ops.attributes import Count, Floats, Ints
from hybrid._ops.registry import Definition, OpContext, operator
from hybrid._ops.update_rules import Number, Rule, adam_values
from hybrid._ops.updates import lamb_update_phase1, lamb_update_phase2, step, through, update_operator
from hybrid_ir import Tensor


def _for_several(name: str, count: str = "num_weights") -> Callable[[Definition], Definition]:
    return update_operator(name, outputs=lambda attrs: attrs[count])


def _groups(data: Sequence[Tensor], size: int, count: int, **each: Sequence[Any] | Tensor) -> list[Sequence[Tensor]]:
    """The `size` arrays of each of `count` weights. All of `each` must have an entry for each weight."""
    if len(data) != size * count:
        raise ir.ShapeError(f"{count} weight(s) come with {size * count} arrays, not with {len(data)}")
    for name, values in each.items():
        if isinstance(values, Tensor):
            formulas.require_shape(name, values, (count,))
        elif len(values) != count:
            raise ir.ShapeError(f"{name} has {len(values)} entries for {count} weight(s)")
    return [data[at : at + size] for at in range(0, len(data), size)]


def _step_group(rule: Rule, context: OpContext, arrays: Sequence[Tensor], master: bool, **values: Number) -> Tensor:
    """With `master`, the last array is the weight's float32 copy."""
    if not master:
        return step(rule, context, arrays, **values)
    weight, *others, weight32 = arrays
    formulas.require_shape("weight32", weight32, weight.shape)
    return through(weight32, step(rule, context, [weight32, *others], **values), weight, context)


def _layout(states: str, master: bool) -> str:
    return f"The inputs are each weight, its gradient{states}{', its float32 copy' * master}, and so on."


def _register_sgd(name: str, velocity: bool, master: bool) -> None:
    def several(
        *data: Tensor,
        lrs: Floats,
        wds: Floats,
        momentum: float = 0,
        rescale_grad: float = 1,
        clip_gradient: float = -1,
        num_weights: Count = 1,
        context: OpContext,
    ) -> list[Tensor]:
        if momentum and not velocity:
            raise ir.ShapeError(f"momentum is {momentum}, but there is no state to keep it in")
        shared = {"momentum": momentum, "rescale": rescale_grad, "clip": clip_gradient}
        groups = _groups(data, 2 + velocity + master, num_weights, lrs=lrs, wds=wds)
        return [
            _step_group(rules.sgd, context, group, master, lr=lrs[at], wd=wds[at], **shared)
            for at, group in enumerate(groups)
        ]

    def preloaded(
        *data: Tensor,
        momentum: float = 0,
        rescale_grad: float = 1,
        clip_gradient: float = -1,
        num_weights: Count = 1,
        context: OpContext,
    ) -> list[Tensor]:
        if len(data) < 2:
            raise ir.ShapeError("the last two inputs must be the learning rates and the weight decays")
        shared: dict[str, Any] = {"lrs": data[-2], "wds": data[-1], "momentum": momentum, "num_weights": num_weights}
        return several(*data[:-2], rescale_grad=rescale_grad, clip_gradient=clip_gradient, context=context, **shared)

    several.__doc__ = f"`{name}` of several weights. {_layout(', its velocity' * velocity, master)}"
    preloaded.__doc__ = f"`multi_{name}`, with arrays of the learning rates and weight decays as its last two inputs."
    _for_several(f"multi_{name}")(several)
    _for_several(f"preloaded_multi_{name}")(preloaded)


def _register_adamw(prefix: str, master: bool) -> None:
    @_for_several(f"_multi_{prefix}adamw_update")
    def several(
        *data: Tensor,
        lrs: Floats,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        wds: Floats,
        etas: Floats,
        clip_gradient: float = -1,
        num_weights: Count = 1,
        context: OpContext,
    ) -> list[Tensor]:
        groups = _groups(data[:-1], 4 + master, num_weights, lrs=lrs, wds=wds, etas=etas)
        return [
            _adamw(group, data[-1], lrs[at], beta1, beta2, epsilon, wds[at], etas[at], clip_gradient, context)
            for at, group in enumerate(groups)
        ]

    layout = _layout(", its mean, its variance", master)
    several.__doc__ = f"`_{prefix}adamw_update` of several weights. {layout} `rescale_grad` is the last."


def _register_lamb(prefix: str, master: bool) -> None:
    @_for_several(f"_multi_{prefix}lamb_update", "num_tensors")
    def several(
        *data: Tensor,
        learning_rates: Floats,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        wds: Floats,
        rescale_grad: float = 1,
        lower_bound: float = -1,
        upper_bound: float = -1,
        clip_gradient: float = -1,
        bias_correction: bool = True,
        step_count: Ints,
        num_tensors: Count = 1,
        context: OpContext,
    ) -> list[Tensor]:
        groups = _groups(data, 4 + master, num_tensors, learning_rates=learning_rates, wds=wds, step_count=step_count)
        bounds = {"clip": clip_gradient, "lower_bound": lower_bound, "upper_bound": upper_bound}
        results = []
        for group, lr, wd, count in zip(groups, learning_rates, wds, step_count, strict=True):
            values = adam_values(beta1, beta2, epsilon, count if bias_correction else None)
            values |= {"lr": lr, "wd": wd, "rescale": rescale_grad, **bounds}
            results.append(_step_group(rules.lamb, context, group, master, **values))
        return results

    several.__doc__ = f"A step of LAMB for several weights. {_layout(', its mean, its variance', master)}"


for _prefix, _master in (("", False), ("mp_", True)):
    _register_sgd(f"{_prefix}sgd_update", False, _master)
    _register_sgd(f"{_prefix}sgd_mom_update", True, _master)
    _register_adamw(_prefix, _master)
    _register_lamb(_prefix, _master)


def _adamw(
    arrays: Sequence[Tensor],
    rescale_grad: Tensor,
    lr: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    wd: float,
    eta: float,
    clip_gradient: float,
    context: OpContext,
) -> Tensor:
    if ir.present(rescale_grad.size) != 1:
        raise ir.ShapeError(f"rescale_grad must have one element, not the shape {rescale_grad.shape}")
    scale = rescale_grad.reshape(())
    values: dict[str, Number] = {"lr": lr, "wd": wd, "eta": eta, "rescale": scale, "clip": clip_gradient}
    values |= adam_values(beta1, beta2, epsilon)
    master = len(arrays) == 5
    result = _step_group(rules.scheduled_adamw, context, arrays, master, **values)
    return ir.where(rules.is_usable(scale), result, arrays[0]) if master else result


@update_operator("_adamw_update")
def adamw_update(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    rescale_grad: Tensor,
    *,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    eta: float,
    clip_gradient: float = -1,
    context: OpContext,
) -> Tensor:
    """A step of Adam with decoupled decay, all times `eta`. Nothing changes if `rescale_grad` is 0 or not finite."""
    return _adamw([weight, grad, mean, var], rescale_grad, lr, beta1, beta2, epsilon, wd, eta, clip_gradient, context)


@update_operator("_mp_adamw_update")
def mp_adamw_update(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    weight32: Tensor,
    rescale_grad: Tensor,
    *,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    eta: float,
    clip_gradient: float = -1,
    context: OpContext,
) -> Tensor:
    """`_adamw_update` through the float32 copy `weight32`."""
    arrays = [weight, grad, mean, var, weight32]
    return _adamw(arrays, rescale_grad, lr, beta1, beta2, epsilon, wd, eta, clip_gradient, context)


@update_operator()
def mp_lamb_update_phase1(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    weight32: Tensor,
    *,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    t: int,
    bias_correction: bool = True,
    wd: float,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    context: OpContext,
) -> Tensor:
    """`lamb_update_phase1` of the float32 copy `weight32`."""
    formulas.require_shape("weight32", weight32, weight.shape)
    averages: dict[str, Any] = {"beta1": beta1, "beta2": beta2, "epsilon": epsilon, "bias_correction": bias_correction}
    scaling: dict[str, Any] = {"rescale_grad": rescale_grad, "clip_gradient": clip_gradient}
    return lamb_update_phase1(weight32, grad, mean, var, t=t, wd=wd, context=context, **averages, **scaling)


@update_operator()
def mp_lamb_update_phase2(
    weight: Tensor,
    g: Tensor,
    r1: Tensor,
    r2: Tensor,
    weight32: Tensor,
    *,
    lr: float,
    lower_bound: float = -1,
    upper_bound: float = -1,
    context: OpContext,
) -> Tensor:
    """`lamb_update_phase2` through the float32 copy `weight32`."""
    formulas.require_shape("weight32", weight32, weight.shape)
    inputs = [x.astype(weight32.dtype) for x in (context.current(weight32), g, r1, r2)]
    result = lamb_update_phase2(*inputs, lr=lr, lower_bound=lower_bound, upper_bound=upper_bound, context=context)
    return through(weight32, result, weight, context)


@update_operator("_contrib_group_adagrad_update")
def group_adagrad_update(
    weight: Tensor,
    grad: Tensor,
    history: Tensor,
    *,
    lr: float,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    epsilon: float = 1e-5,
    context: OpContext,
) -> Tensor:
    """A step of AdaGrad with one sum of squares, in `history`, for each row of the matrix `weight`."""
    formulas.require_rank("weight", weight, 2, 2)
    if history.shape not in (weight.shape[:1], (weight.shape[0], 1)):
        raise ir.ShapeError("history must have one element for each row of the weight")
    values = {"lr": lr, "rescale": rescale_grad, "clip": clip_gradient, "epsilon": epsilon}
    return step(rules.group_adagrad, context, [weight, grad, history], (weight.shape[0], 1), **values)


@operator(in_float32=True)
def multi_lars(
    lrs: Tensor,
    weights_sum_sq: Tensor,
    grads_sum_sq: Tensor,
    wds: Tensor,
    *,
    eta: float,
    eps: float,
    rescale_grad: float = 1,
) -> Tensor:
    """The learning rate that LARS gives each layer, from the sums of the squares of its weight and its gradient."""
    for name, each in (("weights_sum_sq", weights_sum_sq), ("grads_sum_sq", grads_sum_sq), ("wds", wds)):
        formulas.require_shape(name, each, lrs.shape)
    formulas.require_floats("lrs", lrs)
    size, slope, wds = (x.astype(lrs.dtype) for x in (weights_sum_sq, grads_sum_sq, wds))
    return lrs * rules.lars_share(ir.sqrt(size), ir.sqrt(slope) * rescale_grad, eta, wds, eps)


@operator(outputs=0)
def reset_arrays(*data: Tensor, num_arrays: Count, context: OpContext) -> list[Tensor]:
    """Fill each input with zeros."""
    if len(data) != num_arrays:
        raise ir.ShapeError(f"num_arrays is {num_arrays}, but there are {len(data)} inputs")
    for array in data:
        context.update(array, ir.zeros_like(array))
    return []
