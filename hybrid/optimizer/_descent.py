"""Gradient descent and its variants. Each takes the keywords of `Optimizer` too.

With `lazy_update`, a row-sparse gradient leaves the other rows alone: they get neither momentum nor weight decay.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any

from hybrid._ops import update_rules as rules
from hybrid._ops.update_rules import Values
from hybrid.ndarray.ndarray import NDArray
from hybrid.optimizer._base import Index, Optimizer
from hybrid.optimizer._builtin import BuiltIn, zeros_like
from hybrid.optimizer._layout import Laziness


class _Momentum(BuiltIn):
    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum

    @property
    def _states(self) -> int:  # type: ignore[override]
        return int(self.momentum != 0)

    def _values(self, index: Index, count: int) -> Values:
        return {"momentum": self.momentum}


@Optimizer.register
class SGD(_Momentum):
    """`velocity = momentum * velocity - lr * (grad + wd * weight)`, then `weight += velocity`."""

    _rule = rules.sgd
    _master_position = 1

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(momentum, **kwargs)
        self.lazy_update = lazy_update

    def _laziness(self) -> Laziness:
        return Laziness.ROWS if self.lazy_update else Laziness.NONE


@Optimizer.register
class ccSGD(SGD):
    """An old name of SGD."""


@Optimizer.register
class NAG(_Momentum):
    """SGD with Nesterov's momentum."""

    _rule = rules.nag
    _master_position = 1

    def _laziness(self) -> Laziness:
        return Laziness.NONE if self.momentum else Laziness.ROWS  # as in MXNet, where that is SGD


@Optimizer.register
class Signum(_Momentum):
    """Steps of `lr` along the sign of the averaged gradient. `wd_lh` is weight decay that bypasses the average."""

    _rule = rules.signum

    def __init__(self, learning_rate: float = 0.01, momentum: float = 0.9, wd_lh: float = 0.0, **kwargs: Any) -> None:
        super().__init__(momentum, learning_rate=learning_rate, **kwargs)
        self.wd_lh = wd_lh

    def _values(self, index: Index, count: int) -> Values:
        return {"momentum": self.momentum, "wd_lh": self.wd_lh}


@Optimizer.register
class LARS(_Momentum):
    """SGD at a rate scaled for each parameter by `eta * |weight| / (|grad| + wd * |weight| + eps)`.

    Those whose name in `param_idx2name` ends in gamma, beta or bias keep the plain rate. `momentum_correction`
    rescales the velocity when the learning rate changes.
    """

    _rule = rules.lars
    _master_position = 1
    _decaying = ("_weight",)

    def __init__(
        self,
        momentum: float = 0.0,
        lazy_update: bool = True,
        eta: float = 0.001,
        eps: float = 0,
        momentum_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(momentum, **kwargs)
        self.lazy_update = lazy_update
        self.eta = eta
        self.eps = eps
        self.momentum_correction = momentum_correction
        self.last_lr = self.cur_lr = 0.0
        self._rated_update = -1

    def _laziness(self) -> Laziness:
        return Laziness.MASKED if self.lazy_update else Laziness.NONE

    def _is_plain(self, index: Index) -> bool:
        return self.idx2name.get(index, str(index)).endswith(("gamma", "beta", "bias"))

    def _kinds(self, indices: Sequence[Index]) -> list[Hashable]:
        return list(zip(super()._kinds(indices), map(self._is_plain, indices), strict=True))

    def _values(self, index: Index, count: int) -> Values:
        if self._rated_update != self.num_update:
            self._rated_update, self.last_lr, self.cur_lr = self.num_update, self.cur_lr, self.learning_rate
        correction = self.cur_lr / self.last_lr if self.momentum_correction and self.last_lr else 1
        eta = None if self._is_plain(index) else self.eta
        return {"momentum": self.momentum * correction, "eta": eta, "epsilon": self.eps}


@Optimizer.register
class LBSGD(_Momentum):
    """SGD on the mean gradient of `batch_scale` steps, at a rate that grows by that factor over `warmup_epochs`.

    `warmup_strategy` is the curve of that growth ("linear", "power2" or "sqrt"), or "lars" for a factor that
    follows each parameter's ratio of weight to gradient.
    """

    _rule = rules.lbsgd
    _master_position = 1

    def __init__(
        self,
        momentum: float = 0.0,
        multi_precision: bool = False,
        warmup_strategy: str = "linear",
        warmup_epochs: int = 5,
        batch_scale: int = 1,
        updates_per_epoch: int = 32,
        begin_epoch: int = 0,
        num_epochs: int = 60,
        **kwargs: Any,
    ) -> None:
        if warmup_strategy not in (*_WARMUP_POWERS, "lars"):
            raise ValueError(f"warmup_strategy must be {', '.join(_WARMUP_POWERS)} or lars, not {warmup_strategy!r}")
        if batch_scale < 1:
            raise ValueError(f"batch_scale must be at least 1, not {batch_scale}")
        super().__init__(momentum, multi_precision=multi_precision, **kwargs)
        self.warmup_strategy = warmup_strategy
        self.warmup_epochs = warmup_epochs
        self.batch_scale = batch_scale
        self.updates_per_epoch = updates_per_epoch
        self.init_updates = begin_epoch * updates_per_epoch
        self.num_epochs = num_epochs

    def _laziness(self) -> Laziness:
        if self.batch_scale > 1:
            return Laziness.NONE  # the rows of the earlier batches are due too
        return Laziness.MASKED if self.warmup_strategy == "lars" else Laziness.ROWS

    @property
    def _states(self) -> int:  # type: ignore[override]
        return 1 + super()._states

    def _values(self, index: Index, count: int) -> Values:
        seen, warmup = count - self.begin_num_update + self.init_updates, self.warmup_epochs * self.updates_per_epoch
        boost = None
        if self.warmup_strategy != "lars":
            grown = 1 if seen >= warmup else math.pow(seen / warmup, _WARMUP_POWERS[self.warmup_strategy])
            boost = 1 + (self.batch_scale - 1) * grown
        due = seen % self.batch_scale == 0
        return {"momentum": self.momentum, "batches": self.batch_scale, "due": due, "boost": boost}


_WARMUP_POWERS = {"linear": 1, "power2": 2, "sqrt": 0.5}


@Optimizer.register
class DCASGD(_Momentum):
    """SGD that corrects a delayed gradient by `lamda * grad ** 2 * (weight - previous weight)`."""

    _rule = rules.dcasgd

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(momentum, **kwargs)
        self.lamda = lamda

    @property
    def _states(self) -> int:  # type: ignore[override]
        return 1 + super()._states

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return zeros_like(weight) if self.momentum else None, weight.copy()

    def _values(self, index: Index, count: int) -> Values:
        return {"momentum": self.momentum, "lamda": self.lamda}


@Optimizer.register
class SGLD(BuiltIn):
    """Langevin dynamics: half a step of SGD, plus normal noise whose variance is the learning rate."""

    _rule = rules.sgld


@Optimizer.register
class Test(Optimizer):
    """Adds the rescaled gradient, and keeps a copy of the weight as its state. For trying out training code."""

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return zeros_like(weight)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        state[:] = weight[:] = weight + self.rescale_grad * grad
