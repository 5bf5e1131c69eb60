"""Optimizer steps as operators, for optimizers written on `nd`. They return the weight and overwrite the states."""

from collections.abc import Sequence

import numpy as np

import hybrid_ir as ir
from hybrid._ops import update_rules as rules
from hybrid._ops.registry import OpContext, operator
from hybrid._ops.update_rules import Rule, Scalars, Values, adam_values
from hybrid_ir import Tensor

# These are switched off by a negative value.
_BOUNDS = ("clip", "clip_weights", "lower_bound", "upper_bound")


def _scalars(context: OpContext, dtype: ir.DType, values: Values) -> Scalars:
    tensors = {}
    for name, value in values.items():
        if value is not None and (value >= 0 or name not in _BOUNDS):
            tensors[name] = ir.constant(value, dtype)
    return Scalars(tensors, context)


def _step(rule: Rule, context: OpContext, arrays: Sequence[Tensor], **values: float | None) -> Tensor:
    weight, _, *states = arrays
    if any(array.shape != weight.shape for array in arrays):
        raise ir.ShapeError("the gradient and the states must have the weight's shape")
    dtype = np.promote_types(weight.dtype, "float32")
    result, *changed = rule(_scalars(context, dtype, values), *(context.current(x).astype(dtype) for x in arrays))
    for state, value in zip(states, changed, strict=True):
        context.update(state, value.astype(state.dtype))
    return result.astype(weight.dtype)


def _through(master: Tensor, result: Tensor, weight: Tensor, context: OpContext) -> Tensor:
    context.update(master, result)
    return result.astype(weight.dtype)


@operator()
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
    return _step(rules.sgd, context, [weight, grad], lr=lr, wd=wd, rescale=rescale_grad, clip=clip_gradient)


@operator()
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
    result = _step(rules.sgd, context, [weight32, grad], lr=lr, wd=wd, rescale=rescale_grad, clip=clip_gradient)
    return _through(weight32, result, weight, context)


@operator()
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
    return _step(
        rules.sgd,
        context,
        [weight, grad, mom],
        lr=lr,
        wd=wd,
        rescale=rescale_grad,
        clip=clip_gradient,
        momentum=momentum,
    )


@operator()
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
    result = _step(
        rules.sgd,
        context,
        [weight32, grad, mom],
        lr=lr,
        wd=wd,
        rescale=rescale_grad,
        clip=clip_gradient,
        momentum=momentum,
    )
    return _through(weight32, result, weight, context)


@operator()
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
    return _step(
        rules.nag,
        context,
        [weight, grad, mom],
        lr=lr,
        wd=wd,
        rescale=rescale_grad,
        clip=clip_gradient,
        momentum=momentum,
    )


@operator()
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
    result = _step(
        rules.nag,
        context,
        [weight32, grad, mom],
        lr=lr,
        wd=wd,
        rescale=rescale_grad,
        clip=clip_gradient,
        momentum=momentum,
    )
    return _through(weight32, result, weight, context)


@operator()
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
    return _step(rules.signum, context, [weight, grad], lr=lr, wd=wd, rescale=rescale_grad, clip=clip_gradient, wd_lh=0)


@operator()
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
    return _step(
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


@operator()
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
    return _step(
        rules.adam, context, [weight, grad, mean, var], lr=lr, wd=wd, rescale=rescale_grad, clip=clip_gradient, **values
    )


@operator()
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
    return _step(
        rules.ftml, context, [weight, grad, d, v, z], lr=lr, wd=wd, rescale=rescale_grad, clip=clip_grad, **values
    )


@operator()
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
    return _step(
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


@operator()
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
    return _step(
        rules.rmsprop, context, [weight, grad, n], lr=lr, wd=wd, rescale=rescale_grad, clip=clip_gradient, **values
    )


@operator()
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
    return _step(
        rules.rmsprop,
        context,
        [weight, grad, n, g, delta],
        lr=lr,
        wd=wd,
        rescale=rescale_grad,
        clip=clip_gradient,
        **values,
    )


@operator()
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
    return _step(
        rules.lamb_direction,
        context,
        [weight, grad, mean, var],
        wd=wd,
        rescale=rescale_grad,
        clip=clip_gradient,
        **values,
    )


@operator(in_float32=True)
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
    scalars = _scalars(context, weight.dtype, {"lr": lr, "lower_bound": lower_bound, "upper_bound": upper_bound})
    return rules.lamb_move(scalars, weight, g, r1.reshape(()), r2.reshape(()))
