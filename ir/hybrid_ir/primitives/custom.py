"""Escape hatches: a gradient given by hand, and a call back into Python."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from hybrid_ir.tensor import Gradients, Node, Primitive, Tensor
from hybrid_ir.types import Array, ShapeError, TensorType

Rule = Callable[..., Gradients]


@dataclass(frozen=True)
class WithGradient(Primitive):
    """The first operand, unchanged. Its gradient goes to the other operands, through `rule`."""

    rule: Rule | None
    is_loss: bool = False  # see `losses_among`
    hides_losses: bool = False

    def infer(self, value: TensorType, *operands: TensorType) -> TensorType:
        return value

    def evaluate(self, value: Array, *operands: Array) -> Array:
        return value

    def vjp(self, grad: Tensor, result: Tensor, value: Tensor, *operands: Tensor) -> Gradients:
        return None, *(self.rule(grad, result, *operands) if self.rule else ())


def with_gradient(value: Tensor, rule: Rule, *operands: Tensor, is_loss: bool = False) -> Tensor:
    """`value`, whose gradient is `rule(grad, value, *operands)`: one entry per operand, None for none.

    The rule runs later, on a copy of the graph, so every tensor that it uses must be among `operands`.
    """
    return WithGradient(rule, is_loss)(value, *operands)


def stop_gradient(value: Tensor) -> Tensor:
    return WithGradient(None)(value)


@dataclass(frozen=True, eq=False)
class Callback(Primitive):
    """Call `function` on NumPy arrays, which it must neither keep nor change. It returns one array per type."""

    function: Callable[..., Sequence[Array]]
    types: tuple[TensorType, ...]
    # (gradient of each result or None, results, operands) -> gradient of each operand
    rule: Callable[[Gradients, Sequence[Tensor], Sequence[Tensor]], Gradients] | None = None
    is_loss: bool = False

    @property
    def repeatable(self) -> bool:
        return False

    def infer_all(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        for operand in operands:
            for extent in operand.shape:
                int(extent)  # a call into Python has fixed shapes, so this pins any that vary
        return self.types

    def evaluate_all(self, operands: Sequence[Array]) -> Sequence[Array]:
        results = [np.array(result) for result in self.function(*operands)]
        found = tuple(TensorType(result.shape, result.dtype) for result in results)
        if found != self.types:
            raise ShapeError(f"a callback returned {', '.join(map(str, found))}, not {', '.join(map(str, self.types))}")
        return results

    def vjp_all(self, grads: Gradients, node: Node) -> Gradients:
        return self.rule(grads, node.results, node.operands) if self.rule else [None] * len(node.operands)

    def apply(self, *operands: Tensor) -> tuple[Tensor, ...]:
        return Node(self, operands).results


def losses_among(nodes: Iterable[Node]) -> list[Node]:
    """Those that make a gradient of their own. It flows whenever an output that depends on them has a gradient, even if
    none of that gets back to them."""
    return [node for node in nodes if isinstance(node.primitive, WithGradient | Callback) and node.primitive.is_loss]


def depending_on(losses: Iterable[Node], nodes: Iterable[Node]) -> set[Tensor]:
    """The results of `losses`, and those of `nodes` whose gradients set them going. The nodes come operands first."""
    found = {result for loss in losses for result in loss.results}
    for node in nodes:
        if node.primitive is not _DETACHED and not found.isdisjoint(node.operands):
            found.update(node.results)
    return found


_DETACHED = WithGradient(None, hides_losses=True)


def detach(value: Tensor) -> Tensor:
    """As `stop_gradient`, and the losses that `value` depends on give no gradient because of it."""
    return _DETACHED(value)
