"""Runs one operator now: traced once for its attributes and input types, then run as a Program."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import hybrid_ir as ir
from hybrid._array.base import AnyArray, NDArrayBase
from hybrid._array.program import Program
from hybrid._base import modes
from hybrid._exec import backends
from hybrid._ops import Attrs, Context, Operator

# Their inputs after the first are weights, worth keeping packed from one call to the next.
_WEIGHTED = ("Convolution", "Deconvolution", "FullyConnected")
_modes = modes.current


def invoke(kind: type[AnyArray], operator: Operator, inputs: Sequence[AnyArray], attrs: Attrs) -> list[AnyArray]:
    """The outputs of `operator`, as arrays of `kind`. The attributes need not have been checked."""
    return _program(kind, operator, inputs, attrs)(inputs)


def output_shape(operator: Operator, data: NDArrayBase, attrs: Attrs) -> ir.Shape:
    return _program(data._frontend.kind, operator, [data], attrs).graph.outputs[0].shape


def _program(kind: type, operator: Operator, inputs: Sequence[NDArrayBase], attrs: Attrs) -> Program[Any]:
    types = [(array._data.shape, array._data.dtype) for array in inputs]
    training = operator.takes_context and _modes.training
    items = tuple(attrs.items())
    # Free-form attributes become text, where 1, 1.0 and True differ although they are one key.
    if items and (operator.takes_any_attribute or not _hashable(items)):
        items = tuple(operator.check(attrs).items())
        if not _hashable(items):
            return _trace(kind, operator, items, training, *types)
    return _traced(kind, operator, items, training, *types)


def _hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _trace(
    kind: type, operator: Operator, items: Sequence[tuple[str, Any]], training: bool, *types: tuple[ir.Shape, ir.DType]
) -> Program[Any]:
    attrs = operator.check(dict(items))
    context = Context(training)
    inputs = [ir.placeholder(shape, dtype) for shape, dtype in types]
    graph = context.graph(inputs, operator.apply(inputs, attrs, context))
    # Single images come in all sizes, and each size would be compiled for one call.
    single_image = operator.name.startswith("_image_") and all(len(shape) <= 3 for shape, _ in types)
    if single_image or not backends.is_heavy(graph):
        return Program(kind, graph, context.draws, compiled=False, name=operator.name)
    has_scalars = operator.name.startswith("_random_") or any(
        _is_real(value) or operator.kinds.get(name) is float for name, value in attrs.items()
    )
    backend = backends.COMPILED_FOR_ANY_SCALARS if has_scalars else backends.COMPILED
    return Program(
        kind, graph, context.draws, len(inputs) - 1 if operator.name in _WEIGHTED else 0, backend, operator.name
    )


def _is_real(value: object) -> bool:
    return any(map(_is_real, value)) if isinstance(value, tuple) else isinstance(value, float)


_traced = functools.lru_cache(maxsize=1024)(_trace)
