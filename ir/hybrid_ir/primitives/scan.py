"""The one primitive of control flow: a loop, which may end early. A branch is a loop of at most one step."""

import dataclasses
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from hybrid_ir.autodiff import ControlFlow
from hybrid_ir.extents import present
from hybrid_ir.flows import Flows
from hybrid_ir.graph import Graph, ancestors
from hybrid_ir.interpreter import Interpreted
from hybrid_ir.primitives.contractions import Conv, MatMul
from hybrid_ir.primitives.loop import Loop, is_bounded_loop
from hybrid_ir.primitives.reverse_loop import ReverseLoop
from hybrid_ir.primitives.sources import Constant, placeholder
from hybrid_ir.tensor import Node, Tensor
from hybrid_ir.types import MAX_ELEMENTS, Array, ShapeError, TensorType

Step = Callable[[list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


@dataclass(frozen=True)
class Scan(Loop, ControlFlow):
    """The rules of a `Loop`."""

    @property
    def pure(self) -> bool:
        return self.body.pure

    @property
    def repeatable(self) -> bool:
        return self.body.repeatable

    def infer_all(self, operands: Sequence[TensorType]) -> Sequence[TensorType]:
        carries, sequences, _ = self.split(operands)
        for before, after in zip(carries, self.body.outputs, strict=False):
            if before != after.type:
                raise ShapeError(f"a loop's state changes from {before} to {after.type}")
        for sequence in sequences:
            if sequence.shape[:1] != (self.length,):
                raise ShapeError(f"a loop of {self.length} steps cannot run over the shape {sequence.shape}")
        if self.bounded and carries[:1] != [TensorType((), np.dtype("int64"))]:
            raise ShapeError("a bounded loop's first state must be an int64 scalar")
        stacked = self.body.outputs[self.carries :]
        return carries + [TensorType((self.length, *output.shape), output.dtype) for output in stacked]

    def evaluate_all(self, operands: Sequence[Array]) -> Sequence[Array]:
        carries, sequences, shared = self.split(operands)
        stacks = [np.zeros((self.length, *out.shape), out.dtype) for out in self.body.outputs[self.carries :]]
        step, positions = Interpreted(self.body), range(self.length)
        if self.reverse:
            positions = positions[: max(int(carries[0]), 0) if self.bounded else None][::-1]
        for position in positions:
            if self.bounded and position >= carries[0]:
                break
            results = step([*carries, *(sequence[position, ...] for sequence in sequences), *shared])
            carries = results[: self.carries]
            for stack, result in zip(stacks, results[self.carries :], strict=True):
                stack[position] = result
        return carries + stacks

    def pull_back(self, flows: Flows, node: Node, active: Collection[Tensor], final: bool) -> Flows:
        back = ReverseLoop(self, node, flows, active, final)
        state, stacks = scan(back.step, back.initial, back.sequences, self.length, not self.reverse, self.bounded)
        return back.finish(state, stacks)


def scan(
    step: Step,
    initial: Sequence[Tensor],
    sequences: Sequence[Tensor],
    length: int,
    reverse: bool = False,
    bounded: bool = False,
    skips_unused_steps: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """Loop `step(state, items) -> (new state, outputs)`, and return the last state and the stacked outputs.

    `step` may use tensors from outside. Pure work that does not depend on its arguments is done before the loop,
    unless that is a branch. `Loop` explains the options.
    """
    start = placeholder((), "bool").node.serial
    state = [placeholder(*value.type) for value in initial]
    items = [placeholder(sequence.shape[1:], sequence.dtype) for sequence in sequences]
    new_state, outputs = step(list(state), list(items))
    if len(new_state) != len(state):
        raise ShapeError(f"a loop with {len(state)} states returned {len(new_state)}")
    results, kept = [*new_state, *outputs], list(state)
    loop = Scan(Graph([], []), length, len(state), len(items), len(outputs), reverse, bounded, skips_unused_steps)
    inside, used = {*state, *items}, list(results)
    for node in ancestors(results, inside, since=start):
        if not (inside.isdisjoint(node.operands) and _may_run_before(loop, node)):
            inside.update(node.results)
            used += node.operands
            kept += _not_computed_again(node)
    # A limit that stands for 'never' leaves no room for the gradient, but the loop can still run.
    if all(present(length) * max(present(value.size), 1) <= MAX_ELEMENTS for value in kept):
        results += kept
    shared = [x for x in dict.fromkeys(used) if x not in inside and not isinstance(x.node.primitive, Constant)]
    inputs = [*state, *items, *(placeholder(*value.type) for value in shared)]
    body = Graph(inputs, Graph([*state, *items, *shared], results).inline(inputs))
    finished = Node(dataclasses.replace(loop, body=body), [*initial, *sequences, *shared]).results
    return list(finished[: len(state)]), list(finished[len(state) : len(state) + len(outputs)])


def _may_run_before(loop: Loop, node: Node) -> bool:
    if loop.is_branch:
        return not node.operands
    # The loop may take no step, for operands on which this inner one would never end.
    may_not_end = loop.bounded and is_bounded_loop(node)
    return node.primitive.pure and not may_not_end


def _not_computed_again(node: Node) -> Sequence[Tensor]:
    """What the gradient takes from each step of the forward loop, since it is costly or could come out otherwise."""
    primitive = node.primitive
    if isinstance(primitive, MatMul | Conv) or not primitive.repeatable:
        return node.results
    if isinstance(primitive, Scan) and primitive.bounded:
        return node.results if primitive.is_branch else node.results[:1]
    # Other rounding could tip a condition.
    return [result for result in node.results if result.type == TensorType((), np.dtype("bool"))]
