"""The optimizers of MXNet's `optimizer.contrib`."""

from typing import Any

from hybrid._ops import update_rules as rules
from hybrid._ops.update_rules import Values
from hybrid.ndarray.ndarray import NDArray
from hybrid.optimizer._adaptive import AdaGrad
from hybrid.optimizer._base import Index, Optimizer
from hybrid.optimizer._builtin import zeros_like

__all__ = ["GroupAdaGrad"]


@Optimizer.register
class GroupAdaGrad(AdaGrad):
    """AdaGrad with one sum for each row of a matrix, such as an embedding table. It has no weight decay."""

    _rule = rules.group_adagrad

    def __init__(self, eps: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(eps, **kwargs)

    def create_state(self, index: Index, weight: NDArray) -> Any:
        if weight.ndim != 2:
            raise ValueError(f"GroupAdaGrad updates matrices, but parameter {index} has the shape {weight.shape}")
        return zeros_like(weight[:, :1])

    def _values(self, index: Index, count: int) -> Values:
        if self._get_wd(index):
            raise ValueError("GroupAdaGrad has no weight decay, so wd must be 0")
        return super()._values(index, count)
