"""Constants, and the primitives that work element by element."""

import itertools
import math
from typing import Any

import numpy as np

import hybrid_ir as ir
from hybrid._graph.nodes import NodeEntry
from hybrid._graph.respell.gradients import Blocked
from hybrid._graph.respell.speller import LackingError, Speller, Spelling, held_dtype, held_shape
from hybrid._ops import any_shape
from hybrid_ir import Array, Tensor

# A number in an attribute is a float64.
_MAX_EXACT = 2**53
# Of a constant in code, each run of equal numbers takes a node.
MAX_RUNS = 1024
_RENAMED = {
    "neg": "negative", "lgamma": "gammaln", "asin": "arcsin", "acos": "arccos", "atan": "arctan", "asinh": "arcsinh",
    "acosh": "arccosh", "atanh": "arctanh",
}  # fmt: skip
_ALIKE = (
    "abs", "floor", "ceil", "trunc", "sqrt", "cbrt", "exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "tan",
    "sinh", "cosh",
)  # fmt: skip
_UNARY = _RENAMED | {name: name for name in _ALIKE}
# On arrays that broadcast, on those of one shape, with a number second, and with a number first.
_BINARY = {
    "add": ("broadcast_add", "elemwise_add", "_plus_scalar", "_plus_scalar"),
    "sub": ("broadcast_sub", "elemwise_sub", "_minus_scalar", "_rminus_scalar"),
    "mul": ("broadcast_mul", "elemwise_mul", "_mul_scalar", "_mul_scalar"),
    "div": ("broadcast_div", "elemwise_div", "_div_scalar", "_rdiv_scalar"),
    "pow": ("broadcast_power", "_power", "_power_scalar", "_rpower_scalar"),
    "max": ("broadcast_maximum", "_maximum", "_maximum_scalar", "_maximum_scalar"),
    "min": ("broadcast_minimum", "_minimum", "_minimum_scalar", "_minimum_scalar"),
    "lt": ("broadcast_lesser", "_lesser", "_lesser_scalar", "_greater_scalar"),
    "le": ("broadcast_lesser_equal", "_lesser_equal", "_lesser_equal_scalar", "_greater_equal_scalar"),
    "eq": ("broadcast_equal", "_equal", "_equal_scalar", "_equal_scalar"),
    "ne": ("broadcast_not_equal", "_not_equal", "_not_equal_scalar", "_not_equal_scalar"),
}
_ON_BOOLEANS = {"and": "min", "or": "max", "xor": "ne", "add": "max"}


def number_in(tensor: Tensor) -> Any:
    """The one number that a constant or a broadcast of it holds, or else None."""
    tensor = tensor.under(ir.Broadcast, ir.Reshape)
    source = tensor.node.primitive
    return source.evaluate().item() if isinstance(source, ir.Constant) and tensor.size == 1 else None


def sources(w: Speller, tensor: Tensor) -> Spelling | None:
    dtype, shape = held_dtype(tensor.dtype), held_shape(tensor)
    match tensor.node.primitive:
        case ir.Constant() as source:
            return Spelling((), lambda: _constant(w, source.evaluate().astype(dtype).reshape(shape)))
        case ir.ExtentValue(extent):
            return Spelling((), lambda: w.number(extent, dtype))
        case ir.Iota():

            def counted() -> Any:
                flat = w.make("Cast", any_shape.positions(w, tensor.size), dtype=dtype)
                return flat if len(shape) == 1 else any_shape.reshaped(w, flat, (tensor.size,), shape)

            return Spelling((), counted)
    return None


def _constant(w: Speller, array: Array) -> NodeEntry:
    """A graph's text holds no arrays, only numbers that fill one or count up."""
    flat = array.ravel()
    if array.dtype.kind == "i" and any(abs(x) > _MAX_EXACT and float(x) != x for x in flat.tolist()):
        raise LackingError("an integer constant that float64 does not hold")
    runs = [list(run) for _, run in itertools.groupby(flat, np.generic.tobytes)]
    if len(runs) == 1:
        return w.full(array.shape, flat[0].item(), array.dtype)
    start, step = flat[0].item(), flat[1].item() - flat[0].item()
    is_whole = float(start).is_integer() and float(step).is_integer() and abs(start) + abs(step) * flat.size < 2**24
    if is_whole and np.array_equal(flat, start + step * np.arange(flat.size)):
        joined = w.make("Cast", any_shape.positions(w, flat.size, start, step), dtype=array.dtype)
    elif w.np_shape and len(runs) > MAX_RUNS:
        raise LackingError(f"a constant of more than {MAX_RUNS:,} numbers (make it a parameter with get_constant)")
    else:
        joined = w.make("Concat", *(w.full((len(run),), run[0].item(), array.dtype) for run in runs), dim=0)
    return joined if array.ndim == 1 else w.make("Reshape", joined, shape=array.shape)


def elementwise(w: Speller, tensor: Tensor) -> Spelling | Tensor | None:
    operands = tensor.node.operands
    match tensor.node.primitive:
        case ir.Cast(dtype) if dtype.kind == "b":
            return ir.not_equal(operands[0], 0)
        case ir.Cast(dtype) if held_dtype(operands[0].dtype) == dtype:
            return Spelling(operands, lambda entry: entry)
        case ir.Cast(dtype):
            return w.call("Cast", *operands, dtype=dtype)
        case Blocked():
            return w.call("BlockGrad", *operands)
        case ir.Select():
            return w.call("where", *(x.broadcast_to(tensor.shape) for x in operands))
        case ir.Elementwise("rint"):
            return _to_even(*operands)
        case ir.Elementwise("rem"):
            return _remainder(w, *operands)
        case ir.Elementwise("div") if w.np_shape and tensor.dtype.kind != "f" and not number_in(operands[1]):
            return _quotient(w, *operands)
        case ir.Elementwise(op) if op in _UNARY:
            return w.call(_UNARY[op], *operands)
        case ir.Elementwise(op):
            op = _ON_BOOLEANS.get(op, op) if operands[0].dtype.kind == "b" else op
            if op in ("and", "or", "xor") and w.np_shape:
                return w.call(f"_npi_bitwise_{op}", *(x.broadcast_to(tensor.shape) for x in operands))
            if op not in _BINARY:
                raise LackingError("the bits of integers")
            return _binary(w, op, tensor)
    return None


def _remainder(w: Speller, a: Tensor, b: Tensor) -> Spelling:
    """MXNet's has the sign of the divisor, and is 0 for a divisor of 0."""
    divisor = ir.where(ir.equal(b, 0), math.nan, abs(b)) if b.dtype.kind == "f" else abs(b)

    def write(dividend: NodeEntry, size: NodeEntry, modulus: NodeEntry) -> NodeEntry:
        return w.make("broadcast_mul", w.make("sign", dividend), w.make("broadcast_mod", size, modulus))

    return Spelling([a, abs(a), divisor], write)


def _quotient(w: Speller, a: Tensor, b: Tensor) -> Spelling:
    """Of integers. A divisor of 0 gives 0 here, and would crash MXNet."""
    is_zero = ir.equal(b, 0)
    return w.call("broadcast_div", ir.where(is_zero, 0, a), ir.where(is_zero, 1, b))


def _to_even(x: Tensor) -> Tensor:
    """MXNet rounds a half down, or away from zero."""
    below = ir.elementwise("floor", x)
    is_odd = ir.not_equal(ir.elementwise("floor", below * 0.5) * 2, below)
    return ir.where((x - below > 0.5) | (ir.equal(x - below, 0.5) & is_odd), below + 1, below)


def _binary(w: Speller, op: str, tensor: Tensor) -> Spelling:
    (a, b), (broadcasting, same_shape, number_second, number_first) = tensor.node.operands, _BINARY[op]
    spelling = w.call(same_shape if ir.same(a.shape, b.shape) else broadcasting, a, b)
    for array, number, kind in (b, number_in(a), number_first), (a, number_in(b), number_second):
        # With a number, MXNet computes integers in floats.
        if array.dtype.kind == "f" and number is not None and math.isfinite(number):
            spelling = w.call(kind, array, scalar=number) if ir.same(array.shape, tensor.shape) else spelling
    if held_dtype(tensor.dtype) == held_dtype(a.dtype):
        return spelling
    # A comparison has the dtype of its operands.
    return Spelling(spelling.operands, lambda *x: w.make("Cast", spelling.write(*x), dtype=w.result.dtype))
