"""Runs one operator now: traced for its attributes and input types, then run as a Program."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import hybrid_ir as ir
from hybrid._array.base import AnyArray, NDArrayBase
from hybrid._array.program import Program
from hybrid._base import modes
from hybrid._exec import backends
from hybrid._exec.versions import Family, History, Recipe, history_in
from hybrid._ops import Attrs, OpContext, Operator

_modes = modes.current
# Those of all heavy operators, so that a checkpoint need not know who calls them.
histories: dict[Family, History] = {}


class _Form(NamedTuple):
    """All of a call but its shapes."""

    kind: type
    operator: Operator
    items: tuple[tuple[str, Any], ...]
    training: bool
    dtypes: tuple[ir.DType, ...]


class _Version(NamedTuple):
    program: Program[Any]
    sizes: ir.Sizes | None = None


def invoke(kind: type[AnyArray], operator: Operator, inputs: Sequence[AnyArray], attrs: Attrs) -> list[AnyArray]:
    """The outputs of `operator`, as arrays of `kind`. The attributes need not have been checked."""
    program, sizes = _program(kind, operator, inputs, attrs)
    return program(inputs, sizes)


def output_shape(operator: Operator, data: NDArrayBase, attrs: Attrs) -> ir.Shape:
    """Of an operator that only reshapes, and so is never compiled."""
    return _program(data._frontend.kind, operator, [data], attrs)[0].graph.outputs[0].shape


def forget_traces() -> None:
    _kept_choice.cache_clear()
    _kept_version.cache_clear()


def restore_histories(saved: dict[Family, History]) -> None:
    global histories
    histories = saved
    _kept_choice.cache_clear()


def _program(
    kind: type, operator: Operator, inputs: Sequence[NDArrayBase], attrs: Attrs
) -> tuple[Program[Any], Sequence[int]]:
    types = [(array._data.shape, array._data.dtype) for array in inputs]
    training = operator.takes_context and _modes.training
    items = tuple(attrs.items())
    # Free-form attributes become text, where 1, 1.0 and True differ although they are one key.
    if items and (operator.takes_any_attribute or not _hashable(items)):
        items = tuple(operator.check(attrs).items())
        if not _hashable(items):
            return _choose(kind, operator, items, training, *types)
    return _kept_choice(kind, operator, items, training, *types)


def _hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _choose(
    kind: type,
    operator: Operator,
    items: tuple[tuple[str, Any], ...],
    training: bool,
    *types: tuple[ir.Shape, ir.DType],
) -> tuple[Program[Any], Sequence[int]]:
    """The program for a call, and the values of its sizes."""
    shapes = tuple([shape for shape, _ in types])
    form = _Form(kind, operator, items, training, tuple([dtype for _, dtype in types]))
    attrs = operator.check(dict(items))
    graph, draws = _trace(form, attrs, shapes)
    single_image = operator.takes_images and all(len(shape) <= 3 for shape in shapes)
    if single_image or not backends.is_heavy(graph):
        return Program(kind, graph, draws, compiled=False, name=operator.name), ()
    if not types or not _hashable(items):
        return _compiled(form, attrs, graph, draws), ()
    history = history_in(histories, _family(form, attrs, shapes))
    names = [f"input{position}" for position in range(len(shapes))]
    choice = history.choose(shapes, functools.partial(_kept_version, form), lambda: (names, {}))
    return choice.version.program, choice.values


def _family(form: _Form, attrs: Attrs, shapes: tuple[ir.Shape, ...]) -> Family:
    """Each layer has its own, by the shapes of its weights. Numbers that a program takes as inputs do not count."""
    operator = form.operator
    fixed = sorted(item for item in attrs.items() if not _is_scalar(operator, *item))
    weights = [shapes[at] for at in operator.weight_positions(attrs)]
    return Family.of((operator.name, fixed, form.training, form.dtypes, weights), shapes)


def _version(form: _Form, recipe: Recipe) -> _Version:
    attrs = form.operator.check(dict(form.items))
    if not recipe.named:
        return _Version(_compiled(form, attrs, *_trace(form, attrs, recipe.shapes)))
    sizes, shapes = recipe.open()
    graph, draws = sizes.settle(lambda: _trace(form, attrs, ir.replace_extents(shapes, sizes.refreshed)))
    if ir.sizes_of(graph) is None:
        # A static recipe says as much, and later calls need not build that to find that it does not serve them.
        raise ir.UndecidedError(f"{form.operator.name} depends on the value of every size")
    return _Version(_compiled(form, attrs, graph, draws, recipe), sizes)


def _trace(form: _Form, attrs: Attrs, shapes: Sequence[ir.Shape]) -> tuple[ir.Graph, int]:
    context = OpContext(form.training)
    inputs = list(map(ir.placeholder, shapes, form.dtypes))
    return context.graph(inputs, form.operator.apply(inputs, attrs, context)), context.draws


def _compiled(form: _Form, attrs: Attrs, graph: ir.Graph, draws: int, varying: Recipe | None = None) -> Program[Any]:
    operator = form.operator
    has_scalars = operator.numbers_vary or any(_is_scalar(operator, *item) for item in attrs.items())
    backend = backends.COMPILED_FOR_ANY_SCALARS if has_scalars else backends.COMPILED
    packed = len(operator.weight_positions(attrs)) if operator.packs_weights else 0
    graph_at = (lambda values: _trace(form, attrs, varying.shapes_at(values))[0]) if varying else None
    return Program(form.kind, graph, draws, packed, backend, operator.name, graph_at)


def _is_scalar(operator: Operator, name: str, value: object) -> bool:
    return operator.numbers_vary or _is_real(value) or operator.kinds.get(name) is float


def _is_real(value: object) -> bool:
    return any(map(_is_real, value)) if isinstance(value, tuple) else isinstance(value, float)


_kept_choice = functools.lru_cache(maxsize=1024)(_choose)
_kept_version = functools.lru_cache(maxsize=1024)(_version)
