"""A loop with a fixed number of steps, and its gradient, which is the reverse loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from hybrid_ir.autodiff import gradients
from hybrid_ir.graph import Graph, ancestors
from hybrid_ir.interpreter import Interpreted
from hybrid_ir.primitives.sources import Constant, placeholder, zeros_like
from hybrid_ir.tensor import Gradients, Node, Primitive, Tensor
from hybrid_ir.types import Array, ShapeError, TensorType

T = TypeVar("T")
Step = Callable[[list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


@dataclass(frozen=True)
class Scan(Primitive):
    """Run `body` once for each position along the first axis of the sequences.

    Operands and the body's inputs are the carries, the sequences, then values that every step shares. Results and
    the body's outputs are the carries, then values that are stacked by position.
    """

    body: Graph
    length: int
    carries: int
    sequences: int
    reverse: bool

    def split(self, operands: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
        edge = self.carries + self.sequences
        return list(operands[: self.carries]), list(operands[self.carries : edge]), list(operands[edge:])

    def infer_all(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        carries, sequences, _ = self.split(operands)
        for before, after in zip(carries, self.body.outputs, strict=False):
            if before != after.type:
                raise ShapeError(f"a loop's state changes from {before} to {after.type}")
        for sequence in sequences:
            if sequence.shape[:1] != (self.length,):
                raise ShapeError(f"a loop of {self.length} steps cannot run over the shape {sequence.shape}")
        stacked = self.body.outputs[self.carries :]
        return carries + [TensorType((self.length, *output.shape), output.dtype) for output in stacked]

    def evaluate_all(self, operands: Sequence[Array]) -> Sequence[Array]:
        carries, sequences, shared = self.split(operands)
        stacks = [np.empty((self.length, *out.shape), out.dtype) for out in self.body.outputs[self.carries :]]
        step = Interpreted(self.body)
        for position in range(self.length)[:: -1 if self.reverse else 1]:
            results = step([*carries, *(sequence[position, ...] for sequence in sequences), *shared])
            carries = results[: self.carries]
            for stack, result in zip(stacks, results[self.carries :], strict=True):
                stack[position] = result
        return carries + stacks

    def vjp_all(self, grads: Gradients, node: Node) -> Gradients:
        initial, sequences, shared = self.split(node.operands)
        seeds = [zeros_like(result) if g is None else g for g, result in zip(grads, node.results, strict=True)]

        def remember(state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            return self.body.inline([*state, *items, *shared])[: self.carries], state

        def step_back(state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            edge = self.carries + self.sequences
            flowing, totals = state[: self.carries], state[self.carries :]
            # Differentiating the body itself keeps the gradient from running on into what the shared values came from.
            found = gradients(self.body.outputs, flowing + items[edge:], self.body.inputs)
            filled = [zeros_like(x) if g is None else g for g, x in zip(found, self.body.inputs, strict=True)]
            backward = Graph([*self.body.inputs, *flowing, *items[edge:]], filled)
            to_state, to_items, to_shared = self.split(
                backward.inline([*items[:edge], *shared, *flowing, *items[edge:]])
            )
            return to_state + [total + part for total, part in zip(totals, summed(to_shared), strict=True)], to_items

        def summed(values: list[Tensor]) -> list[Tensor]:
            return [value for value in values if value.dtype.kind == "f"]

        _, history = scan(remember, initial, sequences, self.length, self.reverse)
        start = seeds[: self.carries] + [zeros_like(value) for value in summed(shared)]
        items = history + sequences + seeds[self.carries :]
        final, to_sequences = scan(step_back, start, items, self.length, not self.reverse)
        totals = iter(final[self.carries :])
        return [*final[: self.carries], *to_sequences, *(next(totals) if x.dtype.kind == "f" else None for x in shared)]


def scan(
    step: Step, initial: Sequence[Tensor], sequences: Sequence[Tensor], length: int, reverse: bool = False
) -> tuple[list[Tensor], list[Tensor]]:
    """Loop `step(state, items) -> (new state, outputs)`, and return the last state and the stacked outputs.

    `step` may use tensors from outside. Whatever does not depend on its arguments is computed before the loop.
    """
    state = [placeholder(*value.type) for value in initial]
    items = [placeholder(sequence.shape[1:], sequence.dtype) for sequence in sequences]
    new_state, outputs = step(list(state), list(items))
    if len(new_state) != len(state):
        raise ShapeError(f"a loop with {len(state)} states returned {len(new_state)}")
    results = [*new_state, *outputs]
    varying, used = {*state, *items}, list(results)
    for node in ancestors(results, since=min((x.node.serial for x in varying), default=0)):
        if not varying.isdisjoint(node.operands):
            varying.update(node.results)
            used += node.operands
    shared = [x for x in dict.fromkeys(used) if x not in varying and not isinstance(x.node.primitive, Constant)]
    inputs = [*state, *items, *(placeholder(*value.type) for value in shared)]
    body = Graph(inputs, Graph([*state, *items, *shared], results).inline(inputs))
    finished = Node(Scan(body, length, len(state), len(items), reverse), [*initial, *sequences, *shared]).results
    return list(finished[: len(state)]), list(finished[len(state) :])
