"""Scan."""

import functools
from collections.abc import Sequence
from typing import Annotated, Any

import hybrid_ir as ir
from hybrid._onnx.bodies import EVERY_STEP, Bodies, NotNativeError, require_graphs, stacked
from hybrid._onnx.operators import BoundBody, onnx_operator
from hybrid._ops import OpContext, formulas, loops
from hybrid._ops.attributes import Count, Ints, Range
from hybrid_ir import Tensor

Directions = Annotated[Ints, Range(0, 1)]


@onnx_operator("Scan", attribute_aliases={"directions": "scan_input_directions"})
def scan(
    *inputs: Tensor,
    body: Any,
    num_scan_inputs: Count,
    scan_input_axes: Ints = (),
    scan_input_directions: Directions = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Directions = (),
    opset: int,
    context: OpContext,
) -> list[Tensor]:
    require_graphs(body=body)
    lengths, given = (inputs[0], inputs[1:]) if opset < 9 and inputs else (None, inputs)
    edge, bodies = len(given) - num_scan_inputs, Bodies(context)
    if not 0 <= edge <= body.outputs or None in given:
        raise ir.ShapeError(f"its inputs and its body's outputs do not fit num_scan_inputs={num_scan_inputs}")
    backwards = _one_each("scan_input_directions", scan_input_directions, num_scan_inputs)
    if opset < 9:
        return _scan_batch(bodies, body, given, edge, backwards, lengths)
    axes = _one_each("scan_input_axes", scan_input_axes, num_scan_inputs)
    sequences = [_flipped(x.moveaxis(axis, 0), y) for x, axis, y in zip(given[edge:], axes, backwards, strict=True)]
    if any(x.shape[0] != sequences[0].shape[0] for x in sequences):
        raise ir.ShapeError("the scanned inputs differ in length")

    def step(part: Any, inside: OpContext, state: list[Tensor], items: list[Tensor]) -> loops.Step:
        results = bodies.lower(body, [*state, *items], part, inside)
        return results[:edge], results[edge:]

    state, length = list(given[:edge]), sequences[0].shape[0]
    try:
        results = bodies.loop(functools.partial(step, EVERY_STEP), state, sequences, length)
    except NotNativeError as reason:
        rows = []
        for number in bodies.unrolled(int(length), reason):
            state, outputs = step(number, context, state, [x[number] for x in sequences])
            rows.append(outputs)
        zeros = [ir.full(x.shape[1:], 0, x.dtype) for x in sequences]
        results = state + stacked(rows, lambda: step(0, context, state, zeros)[1])
    axes = _one_each("scan_output_axes", scan_output_axes, body.outputs - edge)
    backwards = _one_each("scan_output_directions", scan_output_directions, body.outputs - edge)
    placed = zip(results[edge:], axes, backwards, strict=True)
    return results[:edge] + [_flipped(x, is_backwards).moveaxis(0, axis) for x, axis, is_backwards in placed]


def _one_each(name: str, given: Ints, count: int) -> Ints:
    if given and len(given) != count:
        raise ir.ShapeError(f"{name} must have {count} numbers, not {len(given)}")
    return given or (0,) * count


def _flipped(sequence: Tensor, is_backwards: int) -> Tensor:
    return sequence[::-1] if is_backwards else sequence


def _scan_batch(
    bodies: Bodies, body: BoundBody, inputs: Sequence[Tensor], edge: int, backwards: Ints, lengths: Tensor | None
) -> list[Tensor]:
    """Opset 8 scans the second axis of each sample, up to the sample's own length."""
    formulas.require_rank("a scanned input", inputs[-1], 2)
    batch, steps = inputs[-1].shape[:2]
    lengths = ir.full((batch,), steps, "int64") if lengths is None else ir.CheckIndex(steps + 1, 1)(lengths)

    def sample(outer: OpContext, _: list[Tensor], items: list[Tensor]) -> loops.Step:
        length, *given = items

        def step(inside: OpContext, state: list[Tensor], _: list[Tensor]) -> loops.Step:
            bound, number, *carried = state
            rows = [
                ir.take(x, length - 1 - number if y else number, 0)
                for x, y in zip(given[edge:], backwards, strict=True)
            ]
            results = bodies.lower(body, [*carried, *rows], EVERY_STEP, inside)
            return [bound, number + 1, *results[:edge]], results[edge:]

        initial = [length, ir.constant(0, "int64"), *given[:edge]]
        outputs, final = loops.loop(step, initial, [], steps, outer, bounded=True, updates=False)
        return [], final[2:] + outputs

    try:
        return bodies.loop(sample, [], [lengths, *inputs], batch)
    except NotNativeError as reason:
        raise ir.ShapeError(f"in opset 8 it cannot be unrolled, and {reason}") from None
