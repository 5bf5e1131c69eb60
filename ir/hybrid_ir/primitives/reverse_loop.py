"""The gradient of a loop, which is a loop over the same positions in the other direction."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence

from hybrid_ir.autodiff import influenced, pull_back
from hybrid_ir.extents import same
from hybrid_ir.flows import Condition, Flow, Flows, either, mask, truth
from hybrid_ir.graph import Graph, copy_node
from hybrid_ir.primitives.contractions import MatMul
from hybrid_ir.primitives.elementwise import Elementwise, not_equal
from hybrid_ir.primitives.loop import Loop, is_bounded_loop
from hybrid_ir.primitives.reductions import Reduce
from hybrid_ir.primitives.sources import constant, placeholder, zeros_like
from hybrid_ir.primitives.views import Reshape, Transpose
from hybrid_ir.tensor import Node, Tensor
from hybrid_ir.types import ShapeError, sum_dtype

# From the last value of each carry and the stack of each tensor of a step, to a gradient.
_Finisher = Callable[[Mapping[Tensor, Tensor], Mapping[Tensor, Tensor]], Tensor]
# A condition that is known before the loop, or the carry that holds it afterwards.
_Existence = Condition | Tensor | None


class ReverseLoop:
    """Give `step`, `initial` and `sequences` to `scan`, and its results to `finish`.

    Each carry's gradient goes with a flag that says whether it exists at that step, and is zero where it does not.
    """

    def __init__(self, loop: Loop, node: Node, flows: Flows, active: Collection[Tensor], final: bool) -> None:
        self._loop, body = loop, loop.body
        state, items, shared = loop.split(body.inputs)
        _, sequences, self._shared = loop.split(node.operands)
        # By placeholder: the first value of each carry of the reverse loop, and the next.
        self._first: dict[Tensor, Tensor] = {}
        self._next: dict[Tensor, Tensor] = {}
        # For each tensor that a step reads by position, all of its values. Those that it writes are `_stacked`.
        self._stacks = dict(zip(body.outputs[loop.carries :], node.results[loop.carries :], strict=True))
        self._stacks.update(zip(items, sequences, strict=True))
        self._stacked: dict[Tensor, None] = {}
        self._ever: dict[frozenset[Tensor], Tensor] = {}
        if loop.bounded:
            bound = self._carry(node.results[0])
            self._next[bound] = bound

        varying = _varying_inputs(loop, [operand in active for operand in node.operands])
        carried = {
            at: self._seed_carry(flows[at], body.inputs[at]) for at in range(loop.carries) if body.inputs[at] in varying
        }
        arriving = [flow for at, flow in enumerate(flows) if flow and (at in carried or at >= loop.carries)]
        self._outer = either(flow.when for flow in arriving)
        skips = loop.skips_unused_steps and final
        stacked = [flow and self._seed_stack(flow, skips) for flow in flows[loop.carries :]]
        seeds = [*map(carried.get, range(loop.carries)), *stacked]
        # Differentiating the body itself keeps the gradient from running on into what the shared values came from.
        found = dict(zip(varying, pull_back(body.outputs, seeds, varying, final), strict=True))
        to_state, to_items, to_shared = loop.split([found.get(tensor) for tensor in body.inputs])

        # Where a length that varies turns out to be 0, the gradients that steps would have given are zeros.
        self._runs = not (same(loop.length, 0) or loop.bounded)
        self._unbroken = _unbroken(seeds, list(carried.values()), to_state) if arriving and not skips else None
        self._plans = [
            *(self._plan_carry(carried[at], flow) if at in carried else None for at, flow in enumerate(to_state)),
            *(flow and (self._stack(self._in_step(flow)), self._existence(flow)) for flow in to_items),
            *(flow and (self._sum(flow.value, self._masking(flow)), self._existence(flow)) for flow in to_shared),
        ]
        results = [*(self._next[carry] for carry in self._first), *self._stacked]
        everything = Graph([*self._first, *self._stacks, *state, *shared], results)
        read = {*results, *(operand for inner in everything.nodes for operand in inner.operands)}
        read.update(inner.results[0] for inner in everything.nodes if is_bounded_loop(inner))
        if any(tensor in read and tensor not in self._stacks for tensor in state):
            raise ShapeError(f"the gradient of a loop cannot keep {loop.length} steps; lower its max_iterations")
        by_position = [tensor for tensor in self._stacks if tensor in read]
        self._backward = Graph([*self._first, *by_position, *shared], results)
        self.initial = list(self._first.values())
        self.sequences = [self._stacks[tensor] for tensor in by_position]

    def step(self, state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        found = self._backward.inline([*state, *items, *self._shared], _replay)
        return found[: len(state)], found[len(state) :]

    def finish(self, state: Sequence[Tensor], stacks: Sequence[Tensor]) -> Flows:
        """A flow for each operand of the forward loop."""
        results = {**self._stacks, **dict(zip(self._stacked, stacks, strict=True))}
        last = dict(zip(self._first, state, strict=True))
        flows: list[Flow | None] = []
        for plan in self._plans:
            if plan is None:
                flows.append(None)
                continue
            value, exists = plan
            when = Condition.of(last[exists]) if isinstance(exists, Tensor) else exists
            flows.append(Flow(value(last, results), when))
        return flows

    def _carry(self, first: Tensor) -> Tensor:
        carry = placeholder(*first.type)
        self._first[carry] = first
        return carry

    def _seed_carry(self, flow: Flow | None, like: Tensor) -> Flow:
        value = self._carry(flow.masked() if flow else zeros_like(like))
        flag = self._carry(truth(flow.when) if flow else constant(False))
        return Flow(value, Condition.of(flag), zero_if_absent=True)

    def _seed_stack(self, flow: Flow, skips_zeros: bool) -> Flow:
        seed = placeholder(flow.value.shape[1:], flow.value.dtype)
        self._stacks[seed] = flow.value
        if flow.when is None and not skips_zeros:
            return Flow(seed)
        flag, flags = placeholder((), "bool"), truth(flow.when).broadcast_to((self._loop.length,))
        if skips_zeros:
            flags = flags & not_equal(flow.value, 0).max(range(1, flow.value.ndim))
        self._stacks[flag] = flags
        return Flow(seed, Condition.of(flag), flow.when is None or flow.zero_if_absent)

    def _in_every_step(self, flow: Flow) -> bool:
        """Whether this gradient exists in every step, provided that any gradient reaches the loop."""
        return flow.when is None or (self._runs and flow.when.flags == self._unbroken)

    def _masking(self, flow: Flow) -> Condition | None:
        return None if flow.zero_if_absent or self._in_every_step(flow) else flow.when

    def _in_step(self, flow: Flow) -> Tensor:
        return mask(flow.value, self._masking(flow))

    def _is_known(self, flow: Flow) -> bool:
        return self._runs and self._in_every_step(flow)

    def _existence(self, flow: Flow) -> _Existence:
        """When a gradient exists in any step."""
        if self._is_known(flow):
            return flow.when and self._outer
        flags = flow.when.flags if flow.when else frozenset()
        if flags not in self._ever:
            self._ever[flags] = ever = self._carry(constant(False))
            self._next[ever] = ever | truth(flow.when)
        return self._ever[flags]

    def _plan_carry(self, seed: Flow, flow: Flow | None) -> tuple[_Finisher, _Existence]:
        flag = truth(seed.when)
        self._next[seed.value] = self._in_step(flow) if flow else zeros_like(seed.value)
        self._next[flag] = truth(flow.when) if flow else constant(False)
        return lambda last, stacks: last[seed.value], self._existence(flow) if flow and self._is_known(flow) else flag

    def _stack(self, tensor: Tensor) -> _Finisher:
        # Past a bound, a stack of the forward loop may hold anything.
        if tensor not in self._stacks or self._loop.bounded:
            self._stacked[tensor] = None
        return lambda last, stacks: stacks[tensor]

    def _sum(self, part: Tensor, when: Condition | None) -> _Finisher:
        """Over all steps. Where it can, it stacks a step's factors, so that one large product follows the loop."""
        primitive, operands = part.node.primitive, part.node.operands
        adds = primitive == Elementwise("add") and operands[0].shape == operands[1].shape
        if self._loop.bounded:  # work after the loop would follow its length, not the steps that it took
            return self._running_sum(mask(part, when))
        if adds or isinstance(primitive, Reshape | Transpose):
            inner = [self._sum(operand, when) for operand in operands]
            return lambda last, stacks: primitive(*(finish(last, stacks) for finish in inner))
        if isinstance(primitive, Reduce) and primitive.op == "add":
            terms, axes = self._stack(mask(operands[0], when)), [0, *(axis + 1 for axis in primitive.axes)]
            return lambda last, stacks: terms(last, stacks).sum(axes).reshape(part.shape)
        if primitive == MatMul() and part.ndim == 2 and isinstance(operands[0].node.primitive, Transpose):
            a, b = (self._stack(mask(factor, when)) for factor in (operands[0].node.operands[0], operands[1]))
            return lambda last, stacks: _rows(a(last, stacks)).mT @ _rows(b(last, stacks))
        return self._running_sum(mask(part, when))

    def _running_sum(self, part: Tensor) -> _Finisher:
        wide = part if self._loop.length == 1 else part.astype(sum_dtype(part.dtype))
        total = self._carry(zeros_like(wide))
        self._next[total] = total + wide
        return lambda last, stacks: last[total].astype(part.dtype)


def _replay(node: Node, copies: Mapping[Tensor, Tensor]) -> Node:
    """An inner loop takes the steps that it took in the forward pass, since other rounding could tip its condition."""
    loop = node.primitive
    if not (isinstance(loop, Loop) and loop.bounded and node.results[0] in copies):
        return copy_node(node, copies)
    body = Graph(loop.body.inputs, [loop.body.inputs[0], *loop.body.outputs[1:]])
    operands = [copies[tensor] for tensor in (node.results[0], *node.operands[1:])]
    return Node(dataclasses.replace(loop, body=body), operands, node.label)


def _rows(matrices: Tensor) -> Tensor:
    count, rows, columns = matrices.shape
    return matrices.reshape((count * rows, columns))


def _varying_inputs(loop: Loop, active: Sequence[bool]) -> list[Tensor]:
    """The body's inputs whose operands are active, and the carries that those reach in any number of steps."""
    body = loop.body
    varying = {tensor for tensor, is_active in zip(body.inputs, active, strict=True) if is_active}
    while True:
        reached = influenced(body.nodes, varying)
        carries = {old for old, new in zip(body.inputs[: loop.carries], body.outputs, strict=False) if new in reached}
        if carries <= varying:
            return [tensor for tensor in body.inputs if tensor in varying]
        varying |= carries


def _unbroken(seeds: Flows, carried: Sequence[Flow], to_state: Flows) -> frozenset[Tensor] | None:
    """The flags of all of a step's seeds, if a step in which one holds is always followed by another such."""
    every = either(seed.when for seed in seeds if seed)
    passed_on = {flag for flow in to_state if flow and flow.when for flag in flow.when.flags}
    return every.flags if every and all(truth(seed.when) in passed_on for seed in carried) else None
