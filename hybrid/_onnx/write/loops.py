"""The rules for loops and branches."""

import dataclasses
from collections.abc import Container, Sequence

import hybrid_ir as ir
from hybrid._onnx.write.calls import INT64, call, call_all, common, integers, spell
from hybrid_ir import Graph, Node, Tensor


def without_unused_stacks(node: Node, used: Container[Tensor]) -> Sequence[Tensor] | None:
    """A loop also stacks what its gradient would need."""
    loop = node.primitive
    if not isinstance(loop, ir.Scan):
        return None
    kept = [at for at, result in enumerate(node.results) if at < loop.carries + loop.outputs or result in used]
    if len(kept) == len(node.results):
        return None
    body = Graph(loop.body.inputs, [loop.body.outputs[at] for at in kept])
    pruned = Node(dataclasses.replace(loop, body=body, outputs=len(kept) - loop.carries), node.operands)
    results = dict(zip(kept, pruned.results, strict=True))
    return [results.get(at, result) for at, result in enumerate(node.results)]


def _stand_ins(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [ir.placeholder(*tensor.type) for tensor in tensors]


def _row(sequence: Tensor, position: Tensor) -> Tensor:
    return call("Gather", sequence, position, shape=sequence.shape[1:])


@spell.register
def _scan(loop: ir.Scan, result: Tensor, *operands: Tensor) -> Sequence[Tensor]:
    return _branch(loop, operands) if loop.is_branch else _loop(loop, operands)


def _branch(loop: ir.Scan, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    inputs = _stand_ins(operands)
    state, sequences, shared = loop.split(inputs)
    taken = loop.body.inline([*state, *(sequence[0] for sequence in sequences), *shared])
    skipped = [*state, *map(ir.zeros_like, taken[loop.carries :])]
    bodies = {"then_branch": Graph(inputs, taken), "else_branch": Graph(inputs, skipped)}
    results = call_all("If", [operands[0] > 0], [x.type for x in taken], operands, **bodies)
    return [*results[: loop.carries], *(row.expand_dims(0) for row in results[loop.carries :])]


def _loop(loop: ir.Scan, operands: Sequence[Tensor]) -> Sequence[Tensor]:
    initial, outer = operands[: loop.carries], operands[loop.carries :]
    steps, starts = ir.constant(loop.length, INT64), ir.constant(True)
    if loop.bounded and loop.reverse:
        steps = initial[0].clip(0, steps)
    elif loop.bounded:
        starts = initial[0] > 0

    turn, goes_on, *inputs, count = _stand_ins([steps, starts, *operands, steps])
    state, sequences, shared = loop.split(inputs)
    position = count - 1 - turn if loop.reverse else turn
    results = loop.body.inline([*state, *(_row(sequence, position) for sequence in sequences), *shared])
    continues = turn + 1 < results[0] if loop.bounded and not loop.reverse else goes_on
    body = Graph([turn, goes_on, *inputs, count], [continues, *results])

    stacks = [ir.TensorType((loop.length, *row.shape), row.dtype) for row in results[loop.carries :]]
    types = [*(x.type for x in initial), *stacks]
    found = call_all("Loop", [steps, starts, *initial], types, [*outer, steps], body=body)
    return [*found[: loop.carries], *(_in_place(loop, stack) for stack in found[loop.carries :])]


def _in_place(loop: ir.Scan, stack: Tensor) -> Tensor:
    """ONNX stacks only the steps that ran, in the order in which they ran. After none, it knows no row's shape."""
    rows = integers([loop.length])
    if loop.bounded:
        rows = call("Shape", stack, shape=(stack.ndim,), dtype=INT64)[:1]
    if ir.varies(*stack.shape[1:]) and (loop.bounded or not ir.at_least(loop.length, 1)):
        stack = call("Reshape", stack, ir.concat([rows, integers(stack.shape[1:])], 0), allowzero=1)
    if loop.reverse:
        stack = stack[::-1]
    if not loop.bounded:
        return stack
    widths = ir.concat([integers([0] * stack.ndim), loop.length - rows, integers([0] * (stack.ndim - 1))], 0)
    return call("Pad", common(stack), widths).astype(stack.dtype)
