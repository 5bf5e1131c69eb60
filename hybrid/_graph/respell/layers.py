"""Groups of primitives that are one of MXNet's layers, so that the graph is an ordinary one."""

import math
from typing import Any

import hybrid_ir as ir
from hybrid._graph.nodes import NodeEntry
from hybrid._graph.respell.arithmetic import number_in
from hybrid._graph.respell.layouts import padded_for
from hybrid._graph.respell.speller import LackingError, Speller, Spelling, is_empty
from hybrid._ops import any_shape
from hybrid_ir import Tensor, Window
from hybrid_ir.softmax import as_softmax

# A name stands for any tensor, the same each time. A tuple is an elementwise operation and its operands.
Pattern = str | float | tuple[Any, ...]
_MAX_SPATIAL = 3
_MULTIPLIED = ("float32", "float64")

_CENTRED = ("sub", "x", "mean")
_SPREAD = ("sqrt", ("add", "variance", "eps"))
_STANDARDIZED = [("div", _CENTRED, _SPREAD), ("mul", _CENTRED, ("div", 1, _SPREAD))]
_ACTIVATIONS: list[tuple[Pattern, str, str]] = [
    (("max", "x", 0), "Activation", "relu"),
    (("div", 1, ("add", 1, ("exp", ("neg", "x")))), "Activation", "sigmoid"),
    (("mul", ("mul", 0.5, "x"), ("add", 1, ("erf", ("mul", "x", math.sqrt(0.5))))), "LeakyReLU", "gelu"),
    (("mul", ("mul", "x", ("add", 1, ("erf", ("div", "x", math.sqrt(2))))), 0.5), "LeakyReLU", "gelu"),
]


def _match(pattern: Pattern, tensor: Tensor, found: dict[str, Tensor] | None = None) -> dict[str, Tensor] | None:
    """The tensors that the pattern's names stand for, with those already `found`."""
    found = found or {}
    if isinstance(pattern, str):
        return found | {pattern: tensor} if found.get(pattern, tensor) is tensor else None
    if not isinstance(pattern, tuple):
        return found if tensor.dtype.kind == "f" and number_in(tensor) == tensor.dtype.type(pattern).item() else None
    (op, *parts), operands = pattern, tensor.node.operands
    if tensor.node.primitive != ir.Elementwise(op):
        return None
    for order in [operands, operands[::-1]] if op in ("add", "mul") else [operands]:
        matched: dict[str, Tensor] | None = found
        for part, operand in zip(parts, order, strict=True):
            matched = None if matched is None else _match(part, operand, matched)
        if matched is not None:
            return matched
    return None


def _as_vector(tensor: Tensor, shape: ir.Shape, axis: int) -> Tensor | None:
    """`tensor` as a vector, if it has one element for each position along that axis of `shape`."""
    aligned = (1,) * (len(shape) - tensor.ndim) + tensor.shape
    if not ir.same(aligned, ir.with_extent((1,) * len(shape), axis, shape[axis])):
        return None
    return tensor.before(ir.Reshape).reshape((shape[axis],))


def activation(w: Speller, tensor: Tensor) -> Spelling | None:
    if tensor.dtype.kind != "f":
        return None
    if softmax := as_softmax(tensor):
        return w.call("softmax", softmax.logits, axis=softmax.axis)
    for pattern, kind, name in _ACTIVATIONS:
        if (found := _match(pattern, tensor)) and ir.same(found["x"].shape, tensor.shape):
            return w.call(kind, found["x"], act_type=name)
    return None


def _as_mean(tensor: Tensor) -> tuple[Tensor, tuple[int, ...]] | None:
    """What it is the mean of, and along which axes."""
    if tensor.dtype.kind != "f" or tensor.node.primitive != ir.Elementwise("div"):
        return None
    total, divisor = tensor.node.operands
    if not (isinstance(summing := total.node.primitive, ir.Reduce) and summing.op == "add" and summing.axes):
        return None
    (data,), source = total.node.operands, divisor.node
    source = source.operands[0].node if isinstance(source.primitive, ir.Cast) else source
    count = source.primitive.extent if isinstance(source.primitive, ir.ExtentValue) else number_in(divisor)
    is_count = ir.same(count, math.prod(data.shape[axis] for axis in summing.axes))
    return (data, summing.axes) if is_count and ir.same(total.shape, tensor.shape) and not is_empty(data) else None


def mean(w: Speller, tensor: Tensor) -> Spelling | None:
    if not (found := _as_mean(tensor)):
        return None
    data, axes = found
    if data.ndim == 4 and axes == (2, 3):
        return w.call("Pooling", data, kernel=(1, 1), pool_type="avg", global_pool=True)
    return w.call("mean", data, axis=axes, keepdims=True)


def layer_norm(w: Speller, tensor: Tensor) -> Spelling | None:
    for standardized in _STANDARDIZED:
        if not (found := _match(("add", ("mul", standardized, "gamma"), "beta"), tensor)):
            continue
        x, eps = found["x"], number_in(found["eps"])
        first, second = _as_mean(found["mean"]), _as_mean(found["variance"])
        if not (first and second and first[0] is x and first[1] == second[1] and len(first[1]) == 1):
            continue
        gamma, beta = (_as_vector(found[name], x.shape, first[1][0]) for name in ("gamma", "beta"))
        is_variance = _match(("mul", _CENTRED, _CENTRED), second[0], found)
        if gamma is not None and beta is not None and is_variance and eps and ir.same(x.shape, tensor.shape):
            return w.call("LayerNorm", x, gamma, beta, axis=first[1][0], eps=eps)
    return None


def _symmetric(data: Tensor, window: Window, fill: float) -> tuple[Tensor, ir.Shape]:
    """The data, and the padding that is left to do on both of its sides."""
    if ir.same(window.low, window.high):
        return data, window.low
    return padded_for(data, window.low, window.high, fill), (0,) * window.rank


def pooling(w: Speller, tensor: Tensor) -> Spelling | None:
    reduced = tensor.before(ir.Reshape)
    if isinstance(primitive := reduced.node.primitive, ir.Reduce) and primitive.op in ("max", "add"):
        windows, axes, kind = reduced.node.operands[0], primitive.axes, "max" if primitive.op == "max" else "sum"
    elif found := _as_mean(reduced):
        (windows, axes), kind = found, "avg"
    else:
        return None
    return _pooling(w, windows, axes, kind)


def _pooling(w: Speller, windows: Tensor, axes: tuple[int, ...], kind: str) -> Spelling | None:
    if not isinstance(unfold := windows.node.primitive, ir.Unfold) or windows.dtype.kind != "f":
        return None
    (data,), window = windows.node.operands, unfold.window
    is_plain = window.rank == data.ndim - 2 <= _MAX_SPATIAL and set(window.dilation) == {1}
    if not is_plain or axes != tuple(range(data.ndim, windows.ndim)):
        return None
    data, pad = _symmetric(data, window, unfold.fill)
    if unfold.fill != (-math.inf if kind == "max" else 0) or any(map(int.__ge__, pad, window.size)):
        data, pad = padded_for(data, pad, pad, unfold.fill), (0,) * window.rank

    def write(entry: NodeEntry) -> Any:
        pooled = w.make("Pooling", entry, kernel=window.size, stride=window.stride, pad=pad, pool_type=kind)
        shape = windows.shape[: data.ndim]
        return pooled if ir.same(shape, w.result.shape) else any_shape.reshaped(w, pooled, shape, w.result.shape)

    return Spelling([data], write)


def widened_product(w: Speller, tensor: Tensor) -> Tensor | None:
    """On a CPU, MXNet multiplies only matrices of float32 and float64."""
    primitive, operands = tensor.node.primitive, tensor.node.operands
    if ir.precision_of(tensor.node):
        return ir.widened_product(tensor.node)
    if tensor.dtype in _MULTIPLIED or not isinstance(primitive, ir.MatMul | ir.Conv | ir.ConvDataGrad):
        return None
    if tensor.dtype.kind == "f":
        return primitive(*(x.astype("float32") for x in operands)).astype(tensor.dtype)
    if tensor.dtype.itemsize > 4:
        raise LackingError("a product of int64 matrices")
    return primitive(*(x.astype("float64") for x in operands)).astype("int64").astype(tensor.dtype)


def with_bias(w: Speller, tensor: Tensor) -> Spelling | None:
    if tensor.node.primitive != ir.Elementwise("add") or tensor.dtype not in _MULTIPLIED:
        return None
    for product, other in tensor.node.operands, tensor.node.operands[::-1]:
        other = other.before(ir.Broadcast)
        if not tensor.shape or not ir.same(product.shape, tensor.shape):
            continue
        if isinstance(product.node.primitive, ir.Conv) and not ir.precision_of(product.node):
            if (bias := _as_vector(other, tensor.shape, 1)) is not None:
                return _convolution(w, product, bias)
        elif (bias := _as_vector(other, tensor.shape, tensor.ndim - 1)) is not None and (
            dense := _dense(w, product, bias)
        ):
            return dense
    return None


def product(w: Speller, tensor: Tensor) -> Spelling | Tensor | None:
    if dense := _dense(w, tensor):
        return dense
    operands = tensor.node.operands
    match tensor.node.primitive:
        case ir.Conv():
            return _convolution(w, tensor)
        case ir.ConvDataGrad(window, groups, extents):
            return _deconvolution(w, tensor, window, groups, extents)
        case ir.MatMul():
            a, b = (x.broadcast_to(tensor.shape[:-2] + x.shape[-2:]) for x in operands)
            return w.call("batch_dot" if tensor.ndim > 2 else "dot", a, b)
    return None


def _dense(w: Speller, tensor: Tensor, *bias: Tensor) -> Spelling | None:
    """A product of rows and a matrix, with the reshapes that made rows of the leading axes."""
    rows = tensor.before(ir.Reshape)
    if rows.node.primitive != ir.MatMul() or rows.ndim != 2 or tensor.dtype not in _MULTIPLIED:
        return None
    data, matrix = rows.node.operands
    if is_empty(matrix):
        return None
    data = data if tensor is rows else data.before(ir.Reshape)
    units, depth = matrix.shape[::-1]
    if (
        ir.varies(units)
        or tensor.ndim < 2
        or not ir.same((data.shape, tensor.shape[-1]), ((*tensor.shape[:-1], depth), units))
    ):
        return None
    weight = matrix.node.operands[0] if matrix.node.primitive == ir.Transpose((1, 0)) else matrix.mT
    return w.call("FullyConnected", data, weight, *bias, num_hidden=units, no_bias=not bias, flatten=False)


def _geometry(window: Window, groups: int, filters: int) -> dict[str, Any]:
    if window.rank > _MAX_SPATIAL:
        raise LackingError(f"a convolution along {window.rank} axes")
    sliding = {"kernel": window.size, "stride": window.stride, "dilate": window.dilation}
    return {**sliding, "num_filter": int(filters), "num_group": groups}


def _convolution(w: Speller, tensor: Tensor, *bias: Tensor) -> Spelling:
    (data, weight), conv = tensor.node.operands, tensor.node.primitive
    assert isinstance(conv, ir.Conv)
    data, pad = _symmetric(data, conv.window, 0)
    geometry = _geometry(conv.window, conv.groups, tensor.shape[1])
    return w.call("Convolution", data, weight, *bias, **geometry, pad=pad, no_bias=not bias)


def _deconvolution(w: Speller, tensor: Tensor, window: Window, groups: int, extents: ir.Shape) -> Spelling | Tensor:
    data, weight = tensor.node.operands
    axes = zip(data.shape[2:], window.stride, window.span, strict=True)
    whole = tuple((extent - 1) * stride + span for extent, stride, span in axes)
    zeros = (0,) * window.rank
    if ir.same((window.low, window.high, extents), (zeros, zeros, whole)):
        return w.call("Deconvolution", data, weight, **_geometry(window, groups, tensor.shape[1]), no_bias=True)
    # All that the windows reach, and then the part of it that is wanted.
    full = ir.ConvDataGrad(Window(window.size, window.stride, window.dilation, zeros, zeros), groups, whole)
    beyond = tuple(ir.larger(low + new - old, 0) for low, new, old in zip(window.low, extents, whole, strict=True))
    return ir.Slice(tuple(map(ir.Stretch, (0, 0, *window.low), tensor.shape)))(
        padded_for(full(data, weight), zeros, beyond, 0)
    )
