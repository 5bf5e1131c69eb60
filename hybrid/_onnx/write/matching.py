"""Recognising a formula among primitives, and the table of the idioms that ONNX has one operator for."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid._onnx.write.calls import Replacement, number
from hybrid_ir import Node, Tensor

Formula = Callable[..., Tensor]


class Surroundings(NamedTuple):
    opset: int
    uses: Mapping[Tensor, int]  # how often the graph reads each tensor


# From a node's first result, to all its results, or to None if it is not the end of this idiom.
Idiom = Callable[[Tensor, Surroundings], Replacement | None]
IDIOMS: list[Idiom] = []


def idiom(function: Idiom) -> Idiom:
    IDIOMS.append(function)
    return function


class Match(NamedTuple):
    arguments: list[Tensor]
    axes: tuple[int, ...]  # those of its reductions


@functools.cache
def _traced(formula: Formula) -> ir.Graph:
    arguments = [ir.placeholder((2,), "float64") for _ in inspect.signature(formula).parameters]
    return ir.simplify(ir.Graph(arguments, [formula(*arguments)]))


def match(formula: Formula, tensor: Tensor) -> Match | None:
    """The arguments from which `formula` gives `tensor`, the first of which has its shape.

    The formula takes vectors. Its reductions stand for any, as long as all are along the same axes.
    """
    pattern = _traced(formula)
    found: dict[Tensor, Tensor] = {}
    axes = set()
    waiting = [(pattern.outputs[0], tensor)]
    while waiting:
        wanted, given = waiting.pop()
        if wanted in pattern.inputs:
            if found.setdefault(wanted, given) is not given:
                return None
        elif not _is_like(wanted, given):
            return None
        else:
            waiting += zip(wanted.node.operands, given.node.operands, strict=True)
            if isinstance(reduction := given.node.primitive, ir.Reduce):
                axes.add(reduction.axes)
    arguments = [found[argument] for argument in pattern.inputs]
    if len(axes) > 1 or not ir.same(arguments[0].shape, tensor.shape):
        return None
    return Match(arguments, next(iter(axes), ()))


def _is_like(wanted: Tensor, given: Tensor) -> bool:
    ours, theirs = wanted.node.primitive, given.node.primitive
    if isinstance(ours, ir.Constant):
        return given.dtype.kind == "f" and bool(number(given) == np.asarray(number(wanted), given.dtype).item())
    if isinstance(ours, ir.Reduce):
        return isinstance(theirs, ir.Reduce) and theirs.op == ours.op
    return ours == theirs


def operands_of(op: str, tensor: Tensor) -> tuple[Tensor, ...]:
    """Empty unless this elementwise `op` made it."""
    return tensor.node.operands if tensor.node.primitive == ir.Elementwise(op) else ()


def is_count(tensor: Tensor, count: int) -> bool:
    """Whether it is this extent as a float."""
    if not ir.varies(count):
        return bool(number(tensor) == count)
    source = tensor.node.operands[0].node.primitive if isinstance(tensor.node.primitive, ir.Cast) else None
    return isinstance(source, ir.ExtentValue) and ir.same(source.extent, count)


def as_vector(tensor: Tensor, like: Tensor, axis: int) -> Tensor | None:
    """One element for each position along `axis` of `like`, if that is all that `tensor` varies along."""
    shape = (1,) * (like.ndim - tensor.ndim) + tensor.shape
    if not all(ir.same(extent, 1) for other, extent in enumerate(shape) if other != axis):
        return None
    return tensor.reshape((shape[axis],)).broadcast_to((like.shape[axis],))


def recognised(node: Node, surroundings: Surroundings) -> Replacement | None:
    if not node.operands:
        return None
    return next((found for rule in IDIOMS if (found := rule(node.results[0], surroundings)) is not None), None)
