"""The fused recurrent operator: stacks of plain, GRU or LSTM layers."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import hybrid_ir as ir
from hybrid._ops import formulas
from hybrid._ops.attributes import Count, Range
from hybrid._ops.registry import Attrs, OpContext, operator
from hybrid._ops.sequences import steps_and_lengths
from hybrid._ops.shape_rules import Found, Known, is_known
from hybrid._ops.weight_uses import WeightUse
from hybrid_ir import Shape, Tensor

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}
# From the input's share of the gates and the state to the next state, whose first part is the output.
Advance = Callable[[Tensor, list[Tensor]], list[Tensor]]


@dataclass(frozen=True)
class Stack:
    mode: str
    size: int
    layers: int
    directions: int
    projection: int | None

    @property
    def outputs(self) -> int:
        return self.projection or self.size

    def state_shapes(self, batch: int) -> dict[str, Shape]:
        lead = (self.layers * self.directions, batch)
        return {"state": (*lead, self.outputs), "state_cell": (*lead, self.size)}

    def parameter_shapes(self, inputs: int) -> dict[tuple[int, str], Shape]:
        """By the number of the layer and direction, in the order of the flat vector: all weights, then all biases."""
        width, units = GATES[self.mode] * self.size, range(self.layers * self.directions)
        shapes: dict[tuple[int, str], Shape] = {}
        for unit in units:
            shapes[unit, "i2h"] = (width, inputs if unit < self.directions else self.outputs * self.directions)
            shapes[unit, "h2h"] = (width, self.outputs)
            if self.projection:
                shapes[unit, "h2r"] = (self.projection, self.size)
        return shapes | {(unit, name): (width,) for unit in units for name in ("i2h_bias", "h2h_bias")}


def _inputs(attrs: Attrs) -> Sequence[str]:
    optional = {"state_cell": attrs["mode"] == "lstm", "sequence_length": attrs["use_sequence_length"]}
    return ["data", "parameters", "state", *(name for name, used in optional.items() if used)]


def _input_shapes(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    stack = Stack(
        attrs["mode"], attrs["state_size"], attrs["num_layers"], 1 + attrs["bidirectional"], attrs["projection_size"]
    )
    _, batch, features = inputs[0] if inputs[0] and len(inputs[0]) == 3 else (0, 0, 0)
    total = sum(map(math.prod, stack.parameter_shapes(features).values())) if is_known(features) else 0
    return {**stack.state_shapes(batch), "parameters": (total,), "sequence_length": (batch,)}


def _unpacked(flat: Tensor, shapes: Sequence[Shape]) -> list[Tensor]:
    sizes = list(map(math.prod, shapes))
    formulas.require_shape("parameters", flat, (sum(sizes),))
    # A layer joins its parameters only to pass them here, so neither they nor their gradients need be copied.
    parts: Sequence[Tensor] = flat.node.operands
    if not isinstance(flat.node.primitive, ir.Concat) or [part.size for part in parts] != sizes:
        parts = [flat[start:stop] for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0))]
    # From the matrix itself, since the scales of a quantized one cannot follow it into a vector.
    return [part.before(ir.Reshape).reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def split_gates(values: Tensor, count: int) -> list[Tensor]:
    size = values.shape[-1] // count
    return [values[..., gate * size : (gate + 1) * size] for gate in range(count)]


def _advance(mode: str, fed: Tensor, recurrent: Tensor, state: list[Tensor], limits: "_Limits") -> list[Tensor]:
    """The next state, from the input's and the last output's share of each gate."""
    if mode == "lstm":
        admit, keep, candidate, emit = split_gates(fed + recurrent, 4)
        cell = limits.apply(formulas.sigmoid(keep) * state[1] + formulas.sigmoid(admit) * ir.tanh(candidate))
        return [formulas.sigmoid(emit) * ir.tanh(cell), cell]
    if mode == "gru":
        x, h = split_gates(fed, 3), split_gates(recurrent, 3)
        reset, keep = formulas.sigmoid(x[0] + h[0]), formulas.sigmoid(x[1] + h[1])
        return [(1 - keep) * ir.tanh(x[2] + reset * h[2]) + keep * state[0]]
    return [(formulas.relu if mode == "rnn_relu" else ir.tanh)(fed + recurrent)]


@dataclass(frozen=True)
class _Limits:
    low: float | None
    high: float | None
    replace_nan: bool

    def apply(self, cell: Tensor) -> Tensor:
        if self.replace_nan and self.low is not None:
            cell = ir.where(ir.equal(cell, cell), cell, self.low)
        cell = cell if self.low is None else ir.maximum(cell, self.low)
        return cell if self.high is None else ir.minimum(cell, self.high)


def run_layer(
    advance: Advance,
    data: Tensor,
    weight: Tensor,
    bias: Tensor,
    initial: list[Tensor],
    running: list[Tensor],
    reverse: bool,
) -> tuple[list[Tensor], Tensor]:
    """The last state and every output. The product of `data` with `weight` is one for all steps, before the loop."""
    steps, batch, _ = data.shape

    def step(state: list[Tensor], items: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        new = advance(items[0], state)
        if not running:
            return new, new[:1]
        return [ir.where(items[1], *pair) for pair in zip(new, state, strict=True)], [ir.where(items[1], new[0], 0)]

    fed = formulas.rows(data, 2) @ weight.mT + bias
    fed = fed.reshape((steps, batch, fed.shape[-1]))
    final, (outputs,) = ir.scan(step, initial, [fed, *running], steps, reverse)
    return list(final), outputs


def until_lengths(data: Tensor, lengths: Tensor | None) -> tuple[Tensor, list[Tensor]]:
    """The data, and `running` for `run_layer`: if there are lengths, which sequences have not ended."""
    if lengths is None:
        return data, []
    running = Tensor.__lt__(*steps_and_lengths(data, lengths, 0))
    # The weights' gradient is a product with every step's input, where zero times NaN would be NaN.
    return ir.where(running, data, 0), [running]


def _cell(mode: str, weights: dict[str, Tensor], limits: _Limits) -> Advance:
    def advance(fed: Tensor, state: list[Tensor]) -> list[Tensor]:
        new = _advance(mode, fed, state[0] @ weights["h2h"].mT + weights["h2h_bias"], state, limits)
        return [new[0] @ weights["h2r"].mT, *new[1:]] if "h2r" in weights else new

    return advance


@operator(
    "RNN",
    used_inputs=_inputs,
    outputs=lambda attrs: 2 + (attrs["mode"] == "lstm") if attrs["state_outputs"] else 1,
    input_shapes=_input_shapes,
    weights=["parameters"],
    weight_uses=lambda attrs: [WeightUse("joined", "parameters")],
    output_names=["output", "state_output", "statecell_output"],
)
def rnn(
    data: Tensor,
    parameters: Tensor,
    state: Tensor,
    state_cell: Tensor | None = None,
    sequence_length: Tensor | None = None,
    *,
    state_size: Count,
    num_layers: Annotated[int, Range(1, 10_000)],
    bidirectional: bool = False,
    mode: Literal["rnn_relu", "rnn_tanh", "lstm", "gru"],
    p: Annotated[float, Range(0, 1)] = 0,
    state_outputs: bool = False,
    projection_size: Count | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
    context: OpContext,
) -> list[Tensor]:
    """Recurrent layers over `data` `(time, batch, features)`, with dropout `p` between them in training.

    `parameters` holds every weight and then every bias. An LSTM's gates are input, forget, cell and output, and a
    GRU's are reset, update and new. With `state_outputs` the last states follow the output.
    """
    formulas.require_rank("data", data, 3, 3)
    if mode != "lstm" and (projection_size, lstm_state_clip_min, lstm_state_clip_max) != (None,) * 3:
        raise ir.ShapeError(f"only an LSTM has a projection and clips its state, not {mode}")
    stack = Stack(mode, state_size, num_layers, 1 + bidirectional, projection_size)
    states = [state] if state_cell is None else [state, state_cell]
    for given, (name, shape) in zip(states, stack.state_shapes(data.shape[1]).items(), strict=False):
        formulas.require_shape(name, given, shape)
    shapes = stack.parameter_shapes(data.shape[2])
    weights: list[dict[str, Tensor]] = [{} for _ in range(num_layers * stack.directions)]
    for (unit, name), part in zip(shapes, _unpacked(parameters, list(shapes.values())), strict=True):
        weights[unit][name] = part
    data, running = until_lengths(data, sequence_length)
    limits = _Limits(lstm_state_clip_min, lstm_state_clip_max, lstm_state_clip_nan)
    finals = []
    for layer in range(num_layers):
        if layer and p and context.training:
            kept = ir.uniform(context.next_key(), data.shape) >= p
            data = ir.where(kept, data * (1 / (1 - p) if p < 1 else 0), 0)
        outputs = []
        for direction in range(stack.directions):
            unit = layer * stack.directions + direction
            initial = [given[unit] for given in states]
            cell, weight, bias = _cell(mode, weights[unit], limits), weights[unit]["i2h"], weights[unit]["i2h_bias"]
            final, output = run_layer(cell, data, weight, bias, initial, running, direction == 1)
            finals.append(final)
            outputs.append(output)
        data = ir.concat(outputs, 2)
    return [data, *map(ir.stack, zip(*finals, strict=True))] if state_outputs else [data]
