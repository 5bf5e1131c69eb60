"""The base class of optimizers: the registry, update counts, and each parameter's learning rate and weight decay."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np

from hybrid._array.rows import UsedRows
from hybrid._array.sparse.arrays import RowSparseNDArray
from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Array

Index = int | str
Subclass = TypeVar("Subclass", bound="type[Optimizer]")


def like_gradient(grad: NDArray, values: Array) -> NDArray:
    """`values`, which are zero where `grad` is, as a gradient that uses the same rows."""
    result = grad._beside(values)
    if grad._rows and grad._is_sparse:
        return RowSparseNDArray._over(result, grad._rows.numbers)
    if grad._rows:
        result._rows = UsedRows(values, result._storage, grad._rows.numbers)
    return result


class Optimizer:
    """Turns gradients into new weights. A subclass defines `update`, and `create_state` if it needs any.

    Gradients are multiplied by `rescale_grad` and then limited to ±`clip_gradient`. `wd` is the weight decay.
    `lr_scheduler` maps the number of updates, counted from `begin_num_update`, to a rate; `learning_rate` then sets
    its `base_lr`. With `multi_precision`, a float16 weight is updated through a float32 copy. Multipliers of the rate
    and the decay come from `param_dict` (index to Parameter), else from `set_lr_mult` and `set_wd_mult`, which know
    parameters by index, by their name in `param_idx2name`, and by the attributes of the Symbol `sym`.
    """

    opt_registry: ClassVar[dict[str, type[Optimizer]]] = {}
    # Outside Gluon, only parameters with these endings decay unless `set_wd_mult` says otherwise.
    _decaying: ClassVar[tuple[str, ...]] = ("_weight", "_gamma")
    # The float32 copy's place in the pair that `create_state_multi_precision` returns.
    _master_position: ClassVar[int] = 0

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Index, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: Any = None,
        sym: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Index, Any] | None = None,
    ) -> None:
        if lr_scheduler is not None and learning_rate is not None:
            base = getattr(lr_scheduler, "base_lr", learning_rate)
            if base != learning_rate:
                warnings.warn(f"learning_rate {learning_rate} replaces the scheduler's base_lr {base}", stacklevel=3)
                lr_scheduler.base_lr = learning_rate
        self.lr = 0.01 if learning_rate is None else learning_rate
        self.lr_scheduler: Callable[[int], float] | None = lr_scheduler
        self.rescale_grad = rescale_grad
        self.wd = wd
        self.clip_gradient = clip_gradient
        self.multi_precision = multi_precision
        self.aggregate_num = 0
        self.begin_num_update = self.num_update = begin_num_update
        self._index_update_count: dict[Index, int] = {}
        self.idx2name = dict(param_idx2name or {})
        self.param_dict = param_dict or {}
        self.sym_info = () if sym is None else (sym.attr_dict(), sym.list_arguments())
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: Subclass) -> Subclass:
        """A class decorator that lets `create` and `Trainer` find an optimizer by its name, in any case."""
        name = klass.__name__.lower()
        if name in Optimizer.opt_registry:
            warnings.warn(f"{klass.__module__}.{klass.__name__} replaces the optimizer named {name!r}", stacklevel=2)
        Optimizer.opt_registry[name] = klass
        return klass

    @staticmethod
    def create_optimizer(name: str, **kwargs: Any) -> Optimizer:
        """Make the optimizer that is registered under `name`."""
        if not isinstance(name, str) or name.lower() not in Optimizer.opt_registry:
            raise ValueError(f"no optimizer is named {name!r}; there are {', '.join(sorted(Optimizer.opt_registry))}")
        return Optimizer.opt_registry[name.lower()](**kwargs)

    @property
    def learning_rate(self) -> float:
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        if self.lr_scheduler is not None:
            raise UserWarning("the learning rate cannot be set, because the optimizer's lr_scheduler decides it")
        self.lr = lr

    def set_lr_mult(self, args_lr_mult: Mapping[Index, float]) -> None:
        """Replace the multipliers of the learning rate, given by parameter name or index."""
        self.lr_mult = {**self._from_symbol("__lr_mult__"), **args_lr_mult}

    def set_wd_mult(self, args_wd_mult: Mapping[Index, float]) -> None:
        """Replace the multipliers of the weight decay, given by parameter name or index."""
        spared: dict[Index, float] = {name: 0.0 for name in self.idx2name.values() if not name.endswith(self._decaying)}
        self.wd_mult = {**spared, **self._from_symbol("__wd_mult__"), **args_wd_mult}

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """What `update` gets as `state` for this weight: None, an array, or a tuple of those."""
        return None

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """Change `weight` and `state` in place."""
        raise NotImplementedError(f"{type(self).__name__} must define update(index, weight, grad, state)")

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> Any:
        """`create_state`, paired with a float32 copy of the weight where `multi_precision` calls for one."""
        if self._has_master(weight):
            master = weight.astype("float32")
            state = self.create_state(index, master)
            return (state, master) if self._master_position else (master, state)
        if weight.dtype == np.float16:
            warnings.warn("small updates vanish in float16; pass multi_precision=True to the optimizer", stacklevel=2)
        return self.create_state(index, weight)

    def update_multi_precision(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        """`update`, for a state from `create_state_multi_precision`."""
        if self._has_master(weight):
            master = state[self._master_position]
            wide = like_gradient(grad, grad._table().astype("float32"))
            self.update(index, master, wide, state[1 - self._master_position])
            weight[:] = master.astype(weight.dtype)
        else:
            self.update(index, weight, grad, state)

    def _has_master(self, weight: NDArray) -> bool:
        return bool(self.multi_precision) and weight.dtype == np.float16

    def _from_symbol(self, key: str) -> dict[Index, float]:
        attributes, names = self.sym_info or ({}, ())
        return {name: float(attributes[name][key]) for name in names if key in attributes.get(name, ())}

    def _multiplier(self, index: Index, kind: str) -> float:
        table = getattr(self, kind)
        if index in self.param_dict:
            return float(getattr(self.param_dict[index], kind))
        return float(table[index] if index in table else table.get(self.idx2name.get(index), 1))

    # Optimizers written for MXNet call the following, though they look private.

    def _update_count(self, index: Index | list[Index] | tuple[Index, ...]) -> None:
        counts = self._index_update_count
        for each in index if isinstance(index, list | tuple) else [index]:
            counts[each] = count = counts.get(each, self.begin_num_update) + 1
            if count > self.num_update:
                self.num_update = count

    def _get_lrs(self, indices: Sequence[Index]) -> list[float]:
        rate = self.learning_rate
        return [rate * self._multiplier(index, "lr_mult") for index in indices]

    def _get_wds(self, indices: Sequence[Index]) -> list[float]:
        return [self.wd * self._multiplier(index, "wd_mult") for index in indices]

    def _get_lr(self, index: Index) -> float:
        return self._get_lrs([index])[0]

    def _get_wd(self, index: Index) -> float:
        return self._get_wds([index])[0]
