"""Optimizer steps as operators, for optimizers written on `nd`. They return the weight and overwrite the states."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import hybrid_ir as ir
from hybrid._ops import update_rules as rules
from hybrid._ops.registry import Definition, OpContext, operator
from hybrid._ops.update_rules import Number, Rule, Scalars, adam_values
from hybrid_ir import Tensor

# These are switched off by a negative value.
_BOUNDS = ("clip", "clip_weights", "lower_bound", "upper_bound")
_RATES = ("lr", "lrs", "learning_rates", "eta", "etas", "wd", "wds", "rescale_grad", "t", "step_count")


def update_operator(name: str | None = None, **options: Any) -> Callable[[Definition], Definition]:
    return operator(name, rates=_RATES, **options)


def _scalars(context: OpContext, dtype: ir.DType, values: Mapping[str, Number]) -> Scalars:
    tensors = {}
    for name, value in values.items():
        if isinstance(value, Tensor):
            tensors[name] = value.astype(dtype)
        elif value is not None and (value >= 0 or name not in _BOUNDS):
            tensors[name] = ir.constant(value, dtype)
    return Scalars(tensors, context)


def step(
    rule: Rule, context: OpContext, arrays: Sequence[Tensor], state_shape: ir.Shape | None = None, /, **values: Number
) -> Tensor:
    """The new weight, of `arrays` that are the weight, its gradient, and the states, which are overwritten."""
    weight, grad, *states = arrays
    if any(array.shape != weight.shape for array in ([grad] if state_shape else arrays)):
        raise ir.ShapeError("the gradient and the states must have the weight's shape")
    dtype = np.promote_types(weight.dtype, "float32")
    wide = [context.current(x).astype(dtype) for x in arrays]
    wide[2:] = [x.reshape(state_shape or weight.shape) for x in wide[2:]]
    result, *changed = rule(_scalars(context, dtype, values), *wide)
    for state, value in zip(states, changed, strict=True):
        context.update(state, value.astype(state.dtype).reshape(state.shape))
    return result.astype(weight.dtype)


def through(master: Tensor, result: Tensor, weight: Tensor, context: OpContext) -> Tensor:
    context.update(master, result)
    return result.astype(weight.dtype)


@update_operator()
def sgd_update(
    weight: Tensor,
    grad: Tensor,
    *,
    lr: float,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    lazy_update: bool = True,
    context: OpContext,
) -> Tensor:
    """A step of gradient descent."""
    return step(rules.sgd, context, [weight, grad], lr=lr, wd=wd, rescale=rescale_grad, clip=clip_gradient)


@update_operator()
def mp_sgd_update(
    weight: Tensor,
    grad: Tensor,
    weight32: Tensor,
    *,
    lr: float,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    lazy_update: bool = True,
    context: OpContext,
) -> Tensor:
    """`sgd_update` through the float32 copy `weight32`."""
    result = step(rules.sgd, context, [weight32, grad], lr=lr, wd=wd, rescale=rescale_grad, clip=clip_gradient)
    return through(weight32, result, weight, context)


@update_operator()
def sgd_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    lazy_update: bool = True,
    context: OpContext,
) -> Tensor:
    """A step of gradient descent with momentum."""
    return step(
        rules.sgd,
        context,
        [weight, grad, mom],
        lr=lr,
        wd=wd,
        rescale=rescale_grad,
        clip=clip_gradient,
        momentum=momentum,
    )


@update_operator()
def mp_sgd_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    weight32: Tensor,
    *,
    lr: float,
    momentum: float = 0,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    lazy_update: bool = True,
    context: OpContext,
) -> Tensor:
    """`sgd_mom_update` through the float32 copy `weight32`."""
    result = step(
        rules.sgd,
        context,
        [weight32, grad, mom],
        lr=lr,
        wd=wd,
        rescale=rescale_grad,
        clip=clip_gradient,
        momentum=momentum,
    )
    return through(weight32, result, weight, context)


@update_operator()
def nag_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    context: OpContext,
) -> Tensor:
    """A step with Nesterov's momentum."""
    return step(
        rules.nag,
        context,
        [weight, grad, mom],
        lr=lr,
        wd=wd,
        rescale=rescale_grad,
        clip=clip_gradient,
        momentum=momentum,
    )


@update_operator()
def mp_nag_mom_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    weight32: Tensor,
    *,
    lr: float,
    momentum: float = 0,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    context: OpContext,
) -> Tensor:
    """`nag_mom_update` through the float32 copy `weight32`."""
    result = step(
        rules.nag,
        context,
        [weight32, grad, mom],
        lr=lr,
        wd=wd,
        rescale=rescale_grad,
        clip=clip_gradient,
        momentum=momentum,
    )
    return through(weight32, result, weight, context)


@update_operator()
def signsgd_update(
    weight: Tensor,
    grad: Tensor,
    *,
    lr: float,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    context: OpContext,
) -> Tensor:
    """A step along the sign of the gradient."""
    return step(rules.signum, context, [weight, grad], lr=lr, wd=wd, rescale=rescale_grad, clip=clip_gradient, wd_lh=0)


@update_operator()
def signum_update(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    wd_lh: float = 0,
    context: OpContext,
) -> Tensor:
    """A step along the sign of the averaged gradient."""
    return step(
        rules.signum,
        context,
        [weight, grad, mom],
        lr=lr,
        wd=wd,
        rescale=rescale_grad,
        clip=clip_gradient,
        momentum=momentum,
        wd_lh=wd_lh,
    )


@update_operator()
def adam_update(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    lazy_update: bool = True,
    context: OpContext,
) -> Tensor:
    """A step of Adam. The caller corrects `lr` for the bias of the averages."""
    values = adam_values(beta1, beta2, epsilon)
    return step(
        rules.adam, context, [weight, grad, mean, var], lr=lr, wd=wd, rescale=rescale_grad, clip=clip_gradient, **values
    )


@update_operator()
def ftml_update(
    weight: Tensor,
    grad: Tensor,
    d: Tensor,
    v: Tensor,
    z: Tensor,
    *,
    lr: float,
    beta1: float = 0.6,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    t: int,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_grad: float = -1,
    context: OpContext,
) -> Tensor:
    """Step number `t` of FTML."""
    values = adam_values(beta1, beta2, epsilon, t)
    return step(
        rules.ftml, context, [weight, grad, d, v, z], lr=lr, wd=wd, rescale=rescale_grad, clip=clip_grad, **values
    )


@update_operator()
def ftrl_update(
    weight: Tensor,
    grad: Tensor,
    z: Tensor,
    n: Tensor,
    *,
    lr: float,
    lamda1: float = 0.01,
    beta: float = 1,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    context: OpContext,
) -> Tensor:
    """A step of FTRL."""
    return step(
        rules.ftrl,
        context,
        [weight, grad, z, n],
        lr=lr,
        wd=wd,
        rescale=rescale_grad,
        clip=clip_gradient,
        lamda1=lamda1,
        beta=beta,
    )


@update_operator()
def rmsprop_update(
    weight: Tensor,
    grad: Tensor,
    n: Tensor,
    *,
    lr: float,
    gamma1: float = 0.95,
    epsilon: float = 1e-8,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    clip_weights: float = -1,
    context: OpContext,
) -> Tensor:
    """A step of RMSProp."""
    values = {"gamma1": gamma1, "rest": 1 - gamma1, "epsilon": epsilon, "clip_weights": clip_weights}
    return step(
        rules.rmsprop, context, [weight, grad, n], lr=lr, wd=wd, rescale=rescale_grad, clip=clip_gradient, **values
    )


@update_operator()
def rmspropalex_update(
    weight: Tensor,
    grad: Tensor,
    n: Tensor,
    g: Tensor,
    delta: Tensor,
    *,
    lr: float,
    gamma1: float = 0.95,
    gamma2: float = 0.9,
    epsilon: float = 1e-8,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    clip_weights: float = -1,
    context: OpContext,
) -> Tensor:
    """A step of centered RMSProp."""
    values = {"gamma1": gamma1, "rest": 1 - gamma1, "gamma2": gamma2, "epsilon": epsilon, "clip_weights": clip_weights}
    return step(
        rules.rmsprop,
        context,
        [weight, grad, n, g, delta],
        lr=lr,
        wd=wd,
        rescale=rescale_grad,
        clip=clip_gradient,
        **values,
    )


@update_operator()
def lamb_update_phase1(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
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
    """The direction of step number `t` of LAMB."""
    values = adam_values(beta1, beta2, epsilon, t if bias_correction else None)
    return step(
        rules.lamb_direction,
        context,
        [weight, grad, mean, var],
        wd=wd,
        rescale=rescale_grad,
        clip=clip_gradient,
        **values,
    )


@update_operator()
def lamb_update_phase2(
    weight: Tensor,
    g: Tensor,
    r1: Tensor,
    r2: Tensor,
    *,
    lr: float,
    lower_bound: float = -1,
    upper_bound: float = -1,
    context: OpContext,
) -> Tensor:
    """A step of LAMB along `g`, given the norms `r1` of the weight and `r2` of `g`."""
    dtype = np.promote_types(weight.dtype, "float32")
    scalars = _scalars(context, dtype, {"lr": lr, "lower_bound": lower_bound, "upper_bound": upper_bound})
    inputs = weight, g, r1.reshape(()), r2.reshape(())
    return rules.lamb_move(scalars, *(x.astype(dtype) for x in inputs)).astype(weight.dtype)


@update_operator("_sparse_adagrad_update")
def adagrad_update(
    weight: Tensor,
    grad: Tensor,
    history: Tensor,
    *,
    lr: float,
    epsilon: float = 1e-7,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    context: OpContext,
) -> Tensor:
    """A step of AdaGrad, whose sums of squares are in `history`."""
    values = {"lr": lr, "wd": wd, "rescale": rescale_grad, "clip": clip_gradient, "epsilon": epsilon}
    return step(rules.adagrad, context, [weight, grad, history], **values)
