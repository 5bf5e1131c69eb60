"""Optimizers that scale each element's step by its past gradients. Each takes the keywords of `Optimizer` too."""

import math
from typing import Any

from hybrid._ops import update_rules as rules
from hybrid._ops.update_rules import Values, adam_values, limit
from hybrid.ndarray.ndarray import NDArray
from hybrid.optimizer._base import Index, Optimizer
from hybrid.optimizer._builtin import BuiltIn, zeros_like
from hybrid.optimizer._layout import Laziness


class _Moments(BuiltIn):
    """Keeps averages of the gradient and of its size, which decay by `beta1` and `beta2`."""

    _states = 2

    def __init__(self, beta1: float, beta2: float, epsilon: float, **kwargs: Any) -> None:
        if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
            raise ValueError(f"beta1 and beta2 must be at least 0 and below 1, not {beta1} and {beta2}")
        super().__init__(**kwargs)
        self.beta1 = beta1
        self.beta2 = beta2
        self.epsilon = epsilon

    def _values(self, index: Index, count: int) -> Values:
        return adam_values(self.beta1, self.beta2, self.epsilon, count)


@Optimizer.register
class Adam(_Moments):
    """Steps of the mean gradient over its root mean square.

    With `lazy_update`, a row-sparse gradient leaves the other rows and their averages alone.
    """

    _rule = rules.adam

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.lazy_update = lazy_update

    def _laziness(self) -> Laziness:
        return Laziness.ROWS if self.lazy_update else Laziness.NONE

    def _scalars(self, index: Index) -> dict[str, float]:
        scalars = super()._scalars(index)
        # MXNet corrects the rate and not the averages, so epsilon weighs more in the first steps.
        scalars["lr"] *= scalars.pop("unbias1") / math.sqrt(scalars.pop("unbias2"))
        return scalars


@Optimizer.register
class AdamW(_Moments):
    """Adam whose weight decay bypasses the averages: each step also takes `lr * wd * weight` from the weight.

    The numbers and the defaults are PyTorch's. `learning_rate` is 0.001 unless it or an `lr_scheduler` is given.
    `lazy_update` is as in `Adam`.
    """

    _rule = rules.adamw

    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        wd: float = 0.01,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        if learning_rate is None and kwargs.get("lr_scheduler") is None:
            learning_rate = 0.001
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, wd=wd, **kwargs)
        self.lazy_update = lazy_update

    def _laziness(self) -> Laziness:
        return Laziness.ROWS if self.lazy_update else Laziness.NONE


@Optimizer.register
class Adamax(_Moments):
    """Adam with a decaying maximum in place of the root mean square."""

    _rule = rules.adamax

    def __init__(self, learning_rate: float = 0.002, beta1: float = 0.9, beta2: float = 0.999, **kwargs: Any) -> None:
        super().__init__(beta1, beta2, 0, learning_rate=learning_rate, **kwargs)


@Optimizer.register
class Nadam(_Moments):
    """Adam with Nesterov's momentum, which warms up towards `beta1` at a pace set by `schedule_decay`."""

    _rule = rules.nadam

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.schedule_decay = schedule_decay
        self.m_schedule = 1.0
        self._scheduled = self.begin_num_update

    def _momentum(self, count: int) -> float:
        return self.beta1 * (1 - math.pow(0.96, count * self.schedule_decay) / 2)

    def _values(self, index: Index, count: int) -> Values:
        # `m_schedule` is the product of the momenta up to `count`. Once tiny, it no longer shows in 1 - product.
        if count < self._scheduled:
            self.m_schedule, self._scheduled = 1.0, self.begin_num_update
        while self._scheduled < count and self.m_schedule > 1e-17:
            self._scheduled += 1
            self.m_schedule *= self._momentum(self._scheduled)
        now, following = self._momentum(count), self._momentum(count + 1)
        return super()._values(index, count) | {
            "grad_share": (1 - now) / (1 - self.m_schedule),
            "mean_share": following / (1 - self.m_schedule * following),
        }


@Optimizer.register
class LAMB(_Moments):
    """Adam's direction, at a length of `lr` times the weight's norm, which `lower_bound` and `upper_bound` limit."""

    _rule = rules.lamb

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(beta1, beta2, epsilon, learning_rate=learning_rate, **kwargs)
        self.lower_bound = lower_bound
        self.upper_bound = upper_bound
        self.bias_correction = bias_correction

    def _values(self, index: Index, count: int) -> Values:
        values = adam_values(self.beta1, self.beta2, self.epsilon, count if self.bias_correction else None)
        return values | {"lower_bound": limit(self.lower_bound), "upper_bound": limit(self.upper_bound)}


@Optimizer.register
class FTML(_Moments):
    """Follow the moving leader."""

    _rule = rules.ftml
    _states = 3

    def __init__(self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any) -> None:
        super().__init__(beta1, beta2, epsilon, **kwargs)


@Optimizer.register
class Ftrl(BuiltIn):
    """Follow the regularised leader, with the L1 penalty `lamda1`. `beta` damps the first steps."""

    _rule = rules.ftrl
    _states = 2

    def __init__(self, lamda1: float = 0.01, learning_rate: float = 0.1, beta: float = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.lamda1 = lamda1
        self.lr = learning_rate
        self.beta = beta

    def _laziness(self) -> Laziness:
        return Laziness.ROWS

    def _takes_rows(self, weight: NDArray) -> bool:
        return weight.stype == "row_sparse"  # as in MXNet

    def _values(self, index: Index, count: int) -> Values:
        return {"lamda1": self.lamda1, "beta": self.beta}


@Optimizer.register
class AdaGrad(BuiltIn):
    """Steps of the gradient over the root of the sum of its squares so far."""

    _rule = rules.adagrad
    _states = 1

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def _laziness(self) -> Laziness:
        return Laziness.ROWS

    def _values(self, index: Index, count: int) -> Values:
        return {"epsilon": self.float_stable_eps}


@Optimizer.register
class AdaDelta(BuiltIn):
    """Steps sized by the ratio of recent steps to recent gradients, which decay by `rho`. It uses no learning rate."""

    _rule = rules.adadelta
    _states = 2

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho = rho
        self.epsilon = epsilon

    def _values(self, index: Index, count: int) -> Values:
        return {"rho": self.rho, "rest": 1 - self.rho, "epsilon": self.epsilon}


@Optimizer.register
class RMSProp(BuiltIn):
    """Steps of the gradient over its recent root mean square, which decays by `gamma1`.

    `centered` divides by the standard deviation instead, and adds the momentum `gamma2`. Weights stay within
    ±`clip_weights`.
    """

    _rule = rules.rmsprop

    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.gamma1 = gamma1
        self.gamma2 = gamma2
        self.epsilon = epsilon
        self.centered = centered
        self.clip_weights = clip_weights

    @property
    def _states(self) -> int:  # type: ignore[override]
        return 3 if self.centered else 1

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return tuple(zeros_like(weight) for _ in range(self._states))

    def _values(self, index: Index, count: int) -> Values:
        decays = {"gamma1": self.gamma1, "rest": 1 - self.gamma1, "gamma2": self.gamma2}
        return {**decays, "epsilon": self.epsilon, "clip_weights": limit(self.clip_weights)}
