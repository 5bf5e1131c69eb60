"""A loop with a fixed number of steps, and its gradient, which is the reverse loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from hybrid_ir.autodiff import gradients
from hybrid_ir.graph import Graph, ancestors
from hybrid_ir.interpreter import Interpreted
from hybrid_ir.primitives.contractions import Conv, MatMul
from hybrid_ir.primitives.elementwise import Elementwise
from hybrid_ir.primitives.reductions import Reduce
from hybrid_ir.primitives.sources import Constant, placeholder, zeros_like
from hybrid_ir.primitives.views import Reshape, Transpose
from hybrid_ir.tensor import Gradients, Node, Primitive, Tensor
from hybrid_ir.types import Array, ShapeError, TensorType

T = TypeVar("T")
Step = Callable[[list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]
_Values = Mapping[Tensor, Tensor]
# From the stacked values and the carried totals, by the body's tensors, to a sum over all steps.
_Finisher = Callable[[_Values, _Values], Tensor]


@dataclass(frozen=True)
class Scan(Primitive):
    """Run `body` once for each position along the first axis of the sequences.

    Operands and the body's inputs are the carries, the sequences, then values that every step shares. Results and
    the body's outputs are the carries, then values that are stacked by position. For the gradient these include each
    step's state and products, which cost nothing where they are not used.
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
        body, carries = self.body, self.carries
        _, sequences, shared = self.split(node.operands)
        # For each tensor of the body that the forward loop read or wrote by position, all of its values.
        stacks = dict(zip(body.outputs[carries:], node.results[carries:], strict=True))
        stacks.update(zip(self.split(body.inputs)[1], sequences, strict=True))
        flowing = [placeholder(*value.type) for value in body.outputs[:carries]]
        seeds: list[Tensor | None] = list(flowing)
        for value, grad in zip(body.outputs[carries:], grads[carries:], strict=True):
            seed = None
            if grad is not None:
                stacks[seed := placeholder(*value.type)] = grad
            seeds.append(seed)
        # Differentiating the body itself keeps the gradient from running on into what the shared values came from.
        to_state, to_items, to_shared = self.split(gradients(body.outputs, seeds, body.inputs))
        sums = _StepSums()
        finishers = [None if part is None else sums.plan(part) for part in to_shared]
        stacked = [x for x in dict.fromkeys([*to_items, *sums.stacked]) if x is not None and x not in stacks]
        previous = [zeros_like(x) if grad is None else grad for grad, x in zip(to_state, flowing, strict=True)]
        inputs = [*flowing, *stacks, *self.split(body.inputs)[2]]
        backward = Graph(inputs, [*previous, *sums.carried, *stacked])

        def step_back(state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            found = backward.inline([*state[:carries], *items, *shared])
            totals = [total + part for total, part in zip(state[carries:], found[carries:], strict=False)]
            return found[:carries] + totals, found[len(state) :]

        start = [zeros_like(x) if g is None else g for g, x in zip(grads[:carries], node.results, strict=False)]
        start += map(zeros_like, sums.carried)
        final, outputs = scan(step_back, start, list(stacks.values()), self.length, not self.reverse)
        stacks.update(zip(stacked, outputs, strict=True))
        totals = dict(zip(sums.carried, final[carries:], strict=True))
        return [
            *final[:carries],
            *(None if grad is None else stacks[grad] for grad in to_items),
            *(finish(stacks, totals) if finish else None for finish in finishers),
        ]


class _StepSums:
    """Sums over all steps. Where it can, it stacks a step's factors, so that one large product follows the loop."""

    def __init__(self) -> None:
        self.stacked: list[Tensor] = []
        self.carried: list[Tensor] = []

    def plan(self, part: Tensor) -> _Finisher:
        primitive, operands = part.node.primitive, part.node.operands
        adds = primitive == Elementwise("add") and operands[0].shape == operands[1].shape
        if adds or isinstance(primitive, Reshape | Transpose):
            inner = [self.plan(operand) for operand in operands]
            return lambda stacks, totals: primitive(*(finish(stacks, totals) for finish in inner))
        if isinstance(primitive, Reduce) and primitive.op == "add":
            self.stacked += operands
            axes = [0, *(axis + 1 for axis in primitive.axes)]
            return lambda stacks, totals: stacks[operands[0]].sum(axes).reshape(part.shape)
        if isinstance(primitive, MatMul) and part.ndim == 2 and isinstance(operands[0].node.primitive, Transpose):
            factors = operands[0].node.operands[0], operands[1]
            self.stacked += factors

            def multiply(stacks: _Values, totals: _Values) -> Tensor:
                a, b = (stacks[x].reshape((stacks[x].shape[0] * x.shape[0], x.shape[1])) for x in factors)
                return a.mT @ b

            return multiply
        self.carried.append(part)
        return lambda stacks, totals: totals[part]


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
    results = [*new_state, *outputs, *state]
    varying, used = {*state, *items}, list(results)
    for node in ancestors(results, since=min((x.node.serial for x in varying), default=0)):
        if not varying.isdisjoint(node.operands):
            varying.update(node.results)
            used += node.operands
            if isinstance(node.primitive, MatMul | Conv):
                results += node.results
    shared = [x for x in dict.fromkeys(used) if x not in varying and not isinstance(x.node.primitive, Constant)]
    inputs = [*state, *items, *(placeholder(*value.type) for value in shared)]
    body = Graph(inputs, Graph([*state, *items, *shared], results).inline(inputs))
    finished = Node(Scan(body, length, len(state), len(items), reverse), [*initial, *sequences, *shared]).results
    return list(finished[: len(state)]), list(finished[len(state) : len(state) + len(outputs)])
