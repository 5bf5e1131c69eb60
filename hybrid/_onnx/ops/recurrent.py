"""RNN, GRU and LSTM."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Literal, NamedTuple

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator
from hybrid._onnx.ops import elementwise
from hybrid._ops import Attrs, formulas
from hybrid._ops.attributes import Count, Floats, Range
from hybrid._ops.formulas import widened
from hybrid._ops.recurrent import run_layer, split_gates, until_lengths
from hybrid._ops.weight_uses import WeightUse
from hybrid_ir import Shape, Tensor

Direction = Literal["forward", "reverse", "bidirectional"]
Names = tuple[str, ...]
Clip = Annotated[float, Range(0)] | None
Activation = Callable[[Tensor], Tensor]

# Each with the defaults of the settings that it takes, where None is no default.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], dict[str, float | None]]] = {
    "affine": (lambda x, alpha, beta: alpha * x + beta, {"alpha": 1, "beta": 0}),
    "elu": (elementwise.elu, {"alpha": 1}),
    "hardsigmoid": (elementwise.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "leakyrelu": (elementwise.leaky_relu, {"alpha": 0.01}),
    "relu": (formulas.relu, {}),
    "scaledtanh": (lambda x, alpha, beta: alpha * ir.tanh(beta * x), {"alpha": None, "beta": None}),
    "sigmoid": (formulas.sigmoid, {}),
    "softplus": (formulas.softplus, {}),
    "softsign": (formulas.softsign, {}),
    "tanh": (ir.tanh, {}),
    "thresholdedrelu": (lambda x, alpha: ir.where(x > alpha, x, 0), {"alpha": 1}),
}


def _activations(
    names: Names, defaults: Names, direction: Direction, alphas: Floats, betas: Floats
) -> list[Activation]:
    """Those of all directions. Each takes the next alpha and beta only if it has a use for them."""
    defaults *= 2 if direction == "bidirectional" else 1
    if len(names) not in (0, len(defaults)):
        raise ir.ShapeError(f"activations must have {len(defaults)} names, not {len(names)}")
    given: dict[str, Iterator[float]] = {"alpha": iter(alphas), "beta": iter(betas)}
    found: list[Activation] = []
    for name in names or defaults:
        if name.lower() not in _ACTIVATIONS:
            raise ir.ShapeError(f"there is no activation {name!r:.100}")
        function, wanted = _ACTIVATIONS[name.lower()]
        settings = {key: next(given[key], default) for key, default in wanted.items()}
        if None in settings.values():
            raise ir.ShapeError(f"{name} needs activation_alpha and activation_beta")
        found.append(functools.partial(function, **settings))
    return found


def _clipped(x: Tensor, clip: float | None) -> Tensor:
    return x if clip is None else x.clip(-clip, clip)


def _given_or_zeros(name: str, tensor: Tensor | None, shape: Shape, data: Tensor) -> Tensor:
    if tensor is None:
        return ir.full(shape, 0, widened(data).dtype)
    formulas.require_shape(name, tensor, shape)
    formulas.same_dtype(data, tensor)
    return widened(tensor)


class _Side(NamedTuple):
    """What one direction's cell has of its own."""

    number: int
    weight: Tensor
    bias: Tensor
    activations: Sequence[Activation]


class Layer(NamedTuple):
    """The inputs and attributes that the three operators share."""

    data: Tensor
    input_weight: Tensor
    state_weight: Tensor
    bias: Tensor | None
    lengths: Tensor | None
    direction: Direction
    hidden_size: int | None
    layout: int
    # What the products read in place of the input, and of an LSTM's state.
    rounded: Callable[[Tensor], Tensor] = lambda x: x

    @property
    def sides(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    @property
    def size(self) -> int:
        formulas.require_rank("R", self.state_weight, 3, 3)
        return self.hidden_size or self.state_weight.shape[2]

    def run(
        self,
        cell: Callable[[_Side, Tensor, list[Tensor]], list[Tensor]],
        gates: int,
        activations: Sequence[Activation],
        initial: dict[str, Tensor | None],
    ) -> list[Tensor]:
        """Every output, and then the last states."""
        formulas.require_rank("X", self.data, 3, 3)
        data, sides, size, layout = self.data.moveaxis(self.layout, 0), self.sides, self.size, self.layout
        steps, batch, features = data.shape
        input_weight = _given_or_zeros("W", self.input_weight, (sides, gates * size, features), data)
        state_weight = _given_or_zeros("R", self.state_weight, (sides, gates * size, size), data)
        input_bias, state_bias = split_gates(_given_or_zeros("B", self.bias, (sides, 2 * gates * size), data), 2)
        state_shape = (batch, sides, size) if layout else (sides, batch, size)
        states = [_given_or_zeros(name, x, state_shape, data).moveaxis(layout, 0) for name, x in initial.items()]
        lengths = None if self.lengths is None else ir.CheckIndex(steps + 1, layout)(self.lengths.astype("int64"))
        source, running = until_lengths(widened(data), lengths)
        source = self.rounded(source)
        each, results = len(activations) // sides, []
        for at in range(sides):
            side = _Side(at, state_weight[at], state_bias[at], activations[at * each : (at + 1) * each])
            start, reverse = [state[at] for state in states], at == 1 or self.direction == "reverse"
            advance = functools.partial(cell, side)
            final, outputs = run_layer(advance, source, input_weight[at], input_bias[at], start, running, reverse)
            if lengths is not None:  # a sequence without steps has no last state
                final = [ir.where(lengths[:, None] > 0, state, 0) for state in final]
            results.append([outputs, *final])
        every, *last = zip(*results, strict=True)
        # Files go on to put the directions beside the features, which is then no copy.
        joined = ir.concat(every, 2).reshape((steps, batch, sides, size))
        joined = joined.moveaxis(1, 0) if layout else joined.moveaxis(2, 1)
        return [x.astype(data.dtype) for x in (joined, *(ir.stack(parts, layout) for parts in last))]


def _matrices(attrs: Attrs) -> list[WeightUse]:
    return [WeightUse("other", name, 1, 2) for name in ("input_weight", "state_weight")]


@onnx_operator("RNN", weight_uses=_matrices)
def rnn(
    data: Tensor,
    input_weight: Tensor,
    state_weight: Tensor,
    bias: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Names = (),
    clip: Clip = None,
    direction: Direction = "forward",
    hidden_size: Count | None = None,
    layout: Literal[0, 1] = 0,
) -> list[Tensor]:
    def cell(side: _Side, fed: Tensor, state: list[Tensor]) -> list[Tensor]:
        return [side.activations[0](_clipped(fed + (state[0] @ side.weight.mT + side.bias), clip))]

    layer = Layer(data, input_weight, state_weight, bias, sequence_lens, direction, hidden_size, layout)
    if len(activations) == 2:  # as in the schema's default, whatever the direction
        activations = activations[: layer.sides]
    functions = _activations(activations, ("Tanh",), direction, activation_alpha, activation_beta)
    return layer.run(cell, 1, functions, {"initial_h": initial_h})


@onnx_operator("GRU", weight_uses=_matrices)
def gru(
    data: Tensor,
    input_weight: Tensor,
    state_weight: Tensor,
    bias: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Names = (),
    clip: Clip = None,
    direction: Direction = "forward",
    hidden_size: Count | None = None,
    layout: Literal[0, 1] = 0,
    linear_before_reset: bool = False,
) -> list[Tensor]:
    def cell(side: _Side, fed: Tensor, state: list[Tensor]) -> list[Tensor]:
        (gate, squash), (last,), x = side.activations, state, split_gates(fed, 3)
        count = 3 if linear_before_reset else 2
        edge = count * layer.size
        h = split_gates(last @ side.weight[:edge].mT + side.bias[:edge], count)
        keep, reset = (gate(_clipped(x[at] + h[at], clip)) for at in (0, 1))
        recalled = reset * h[2] if linear_before_reset else (reset * last) @ side.weight[edge:].mT + side.bias[edge:]
        return [(1 - keep) * squash(_clipped(x[2] + recalled, clip)) + keep * last]

    layer = Layer(data, input_weight, state_weight, bias, sequence_lens, direction, hidden_size, layout)
    functions = _activations(activations, ("Sigmoid", "Tanh"), direction, activation_alpha, activation_beta)
    return layer.run(cell, 3, functions, {"initial_h": initial_h})


@onnx_operator("LSTM", weight_uses=_matrices)
def lstm(
    data: Tensor,
    input_weight: Tensor,
    state_weight: Tensor,
    bias: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Names = (),
    clip: Clip = None,
    direction: Direction = "forward",
    hidden_size: Count | None = None,
    input_forget: bool = False,
    layout: Literal[0, 1] = 0,
) -> list[Tensor]:
    layer = Layer(data, input_weight, state_weight, bias, sequence_lens, direction, hidden_size, layout)
    functions = lstm_activations(activations, direction, activation_alpha, activation_beta)
    return run_lstm(layer, functions, initial_h, initial_c, peepholes, clip, input_forget)


def lstm_activations(names: Names, direction: Direction, alphas: Floats, betas: Floats) -> list[Activation]:
    return _activations(names, ("Sigmoid", "Tanh", "Tanh"), direction, alphas, betas)


def run_lstm(
    layer: Layer,
    functions: Sequence[Activation],
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    clip: float | None,
    input_forget: bool,
) -> list[Tensor]:
    def cell(side: _Side, fed: Tensor, state: list[Tensor]) -> list[Tensor]:
        squash_gate, squash_input, squash_output = side.activations
        sums = split_gates(fed + (layer.rounded(state[0]) @ side.weight.mT + side.bias), 4)

        def gate(at: int, memory: Tensor) -> Tensor:
            total = sums[at] if peepholes is None else sums[at] + peeks[at][side.number] * memory
            return squash_gate(_clipped(total, clip))

        admit = gate(0, state[1])
        keep = 1 - admit if input_forget else gate(2, state[1])
        memory = keep * state[1] + admit * squash_input(_clipped(sums[3], clip))
        return [gate(1, memory) * squash_output(memory), memory]

    peeks = split_gates(_given_or_zeros("P", peepholes, (layer.sides, 3 * layer.size), layer.data), 3)
    return layer.run(cell, 4, functions, {"initial_h": initial_h, "initial_c": initial_c})
