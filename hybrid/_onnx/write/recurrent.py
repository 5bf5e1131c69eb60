"""The idiom of a recurrent layer: one direction of one layer of the operator `RNN`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import hybrid_ir as ir
from hybrid._onnx.write.calls import INT64, Omitted, call, call_all
from hybrid._onnx.write.matching import Surroundings, idiom, operands_of
from hybrid._onnx.write.windows import LAYER_DTYPES
from hybrid._ops import OPERATORS, OpContext
from hybrid_ir import Tensor, TensorType


class _Mode(NamedTuple):
    op: str
    gates: tuple[int, ...]  # which of ours each of ONNX's is
    attributes: Mapping[str, Any]


_MODES = {
    "lstm": _Mode("LSTM", (0, 3, 1, 2), {}),
    "gru": _Mode("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    "rnn_tanh": _Mode("RNN", (0,), {"activations": ("Tanh",)}),
    "rnn_relu": _Mode("RNN", (0,), {"activations": ("Relu",)}),
}


def _outline(loop: ir.Scan) -> list[object]:
    """What is equal for loops that take the same step."""
    body = ir.simplify(ir.Graph(loop.body.inputs, loop.body.outputs[: loop.carries + loop.outputs]))
    tensors = [*body.inputs, *(result for node in body.nodes for result in node.results)]
    numbers = {tensor: at for at, tensor in enumerate(tensors)}
    steps = [(node.primitive, [numbers[x] for x in node.operands]) for node in body.nodes]
    return [loop.carries, loop.sequences, [x.type for x in body.inputs], steps, [numbers[x] for x in body.outputs]]


def _loop_of(mode: str, state: Tensor, steps: int, has_lengths: bool) -> ir.Scan:
    """The one that the operator makes."""
    (batch, size), dtype = state.type
    width = len(_MODES[mode].gates) * size
    shapes = [(steps, batch, 1), (width * (size + 3),), *[(1, batch, size)] * (1 + (mode == "lstm"))]
    inputs = [ir.placeholder(shape, dtype) for shape in shapes + [(batch,)] * has_lengths]
    attrs = {"state_size": size, "num_layers": 1, "mode": mode, "use_sequence_length": has_lengths}
    loop = OPERATORS["RNN"].apply(inputs, attrs, OpContext(False))[0].node.primitive
    assert isinstance(loop, ir.Scan)
    return loop


def _is_prefix(running: Tensor) -> bool:
    """Whether it holds for the first so many steps of each sequence."""
    if not (sides := operands_of("lt", running)) or sides[1].ndim != 3 or not ir.same(sides[1].shape[0], 1):
        return False
    steps = sides[0].under(ir.Reshape).node.primitive
    if isinstance(steps, ir.Constant):
        return steps.evaluate().ravel().tolist() == list(range(steps.type.size)) and ir.same(sides[0].shape[1], 1)
    return isinstance(steps, ir.Iota) and ir.same(sides[0].shape[1], 1)


def _reordered(parameter: Tensor, gates: Sequence[int], size: int) -> Tensor:
    """With an axis for the direction. Runtimes do this once, when they load the file."""
    if len(gates) == 1:
        return parameter.expand_dims(0)
    rows = ir.constant([[gate * size + row for gate in gates for row in range(size)]], INT64)
    return call("Gather", parameter, rows, shape=(1, *parameter.shape))


@idiom
def _recurrent_layer(result: Tensor, surroundings: Surroundings) -> Sequence[Tensor] | None:
    node, loop = result.node, result.node.primitive
    if not isinstance(loop, ir.Scan) or loop.bounded or result.ndim != 2 or result.dtype not in LAYER_DTYPES:
        return None
    initial, sequences, shared = loop.split(node.operands)
    (batch, size), steps = result.shape, loop.length
    if len(shared) != 2 or not sequences or ir.varies(size) or ir.same(steps * batch * size, 0):
        return None
    fed, *running = sequences
    terms = operands_of("add", fed.under(ir.Reshape))
    if not terms or not isinstance(terms[0].node.primitive, ir.MatMul) or not all(map(_is_prefix, running)):
        return None
    rows, i2h = terms[0].node.operands
    if not ir.same((rows.shape[:-1], terms[1].shape), ((steps * batch,), fed.shape[2:])) or ir.same(rows.size, 0):
        return None
    if any(surroundings.uses[stack] for stack in node.results[loop.carries + 1 :]):
        return None
    outline = _outline(loop)
    mode = next((mode for mode in _MODES if _outline(_loop_of(mode, result, steps, bool(running))) == outline), None)
    if mode is None:
        return None
    gates = _MODES[mode].gates
    weights = [_reordered(matrix.mT, gates, size) for matrix in (i2h, shared[0])]
    weights.append(ir.concat([_reordered(bias, gates, size) for bias in (terms[1], shared[1])], 1))
    data = rows.reshape((steps, batch, rows.shape[1]))
    lengths = running[0].astype("int32").sum(0).reshape((batch,)) if running else None
    return [*_layer(_MODES[mode], data, weights, initial, lengths, loop.reverse), *node.results[loop.carries + 1 :]]


def _not_empty(x: Tensor) -> Tensor:
    """ONNX Runtime ends its whole process on a recurrent layer with no steps or no samples."""
    return ir.pad(x, [(0, ir.larger(1 - extent, 0)) for extent in x.shape])


def _layer(
    mode: _Mode, data: Tensor, weights: list[Tensor], initial: list[Tensor], lengths: Tensor | None, reverse: bool
) -> list[Tensor]:
    """The last states, and then every output."""
    (steps, batch, _), size = data.shape, initial[0].shape[1]
    data, states = _not_empty(data), [_not_empty(state.expand_dims(0)) for state in initial]
    outputs, *finals = call_all(
        mode.op,
        [data, *weights, Omitted()() if lengths is None else _not_empty(lengths), *states],
        [TensorType((data.shape[0], 1, data.shape[1], size), data.dtype), *(state.type for state in states)],
        hidden_size=size,
        direction="reverse" if reverse else "forward",
        **mode.attributes,
    )
    finals = [_first(final.squeeze(0), (batch, size)) for final in finals]
    if lengths is not None or not ir.at_least(steps, 1):
        # A sequence of no steps keeps its first state, where runtimes give zeros.
        has_run = (ir.constant(steps) if lengths is None else lengths.expand_dims(1)) > 0
        finals = [ir.where(has_run, *pair) for pair in zip(finals, initial, strict=True)]
    return [*finals, _first(outputs.squeeze(1), (steps, batch, size))]


def _first(x: Tensor, shape: ir.Shape) -> Tensor:
    return ir.Slice(tuple(ir.Stretch(0, extent) for extent in shape))(x)
