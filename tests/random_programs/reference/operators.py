"""MXNet's operators on bounded arrays, with the arguments that programs use. This module is a program's `F`."""

import functools
import math
import types

import numpy as np

from random_programs.reference import bounded, narrow, windows
from random_programs.reference import contrib as contrib
from random_programs.reference.attention import softmax_where
from random_programs.reference.bounded import Bounded, Undecided, rearranged, smooth, stepped, whole_numbers

Convolution, Deconvolution, Pooling = windows.convolution, windows.deconvolution, windows.pooling
to_codes, grouped_dot = narrow.to_codes, narrow.grouped_dot
integer_dot, integer_convolution = narrow.integer_dot, narrow.integer_convolution


def _widened(function):
    """An operator of several operations, which rounds to float16 only at its end."""

    @functools.wraps(function)
    def operator(*arrays, **options):
        return function(*(x.astype(bounded.wide(x.dtype)) for x in arrays), **options).astype(arrays[0].dtype)

    return operator


# Constants


def full(shape, value, dtype):
    return Bounded(np.full(shape, value), dtype)


def zeros(shape, dtype):
    return full(shape, 0, dtype)


def zeros_like(x):
    return full(x.shape, 0, x.dtype)


def ones_like(x):
    return full(x.shape, 1, x.dtype)


def arange(stop, dtype):
    return Bounded(np.arange(stop), dtype)


def BlockGrad(x):
    return Bounded(x.value, x.dtype, x.error)


# Functions of elements


def _nearest_zero(low, high):
    return np.clip(0, low, high)


@_widened
def exp(x):
    return smooth(x, np.exp, lambda low, high: np.exp(high), lambda x, y: y)


@_widened
def log(x):
    return smooth(x, np.log, lambda low, high: 1 / np.maximum(low, 0), lambda x, y: x.like(1) / x)


@_widened
def sqrt(x):
    return smooth(x, np.sqrt, lambda low, high: 0.5 / np.sqrt(low), lambda x, y: x.like(0.5) / y)


@_widened
def tanh(x):
    return smooth(x, np.tanh, lambda *ends: np.cosh(_nearest_zero(*ends)) ** -2, lambda x, y: 1 - y * y)


@_widened
def sigmoid(x):
    def steepest(*ends):
        return np.cosh(_nearest_zero(*ends) / 2) ** -2 / 4

    return smooth(x, lambda x: 1 / (1 + np.exp(-x)), steepest, lambda x, y: y * (1 - y))


@_widened
def erf(x):
    peak = 2 / math.sqrt(math.pi)
    return smooth(x, np.vectorize(math.erf), lambda *ends: peak, lambda x, y: exp(-x * x) * peak)


@_widened
def arctan(x):
    return smooth(x, np.arctan, lambda *ends: 1, lambda x, y: x.like(1) / (1 + x * x))


@_widened
def sinh(x):
    return smooth(x, np.sinh, lambda low, high: np.cosh(np.maximum(-low, high)), lambda x, y: (exp(x) + exp(-x)) / 2)


@_widened
def sin(x):
    return smooth(x, np.sin, lambda *ends: 1, lambda x, y: cos(x))


@_widened
def cos(x):
    return smooth(x, np.cos, lambda *ends: 1, lambda x, y: -sin(x))


@_widened
def softsign(x):
    return x / (1 + abs(x))


def square(x):
    return x * x


def negative(x):
    return -x


def abs(x):
    def gradient(g):
        certain = bounded.is_ordered(x, x.like(0))
        return g * Bounded(np.where(certain, np.sign(x.value), 0), x.dtype, np.where(certain, 0.0, 1.0))

    return Bounded(np.abs(x.value), x.dtype, x.error, [(x, gradient)])


def bitcast(x, dtype):
    return Bounded(x.value.astype(x.dtype).view(dtype), dtype)


def broadcast_maximum(a, b):
    return bounded.choose(~(a.value < b.value), a, b, bounded.is_ordered(a, b))


def broadcast_minimum(a, b):
    return bounded.choose(~(a.value > b.value), a, b, bounded.is_ordered(a, b))


def relu(x):
    return broadcast_maximum(x.like(0), x)


def clip(x, low, high):
    return broadcast_minimum(broadcast_maximum(x, x.like(low)), x.like(high))


def floor(x):
    return Bounded(stepped(x, np.floor), x.dtype)


def ceil(x):
    return Bounded(stepped(x, np.ceil), x.dtype)


def _comparison(function):
    def operator(a, b):
        if not np.all(bounded.is_ordered(a, b)):
            raise Undecided
        return Bounded(function(a.value, b.value), a.dtype)

    return operator


broadcast_greater, broadcast_lesser_equal = _comparison(np.greater), _comparison(np.less_equal)
broadcast_equal, broadcast_not_equal = _comparison(np.equal), _comparison(np.not_equal)


def logical_not(x):
    return Bounded(~x.astype("bool").value, x.dtype)


def broadcast_logical_xor(a, b):
    return Bounded(a.astype("bool").value ^ b.astype("bool").value, a.dtype)


def where(condition, a, b):
    return bounded.choose(condition.astype("bool").value, a, b)


# Views, pads and joins

transpose = Bounded.transpose


def reshape(x, shape):
    """The codes are 0 to keep an axis, -2 to keep the rest, -3 to merge two, and -4 to split one."""
    codes, left, extents = list(shape), list(x.shape), []
    while codes:
        code = codes.pop(0)
        if code == -2:
            extents, left = extents + left, []
        elif code == -3:
            extents.append(left.pop(0) * left.pop(0))
        elif code == -4:
            extents += np.empty(left.pop(0)).reshape(codes.pop(0), codes.pop(0)).shape
        else:
            extents.append(code or left[0])
            left = left[1:]
    return x.reshape(tuple(extents))


def flip(x, axis):
    return rearranged(x, lambda at: np.flip(at, axis))


def broadcast_to(x, shape):
    return rearranged(x, lambda at: np.broadcast_to(at, shape))


def tile(x, reps):
    return rearranged(x, lambda at: np.tile(at, reps))


def repeat(x, repeats, axis):
    return rearranged(x, lambda at: np.repeat(at, repeats, axis))


def pad(x, mode, widths, value=0):
    return rearranged(x, lambda at: np.pad(at, np.reshape(widths, (-1, 2)), mode), value)


def concat(*parts, dim):
    return bounded.joined(parts, dim)


def stack(*parts, axis):
    return bounded.joined([x.reshape((*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def split(x, num_outputs, axis):
    return [rearranged(x, lambda at, part=part: np.split(at, num_outputs, axis)[part]) for part in range(num_outputs)]


# Lookups


def take(x, index, axis, mode):
    return rearranged(x, lambda at: np.take(at, whole_numbers(index), axis, mode=mode))


def pick(x, index, axis, mode):
    index, extent = whole_numbers(index).reshape((*x.shape[:axis], 1, *x.shape[axis + 1 :])), x.shape[axis]
    index = index % extent if mode == "wrap" else index.clip(0, extent - 1)
    return rearranged(x, lambda at: np.take_along_axis(at, index, axis).squeeze(axis))


def Embedding(index, table, input_dim, output_dim, sparse_grad=False):
    return take(table.reshape((input_dim, output_dim)), index, 0, "clip")


def gather_nd(x, index):
    return rearranged(x, lambda at: at[tuple(whole_numbers(index))])


def _scatter_set_nd(x, values, index, shape):
    return bounded.assigned(x, tuple(whole_numbers(index)), values)


def _slice_assign(x, values, begin, end, step):
    return bounded.assigned(x, tuple(map(slice, begin, end, step)), values)


_internal = types.SimpleNamespace(_scatter_set_nd=_scatter_set_nd, _slice_assign=_slice_assign)


def one_hot(index, depth, dtype):
    return Bounded(whole_numbers(index)[..., None] == np.arange(depth), dtype)


def topk(x, axis, k, ret_typ, is_ascend):
    """Equal elements keep their order."""
    ranks = np.unique(x.value, return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(ranks if is_ascend else -ranks, axis, kind="stable")
    ranked, before = rearranged(x, lambda at: np.take_along_axis(at, order, axis)), (slice(None),) * axis
    if not np.all(bounded.is_ordered(ranked[(*before, slice(1, None))], ranked[(*before, slice(-1))])):
        raise Undecided
    return {"value": ranked, "indices": Bounded(order, "float32")}[ret_typ][(*before, slice(k))]


# Reductions


def _reduction(function):
    def operator(x, axis, keepdims):
        result = function(x, axes=axis)
        return result if keepdims else result.reshape(result.value.squeeze(axis).shape or (1,))

    return operator


@_widened
def _mean(x, axes):
    return bounded.total(x, axes) / math.prod(x.shape[axis] for axis in axes)


sum, mean, prod = _reduction(bounded.total), _reduction(_mean), _reduction(bounded.product)
max, min = _reduction(bounded.extreme), _reduction(functools.partial(bounded.extreme, largest=False))
cumsum = bounded.running_total


def _shifted(x, axis):
    """Any shift gives the same softmax, so this one has neither an error nor a gradient."""
    return x - Bounded(x.value.max(axis, keepdims=True), x.dtype)


@_widened
def softmax(x, axis):
    scores = exp(_shifted(x, axis))
    return scores / bounded.total(scores, (axis,))


@_widened
def softmax_or_zeros(x, allowed, axis):
    return softmax_where(allowed.value != 0, x, axis)


@_widened
def log_softmax(x, axis):
    x = _shifted(x, axis)
    return x - log(bounded.total(exp(x), (axis,)))


# Layers


def batch_dot(a, b, transpose_a, transpose_b):
    return bounded.matmul(a.mT if transpose_a else a, b.mT if transpose_b else b)


dot = batch_dot


def FullyConnected(x, weight, bias, num_hidden, flatten):
    lead = x.shape[:1] if flatten else x.shape[:-1]
    rows = bounded.matmul(x.reshape((math.prod(lead), -1)), weight.mT, random_signs=True)
    return (rows + bias).reshape((*lead, num_hidden))


bfloat16_dot = bfloat16_batch_dot = narrow.in_bfloat16(batch_dot)
bfloat16_FullyConnected = narrow.in_bfloat16(FullyConnected)
bfloat16_Convolution, bfloat16_Deconvolution = (narrow.in_bfloat16(x, 1) for x in (Convolution, Deconvolution))


def _along(vector, axis, x):
    return vector.reshape((-1, *[1] * (x.ndim - axis - 1)))


def _normalized(x, axes, gamma, beta, axis, eps):
    centred = x - _mean(x, axes=axes)
    scale = x.like(1) / sqrt(_mean(centred * centred, axes=axes) + eps)
    return centred * scale * _along(gamma, axis, x) + _along(beta, axis, x)


@_widened
def LayerNorm(x, gamma, beta, axis, eps):
    return _normalized(x, (axis,), gamma, beta, axis, eps)


@_widened
def InstanceNorm(x, gamma, beta, eps):
    return _normalized(x, tuple(range(2, x.ndim)), gamma, beta, 1, eps)


@_widened
def BatchNorm(x, gamma, beta, moving_mean, moving_var, axis, eps, fix_gamma, use_global_stats):
    """A program that does not run in training mode always sets `use_global_stats`."""
    gamma = ones_like(gamma) if fix_gamma else gamma
    if not use_global_stats:
        return _normalized(x, tuple(at for at in range(x.ndim) if at != axis), gamma, beta, axis, eps)
    scale = gamma / sqrt(moving_var + eps)
    return x * _along(scale, axis, x) + _along(beta - moving_mean * scale, axis, x)


def _cell(mode, fed, recurrent, states):
    if mode == "lstm":
        admit, keep, candidate, emit = split(fed + recurrent, 4, axis=1)
        memory = sigmoid(keep) * states[1] + sigmoid(admit) * tanh(candidate)
        return [sigmoid(emit) * tanh(memory), memory]
    if mode == "gru":
        fed, recurrent = split(fed, 3, axis=1), split(recurrent, 3, axis=1)
        reset, keep = sigmoid(fed[0] + recurrent[0]), sigmoid(fed[1] + recurrent[1])
        return [(1 - keep) * tanh(fed[2] + reset * recurrent[2]) + keep * states[0]]
    return [tanh(fed + recurrent)]


def RNN(x, parameters, *initial, state_size, num_layers, bidirectional, mode, state_outputs):
    """One layer. `parameters` holds each direction's two weights, and then each direction's two biases."""
    assert num_layers == 1 and state_outputs
    directions, width = 1 + bidirectional, state_size * {"rnn_tanh": 1, "gru": 3, "lstm": 4}[mode]
    weights = parameters[: -2 * directions * width].reshape((directions, -1))
    biases = parameters[-2 * directions * width :].reshape((directions, 2, width))
    sequences, finals = [], []
    for side, order in enumerate((1, -1)[:directions]):
        from_input = weights[side, : width * x.shape[2]].reshape((width, -1))
        from_state = weights[side, width * x.shape[2] :].reshape((width, -1))
        fed = FullyConnected(x, from_input, biases[side, 0], width, flatten=False)
        states, outputs = [state[side] for state in initial], []
        for step in range(x.shape[0])[::order]:
            recurrent = FullyConnected(states[0], from_state, biases[side, 1], width, flatten=False)
            states = _cell(mode, fed[step], recurrent, states)
            outputs.append(states[0])
        sequences.append(stack(*outputs[::order], axis=0))
        finals.append(states)
    return [concat(*sequences, dim=2), *(stack(*states, axis=0) for states in zip(*finals, strict=True))]
