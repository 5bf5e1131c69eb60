"""A forward pass, its backward pass and the update of its weights as one program, for `TrainStep` and for `Module`."""

import functools
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid._array.program import Program
from hybrid._graph.lower import ForwardPass
from hybrid._ops import OpContext
from hybrid.ndarray.ndarray import NDArray, wrap
from hybrid.optimizer._builtin import FusedUpdate, working_dtype
from hybrid.optimizer._layout import Gradient, Layout


class Goal(NamedTuple):
    """What a step minimises, by which weights, and what it leaves behind."""

    losses: int  # how many of the first outputs are summed
    places: list[int]  # of the trained weights among the graph's inputs
    adds: list[bool]  # for each, whether its gradient accumulates
    sparse: list[bool]  # and whether it is row-sparse
    scaled: bool = False
    gives_gradients: bool = False


class _Backward(NamedTuple):
    """A forward pass, and the gradients of its losses."""

    graph: ir.Graph
    scale: list[ir.Tensor]  # the input that holds the loss scale, if there is one
    weights: list[ir.Tensor]
    grads: list[Gradient]

    @classmethod
    def of(cls, graph: ir.Graph, goal: Goal) -> "_Backward":
        scaled = goal.scaled
        given = [ir.placeholder((1,), "float64")] if scaled else []
        scale = given[0][0] if scaled else ir.constant(1.0)
        weights = [graph.inputs[at] for at in goal.places]
        graph = ir.fuse_attention(graph, weights)

        def seed(loss: ir.Tensor) -> ir.Tensor:
            return scale.astype(loss.dtype).broadcast_to(loss.shape) if scaled else ir.full(loss.shape, 1, loss.dtype)

        def unscaled(grad: ir.Tensor) -> ir.Tensor:
            grad = grad.astype(working_dtype(grad.dtype))
            return grad / scale.astype(grad.dtype) if scaled else grad

        grads: list[Gradient] = []
        seeds, tables = list(map(seed, graph.outputs[: goal.losses])), list(compress(weights, goal.sparse))
        for weight, grad in zip(weights, ir.row_gradients(graph, seeds, weights, tables), strict=True):
            if isinstance(grad, ir.Rows):
                grads.append(ir.Rows(grad.numbers, unscaled(grad.values)))
            else:
                grads.append(unscaled(ir.zeros_like(weight) if grad is None else grad))
        return cls(graph, given, weights, grads)


def _dense(grad: Gradient, weight: ir.Tensor) -> ir.Tensor:
    return grad.dense(weight.shape[0]) if isinstance(grad, ir.Rows) else grad


def _step_graph(draws: int, goal: Goal, backward: _Backward, layout: Layout | None) -> tuple[ir.Graph, int]:
    graph, scale, weights, grads = backward
    context, inputs, outputs = OpContext(training=True), [*graph.inputs, *scale], list(graph.outputs)
    if draws:
        context.key, context.draws = inputs.pop(0), draws
    context.updates = {graph.inputs[at]: value for at, value in graph.updates.items()}
    if layout:
        taken = [
            grad.summed(weight.shape[0]) if isinstance(grad, ir.Rows) and layout.is_lazy(slot) else _dense(grad, weight)
            for slot, weight, grad in zip(layout.slots, weights, grads, strict=True)
        ]
        inputs += layout.trace(context, weights, taken)
        inputs.append(steps := ir.placeholder((1,), "int64"))
        context.updates[steps] = steps + 1
        if goal.gives_gradients:
            outputs += [_dense(grad, x).astype(x.dtype) for grad, x in zip(grads, weights, strict=True)]
    else:
        for adds, sparse, weight, grad in zip(goal.adds, goal.sparse, weights, grads, strict=True):
            if isinstance(grad, ir.Rows):
                outputs += [grad.numbers, grad.values.astype(weight.dtype)]
            elif sparse:
                outputs.append(grad.astype(weight.dtype))
            else:
                inputs.append(stored := ir.placeholder(*weight.type))
                grad = grad.astype(weight.dtype)
                context.updates[stored] = stored + grad if adds else grad
    return context.graph(inputs, outputs), context.draws


def _step_graph_at(forward: ForwardPass, goal: Goal, layout: Layout | None, sizes: Sequence[int]) -> ir.Graph:
    assert forward.graph_at
    return _step_graph(forward.draws, goal, _Backward.of(forward.graph_at(sizes), goal), layout)[0]


class CompiledStep:
    """The programs of one forward pass and one goal: there is one for each layout of the update."""

    def __init__(self, forward: ForwardPass, goal: Goal, name: str) -> None:
        self._forward, self.goal, self._name = forward, goal, name
        self._backward = _Backward.of(forward.graph, goal)
        # The program counts its runs here. After Ctrl-C nothing else tells whether it had updated the weights.
        self._steps = wrap(np.zeros(1, "int64"))
        self._layout: Layout | None = None
        self._programs: dict[Layout | None, Program[NDArray]] = {}
        self._program: Program[NDArray] | None = None

    @property
    def grads(self) -> list[Gradient]:
        return self._backward.grads

    def program(self, layout: Layout | None) -> Program[NDArray]:
        """With a layout, it updates the weights. Without, it writes their gradients, which are its last inputs.

        Row-sparse gradients are then further outputs instead: a dense array, or numbers and values.
        """
        if layout is not self._layout or self._program is None:
            if layout not in self._programs:
                forward = self._forward
                graph, draws = _step_graph(forward.draws, self.goal, self._backward, layout)
                graph_at = functools.partial(_step_graph_at, forward, self.goal, layout) if forward.graph_at else None
                self._programs[layout] = Program(
                    NDArray, graph, draws, name=self._name, graph_at=graph_at, state=forward.state
                )
            self._layout, self._program = layout, self._programs[layout]
        return self._program

    def run(
        self, arrays: Sequence[NDArray], sizes: Sequence[int], update: FusedUpdate, max_norm: float | None = None
    ) -> list[NDArray]:
        """Take one step on the forward pass's inputs and the loss scale, and return the outputs."""
        layout, steps = update.advance(max_norm), self._steps._data[0]
        try:
            return self.program(layout)([*arrays, *update.arrays, self._steps], sizes)
        finally:
            if self._steps._data[0] == steps:
                update.retreat()
