"""Runs a small graph in one native call, without compiling it.

The graph is walked once on stand-in arrays, whose content is never touched. Views are made as the interpreter makes
them, and each other primitive is written down as loops over such views, mostly the inner loops of NumPy's ufuncs, or
else as a call of its `evaluate`. The runtime replays that list on real arrays. It serves from the first call on, so no
result depends on how many calls came before.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import hybrid_runtime
import numpy as np
from hybrid_runtime import InnerLoop

import hybrid_ir as ir
from hybrid_ir import Array, DType, Shape

# Elements of a result, beyond which the interpreter's overhead no longer shows, and it frees memory sooner.
_MAX_RESULT = 1 << 16
# Elements of an input, whose stand-in takes address space.
_MAX_INPUT = 1 << 22
_BOOL, _INT64, _FLOAT32, _FLOAT64 = map(np.dtype, ("bool", "int64", "float32", "float64"))

_ufunc_loop = functools.cache(hybrid_runtime.ufunc_loop)
_cast_loop = functools.cache(hybrid_runtime.cast_loop)
_named_loop = functools.cache(hybrid_runtime.named_loop)


class _NoLoopError(Exception):
    """The runtime has none for a primitive, or for its dtypes."""


def light_executor(graph: ir.Graph) -> Callable[..., list[Array]]:
    """A function like `ir.Interpreted(graph)`, for fixed shapes. It is that one if the graph cannot be replayed."""
    if not all(0 < tensor.size <= _MAX_INPUT for tensor in graph.inputs) or not all(map(_can_replay, graph.nodes)):
        return ir.Interpreted(graph)
    replay = _replay_of(ir.simplify(graph))
    return functools.partial(_run_and_update, replay, list(graph.updates)) if graph.updates else replay


def _can_replay(node: ir.Node) -> bool:
    is_small = len(node.results) == 1 and 0 < node.results[0].size <= _MAX_RESULT
    is_narrow = is_small and (ir.is_bfloat16(node.results[0].dtype) or ir.precision_of(node))
    return is_small and node.primitive.repeatable and not is_narrow


def _run_and_update(replay: hybrid_runtime.Replay, updated: list[int], inputs: Sequence[Array]) -> list[Array]:
    results = replay(inputs)
    for position in reversed(updated):
        inputs[position][...] = results.pop()
    return results


def _replay_of(graph: ir.Graph) -> hybrid_runtime.Replay:
    """It returns the outputs and then the updates, each as a new array."""
    script = _Script()
    inputs = [np.empty(*tensor.type) for tensor in graph.inputs]
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        (result,) = node.results
        values[result] = _write(script, node.primitive, result.type, *[values[operand] for operand in node.operands])
    outputs = [script.hand_out(values[result]) for result in graph.results]
    return hybrid_runtime.Replay(inputs, outputs, list(script.temporaries.values()), script.steps)


class _Script:
    """The steps so far, and the arrays that they fill."""

    def __init__(self) -> None:
        self.steps: list[Any] = []
        self.temporaries: dict[int, Array] = {}  # by id

    def new(self, shape: Shape, dtype: DType) -> Array:
        array = np.empty(shape, dtype)
        self.temporaries[id(array)] = array
        return array

    def run(self, loop: InnerLoop | None, *operands: Array, core_ranks: Sequence[int] = (), core: Shape = ()) -> None:
        if loop is None:
            raise _NoLoopError
        self.steps.append((loop, operands, core_ranks or (0,) * len(operands), core))

    def ufunc(self, ufunc: np.ufunc, *operands: Array, out: Array) -> Array:
        self.run(_ufunc_loop(ufunc, (*[operand.dtype for operand in operands], out.dtype)), *operands, out)
        return out

    def assign(self, target: Array, source: Array) -> Array:
        """As `target[...] = source`, where every value fits the target's dtype."""
        is_copy = source.dtype == target.dtype
        self.run(
            _named_loop("copy", source.dtype) if is_copy else _cast_loop(source.dtype, target.dtype), source, target
        )
        return target

    def copy(self, source: Array, dtype: DType | None = None) -> Array:
        return self.assign(self.new(source.shape, source.dtype if dtype is None else dtype), source)

    def cast(self, source: Array, dtype: DType) -> Array:
        return source if source.dtype == dtype else self.copy(source, dtype)

    def full(self, shape: Shape, value: float, dtype: DType) -> Array:
        with np.errstate(all="ignore"):
            return self.assign(self.new(shape, dtype), np.asarray(value).astype(dtype))

    def hand_out(self, value: Array) -> Array:
        """The stand-in for an output: the temporary itself if `value` is all of one, or else a copy."""
        owner = self.temporaries.get(id(value if value.base is None else value.base))
        if owner is None or owner.size != value.size or not value.flags.c_contiguous:
            value = owner = self.copy(value)
        del self.temporaries[id(owner)]
        return value


def _write(script: _Script, primitive: ir.Primitive, result: ir.TensorType, *operands: Array) -> Array:
    """Add the steps of one node, and return the stand-in for its result."""
    written = len(script.steps)
    try:
        return _RULES.get(type(primitive), _call_back)(script, primitive, result, *operands)
    except _NoLoopError:
        del script.steps[written:]
        return _call_back(script, primitive, result, *operands)


def _as_interpreted(script: _Script, primitive: ir.Primitive, result: ir.TensorType, *operands: Array) -> Array:
    """A view, or a constant."""
    return np.asarray(primitive.evaluate(*operands))


def _call_back(script: _Script, primitive: ir.Primitive, result: ir.TensorType, *operands: Array) -> Array:
    dense = [operand if operand.flags.c_contiguous else script.copy(operand) for operand in operands]
    script.steps.append((functools.partial(_evaluate, primitive), [*dense, out := script.new(*result)]))
    return out


@np.errstate(all="ignore")
def _evaluate(primitive: ir.Primitive, *operands: Array) -> Array:
    return np.asarray(primitive.evaluate_all(operands)[0])


def _iota(script: _Script, primitive: ir.Iota, result: ir.TensorType) -> Array:
    """A view of one table, so that the many replays that are kept hold none of their own."""
    return script.cast(_positions()[: result.size].reshape(result.shape), result.dtype)


@functools.cache
def _positions() -> Array:
    return np.arange(_MAX_RESULT, dtype=_INT64)


def _reshape(script: _Script, primitive: ir.Reshape, result: ir.TensorType, data: Array) -> Array:
    try:
        return data.reshape(result.shape, copy=False)
    except ValueError:
        return script.copy(data).reshape(result.shape)


def _elementwise(script: _Script, primitive: ir.Elementwise, result: ir.TensorType, *operands: Array) -> Array:
    out = script.new(*result)
    if len(operands) == 1 and not operands[0].flags.c_contiguous:
        # Or the loop might stride through `out`, which NumPy's `negative` and other unary loops get wrong.
        operands = (script.copy(operands[0]),)
    if isinstance(primitive.function, np.ufunc):
        script.ufunc(primitive.function, *operands, out=out)
    elif primitive.op == "div" and out.dtype.kind == "f":
        script.ufunc(np.divide, *operands, out=out)
    elif primitive.op == "div":
        remainder = script.ufunc(np.fmod, *operands, out=script.new(*result))
        multiple = script.ufunc(np.subtract, operands[0], remainder, out=script.new(*result))
        script.ufunc(np.floor_divide, multiple, operands[1], out=out)
    elif primitive.op == "shr":
        unsigned = np.dtype(f"u{out.itemsize}")
        script.run(_ufunc_loop(np.right_shift, (unsigned,) * 3), *operands, out)
    else:
        script.run(_named_loop("erf", out.dtype) if primitive.op == "erf" else None, *operands, out)
    return out


def _select(script: _Script, primitive: ir.Primitive, result: ir.TensorType, *operands: Array) -> Array:
    script.run(_named_loop("select", result.dtype), *operands, out := script.new(*result))
    return out


def _cast(script: _Script, primitive: ir.Cast, result: ir.TensorType, data: Array) -> Array:
    if data.dtype.kind == "f" and result.dtype.kind in "iu":
        data = script.cast(data, ir.sum_dtype(data.dtype))
        wide, real = ir.saturating_dtype(result.dtype), ir.TensorType(data.shape, data.dtype)
        low, high = (np.array(limit, data.dtype) for limit in ir.integer_limits(data.dtype, wide))
        is_number = script.ufunc(np.equal, data, data, out=script.new(data.shape, _BOOL))
        data = _select(script, primitive, real, is_number, data, np.zeros((), data.dtype))
        data = script.ufunc(np.maximum, data, low, out=script.new(*real))
        data = script.cast(script.ufunc(np.minimum, data, high, out=script.new(*real)), wide)
    return script.cast(data, result.dtype)


def _bitcast(script: _Script, primitive: ir.Bitcast, result: ir.TensorType, data: Array) -> Array:
    script.run(_named_loop("copy", data.dtype), data, out := script.new(*result))
    return out


def _reduce(script: _Script, primitive: ir.Reduce, result: ir.TensorType, data: Array) -> Array:
    wide = primitive.total_dtype(data.dtype)
    total = script.full(result.shape, ir.reduction_identity(primitive.op, data.dtype), wide)
    if (data.dtype, wide) == (_FLOAT32, _FLOAT64):
        script.run(_named_loop("add_widened", _FLOAT32), data, total)
    else:
        script.ufunc(primitive.ufunc, total, script.cast(data, wide), out=total)
    return script.cast(total, result.dtype)


def _matmul(script: _Script, primitive: ir.MatMul, result: ir.TensorType, a: Array, b: Array) -> Array:
    loop, out = _ufunc_loop(np.matmul, (result.dtype,) * 3), script.new(*result)
    script.run(loop, a, b, out, core_ranks=(2, 2, 2), core=(*a.shape[-2:], b.shape[-1]))
    return out


def _concat(script: _Script, primitive: ir.Concat, result: ir.TensorType, *parts: Array) -> Array:
    out, start = script.new(*result), 0
    for part in parts:
        end = start + part.shape[primitive.axis]
        script.assign(out[(*[slice(None)] * primitive.axis, slice(start, end))], part)
        start = end
    return out


def _inside(padded: Any, lows: Sequence[int], extents: Shape) -> Any:
    """What is not padding, along the last axes."""
    return padded[(..., *(slice(low, low + extent) for low, extent in zip(lows, extents, strict=True)))]


def _pad(script: _Script, primitive: ir.Pad, result: ir.TensorType, data: Array) -> Array:
    out = script.full(result.shape, primitive.fill, result.dtype)
    script.assign(_inside(out, [low for low, _ in primitive.widths], data.shape), data)
    return out


def _unfold(script: _Script, primitive: ir.Unfold, result: ir.TensorType, data: Array) -> Any:
    window = primitive.window
    lead, extents = data.shape[: -window.rank], data.shape[-window.rank :]
    if window.padded(extents) != extents:
        padded = script.full(lead + window.padded(extents), primitive.fill, result.dtype)
        script.assign(_inside(padded, window.low, extents), data)
        data = padded
    return primitive.windows_of(data)


def _fold(script: _Script, primitive: ir.Fold, result: ir.TensorType, windows: Array) -> Array:
    window, wide = primitive.window, ir.sum_dtype(result.dtype)
    total = script.full(result.shape[: -window.rank] + window.padded(primitive.extents), 0, wide)
    targets = ir.Unfold(window).windows_of(total)
    script.ufunc(np.add, targets, script.cast(windows, wide), out=targets)
    return script.cast(_inside(total, window.low, primitive.extents), result.dtype)


def _run_indexed(script: _Script, name: str, axis: int, data: Array, index: Array, other: Array) -> None:
    operands = data[..., None].swapaxes(axis, -1), script.cast(index, _INT64), other
    script.run(_named_loop(name, data.dtype), *operands, core_ranks=(1, 0, 0), core=(data.shape[axis],))


def _gather(script: _Script, primitive: ir.Gather, result: ir.TensorType, data: Array, index: Array) -> Array:
    _run_indexed(script, "gather", primitive.axis, data, index, out := script.new(*result))
    return out


def _scatter_add(
    script: _Script, primitive: ir.ScatterAdd, result: ir.TensorType, data: Array, index: Array, updates: Array
) -> Array:
    _run_indexed(script, "scatter_add", primitive.axis, out := script.copy(data), index, updates)
    return out


_RULES: dict[type[Any], Callable[..., Array]] = {
    **dict.fromkeys([ir.Constant, ir.Transpose, ir.Broadcast, ir.Slice], _as_interpreted),
    ir.Iota: _iota,
    ir.Reshape: _reshape,
    ir.Elementwise: _elementwise,
    ir.Select: _select,
    ir.Cast: _cast,
    ir.Bitcast: _bitcast,
    ir.Reduce: _reduce,
    ir.MatMul: _matmul,
    ir.Concat: _concat,
    ir.Pad: _pad,
    ir.Unfold: _unfold,
    ir.Fold: _fold,
    ir.Gather: _gather,
    ir.ScatterAdd: _scatter_add,
}
