"""The arithmetic of every optimizer, shared by `Trainer`, `TrainStep`, `Optimizer.update` and `nd.*_update`.

A rule takes its scalars, a weight, its gradient and its state arrays, and returns the new weight and the new states.
Where weight decay and clipping enter differs from rule to rule, as it does in MXNet.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import hybrid_ir as ir
from hybrid._ops.registry import OpContext
from hybrid_ir import Tensor

Values = dict[str, float | None]
# An operator gets its rates as rank-0 tensors in an eager call.
Number = float | Tensor | None


class Scalars:
    """A rule's hyper-parameters as rank-0 tensors, by attribute. One that is switched off is not `in` it."""

    def __init__(self, tensors: Mapping[str, Tensor], context: OpContext) -> None:
        self._tensors = tensors
        self.context = context

    def __getattr__(self, name: str) -> Tensor:
        return self._tensors[name]

    def __contains__(self, name: str) -> bool:
        return name in self._tensors


Rule = Callable[..., Sequence[Tensor]]


def limit(bound: float | None) -> float | None:
    """A bound, or None where MXNet takes it to be switched off."""
    return bound if bound is not None and bound > 0 else None


def _unbiasing(beta: float, count: int | Tensor | None) -> Any:
    if count is None:
        return 1
    return 1 / (1 - (ir.power(ir.like(beta, count), count) if isinstance(count, Tensor) else beta**count))


def adam_values(beta1: float, beta2: float, epsilon: float, count: int | None = None) -> Values:
    """The scalars of the rules with two moving averages. A `count` of updates corrects their bias towards zero."""
    known = 1 if isinstance(count, Tensor) else count
    if known is not None and 1 in (beta1**known, beta2**known):
        raise ir.ShapeError(f"update {known} with beta1={beta1} and beta2={beta2} has no bias correction")
    return {
        "beta1": beta1,
        "beta2": beta2,
        # In float32, 1 - 0.999 would lose three digits.
        "rest1": 1 - beta1,
        "rest2": 1 - beta2,
        "epsilon": epsilon,
        "unbias1": _unbiasing(beta1, count),
        "unbias2": _unbiasing(beta2, count),
    }


def _clipped(s: Scalars, grad: Tensor) -> Tensor:
    return grad.clip(-s.clip, s.clip) if "clip" in s else grad


def _scaled(s: Scalars, grad: Tensor) -> Tensor:
    return _clipped(s, s.rescale * grad)


def _decayed(s: Scalars, weight: Tensor, grad: Tensor) -> Tensor:
    return _clipped(s, s.rescale * grad + s.wd * weight)


def _moments(s: Scalars, grad: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
    return s.beta1 * mean + s.rest1 * grad, s.beta2 * variance + s.rest2 * grad * grad


def _norm(x: Tensor) -> Tensor:
    return ir.sqrt((x * x).sum())


def _descend(s: Scalars, weight: Tensor, change: Tensor, velocity: Tensor | None) -> Sequence[Tensor]:
    if velocity is None:
        return [weight - change]
    velocity = s.momentum * velocity - change
    return weight + velocity, velocity


def sgd(s: Scalars, weight: Tensor, grad: Tensor, velocity: Tensor | None = None) -> Sequence[Tensor]:
    return _descend(s, weight, s.lr * (_scaled(s, grad) + s.wd * weight), velocity)


def nag(s: Scalars, weight: Tensor, grad: Tensor, velocity: Tensor | None = None) -> Sequence[Tensor]:
    if velocity is None:
        return sgd(s, weight, grad)
    grad, carried = _scaled(s, grad), s.momentum * velocity
    weight = weight - carried + (s.momentum + 1) * (carried - s.lr * (grad + s.wd * weight))
    # MXNet's velocity takes its decay from the weight after the step.
    return weight, carried - s.lr * (grad + s.wd * weight)


def signum(s: Scalars, weight: Tensor, grad: Tensor, velocity: Tensor | None = None) -> Sequence[Tensor]:
    if velocity is None:
        return [(1 - s.lr * (s.wd + s.wd_lh)) * weight - s.lr * ir.sign(grad)]
    velocity = s.momentum * velocity - (1 - s.momentum) * (_scaled(s, grad) + s.wd * weight)
    return (1 - s.lr * s.wd_lh) * weight + s.lr * ir.sign(velocity), velocity


def lars_share(size: Tensor, slope: Tensor, eta: float | Tensor, wd: Tensor, epsilon: float | Tensor) -> Tensor:
    """The factor of a layer's learning rate, given the norms of its weight and its gradient."""
    return ir.where((size > 0) & (slope > 0), eta * size / (slope + wd * size + epsilon), 1)


def lars(s: Scalars, weight: Tensor, grad: Tensor, velocity: Tensor | None = None) -> Sequence[Tensor]:
    rate = s.lr
    if "eta" in s:
        rate *= lars_share(_norm(weight), s.rescale * _norm(grad), s.eta, s.wd, s.epsilon)
    return _descend(s, weight, rate * (_scaled(s, grad) + s.wd * weight), velocity)


def lbsgd(s: Scalars, weight: Tensor, grad: Tensor, total: Tensor, velocity: Tensor | None = None) -> Sequence[Tensor]:
    total = total + grad
    grad = total / s.batches
    if "boost" in s:
        boost = s.boost
    else:
        size = (weight * weight).sum()
        boost = ir.sqrt(size / ((grad * grad).sum() + s.wd * size + 1e-18)).clip(0.01, 100)
    moved = _descend(s, weight, s.lr * boost * (_scaled(s, grad) + s.wd * weight), velocity)
    due = s.due > 0
    velocities = [] if velocity is None else [ir.where(due, moved[1], velocity)]
    return ir.where(due, moved[0], weight), ir.where(due, 0, total), *velocities


def dcasgd(s: Scalars, weight: Tensor, grad: Tensor, *state: Tensor) -> Sequence[Tensor]:
    grad, previous = _scaled(s, grad), state[-1]
    change = s.lr * (grad + s.wd * weight + s.lamda * grad * grad * (weight - previous))
    return *_descend(s, weight, change, state[0] if len(state) == 2 else None), weight


def sgld(s: Scalars, weight: Tensor, grad: Tensor) -> Sequence[Tensor]:
    noise = ir.normal(s.context.next_key(), weight.shape, weight.dtype)
    return [weight - s.lr / 2 * (_scaled(s, grad) + s.wd * weight) + ir.sqrt(s.lr) * noise]


def adam(s: Scalars, weight: Tensor, grad: Tensor, mean: Tensor, variance: Tensor) -> Sequence[Tensor]:
    mean, variance = _moments(s, _decayed(s, weight, grad), mean, variance)
    return weight - s.lr * mean / (ir.sqrt(variance) + s.epsilon), mean, variance


def adamw(s: Scalars, weight: Tensor, grad: Tensor, mean: Tensor, variance: Tensor) -> Sequence[Tensor]:
    direction, mean, variance = lamb_direction(s, weight, grad, mean, variance)
    return weight - s.lr * direction, mean, variance


def is_usable(rescale: Tensor) -> Tensor:
    """Code that scales its loss asks for a step to be skipped with a scale that is 0 or not finite."""
    return ir.equal(rescale - rescale, 0) & ir.not_equal(rescale, 0)


def scheduled_adamw(s: Scalars, weight: Tensor, grad: Tensor, mean: Tensor, variance: Tensor) -> Sequence[Tensor]:
    """MXNet's own AdamW, in which `eta` scales the whole step, and `lr` does not scale the decay."""
    moments = _moments(s, _scaled(s, grad), mean, variance)
    moved = weight - s.eta * (s.lr * moments[0] / (ir.sqrt(moments[1]) + s.epsilon) + s.wd * weight)
    pairs = zip((moved, *moments), (weight, mean, variance), strict=True)
    return [ir.where(is_usable(s.rescale), new, old) for new, old in pairs]


def adamax(s: Scalars, weight: Tensor, grad: Tensor, mean: Tensor, peak: Tensor) -> Sequence[Tensor]:
    grad = _decayed(s, weight, grad)
    mean, peak = s.beta1 * mean + s.rest1 * grad, ir.maximum(s.beta2 * peak, abs(grad))
    # An element whose gradient has always been zero stays where it is.
    return weight - s.lr * s.unbias1 * ir.where(ir.equal(peak, 0), 0, mean / peak), mean, peak


def nadam(s: Scalars, weight: Tensor, grad: Tensor, mean: Tensor, variance: Tensor) -> Sequence[Tensor]:
    grad = _decayed(s, weight, grad)
    mean, variance = _moments(s, grad, mean, variance)
    ahead = s.grad_share * grad + s.mean_share * mean
    return weight - s.lr * ahead / (ir.sqrt(variance * s.unbias2) + s.epsilon), mean, variance


def lamb_direction(s: Scalars, weight: Tensor, grad: Tensor, mean: Tensor, variance: Tensor) -> Sequence[Tensor]:
    mean, variance = _moments(s, _scaled(s, grad), mean, variance)
    return mean * s.unbias1 / (ir.sqrt(variance * s.unbias2) + s.epsilon) + s.wd * weight, mean, variance


def lamb_move(s: Scalars, weight: Tensor, direction: Tensor, size: Tensor, length: Tensor) -> Tensor:
    size = ir.maximum(size, s.lower_bound) if "lower_bound" in s else size
    size = ir.minimum(size, s.upper_bound) if "upper_bound" in s else size
    return weight - s.lr * ir.where(ir.equal(size, 0) | ir.equal(length, 0), 1, size / length) * direction


def lamb(s: Scalars, weight: Tensor, grad: Tensor, mean: Tensor, variance: Tensor) -> Sequence[Tensor]:
    direction, mean, variance = lamb_direction(s, weight, grad, mean, variance)
    return lamb_move(s, weight, direction, _norm(weight), _norm(direction)), mean, variance


def ftml(s: Scalars, weight: Tensor, grad: Tensor, scale: Tensor, variance: Tensor, linear: Tensor) -> Sequence[Tensor]:
    linear, variance = _moments(s, _decayed(s, weight, grad), linear, variance)
    new_scale = (ir.sqrt(variance * s.unbias2) + s.epsilon) / (s.lr * s.unbias1)
    linear -= (new_scale - s.beta1 * scale) * weight
    return -linear / new_scale, new_scale, variance, linear


def ftrl(s: Scalars, weight: Tensor, grad: Tensor, linear: Tensor, squares: Tensor) -> Sequence[Tensor]:
    grad = _scaled(s, grad)
    grown = squares + grad * grad
    linear += grad - (ir.sqrt(grown) - ir.sqrt(squares)) * weight / s.lr
    shrunk = (ir.sign(linear) * s.lamda1 - linear) / ((s.beta + ir.sqrt(grown)) / s.lr + s.wd)
    return ir.where(abs(linear) <= s.lamda1, 0, shrunk), linear, grown


def adagrad(s: Scalars, weight: Tensor, grad: Tensor, squares: Tensor) -> Sequence[Tensor]:
    grad = _scaled(s, grad)
    squares += grad * grad
    return weight - s.lr * (grad / ir.sqrt(squares + s.epsilon) + s.wd * weight), squares


def group_adagrad(s: Scalars, weight: Tensor, grad: Tensor, squares: Tensor) -> Sequence[Tensor]:
    grad = _scaled(s, grad)
    squares += (grad * grad).mean(1, keepdims=True)
    return weight - s.lr * grad / ir.sqrt(squares + s.epsilon), squares


def adadelta(s: Scalars, weight: Tensor, grad: Tensor, squares: Tensor, changes: Tensor) -> Sequence[Tensor]:
    grad = _scaled(s, grad)
    squares = s.rho * squares + s.rest * grad * grad
    change = ir.sqrt(changes + s.epsilon) / ir.sqrt(squares + s.epsilon) * grad
    return weight - (change + s.wd * weight), squares, s.rho * changes + s.rest * change * change


def rmsprop(s: Scalars, weight: Tensor, grad: Tensor, squares: Tensor, *centering: Tensor) -> Sequence[Tensor]:
    grad = _decayed(s, weight, grad)
    squares = s.gamma1 * squares + s.rest * grad * grad
    if centering:
        mean, change = centering
        mean = s.gamma1 * mean + s.rest * grad
        change = s.gamma2 * change - s.lr * grad / ir.sqrt(squares - mean * mean + s.epsilon)
        centering = mean, change
    else:
        change = -s.lr * grad / ir.sqrt(squares + s.epsilon)
    weight += change
    return weight.clip(-s.clip_weights, s.clip_weights) if "clip_weights" in s else weight, squares, *centering
