"""Runs one operator now: traced for its attributes and input types, then run as a Program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeGuard

import hybrid_ir as ir
from hybrid._array.base import AnyArray, NDArrayBase
from hybrid._array.program import Program
from hybrid._base import modes
from hybrid._exec import backends
from hybrid._exec.versions import Choice, Family, History, Recipe, digest, history_in
from hybrid._ops import Attrs, OpContext, Operator, mixed_precision, rates
from hybrid._ops.values import DependsOnData

_modes = modes.current
# Those of all heavy operators, so that a checkpoint need not know who calls them.
histories: dict[Family, History] = {}
# All that the caller of a light call wrote, but for the content of its arrays.
Shortcut = tuple[Any, ...]
shortcuts: dict[Shortcut, Callable[[Sequence[Any]], list[Any]]] = {}
_MAX_SHORTCUTS = 1024


class _Form(NamedTuple):
    """All of a call but its shapes."""

    kind: type
    operator: Operator
    items: tuple[tuple[str, Any], ...]
    training: bool
    dtypes: tuple[ir.DType, ...]


class _Version(NamedTuple):
    program: Program[Any]
    sizes: ir.Sizes | None
    # If the operator does the same work here as for fixed sizes, a new size is weighed without being traced.
    workload: backends.Workload | None


def invoke(
    kind: type[AnyArray], operator: Operator, inputs: Sequence[AnyArray], attrs: Attrs, shortcut: Shortcut | None = None
) -> list[AnyArray]:
    """The outputs of `operator`, as arrays of `kind`. The attributes need not have been checked.

    If the call is light, its program is left in `shortcuts` under `shortcut`.
    """
    if operator.sizes_from_data:
        return _for_these_data(kind, operator, inputs, operator.check(attrs))(inputs)
    numbers = None
    if operator.rates and inputs:
        operator, values, attrs = rates.as_input(operator, attrs)
        numbers = kind(values, inputs[0]._context)
        inputs = [*inputs, numbers]
    program, sizes = _program(kind, operator, inputs, attrs)
    if shortcut and program.is_light and not operator.takes_any_attribute:
        if len(shortcuts) >= _MAX_SHORTCUTS:
            shortcuts.clear()
        shortcuts[shortcut] = program if numbers is None else functools.partial(_with_last, program, numbers)
    return program(inputs, sizes)


def _with_last(program: Program[AnyArray], last: AnyArray, inputs: Sequence[AnyArray]) -> list[AnyArray]:
    return program([*inputs, last])


def _for_these_data(kind: type[AnyArray], operator: Operator, inputs: Sequence[AnyArray], attrs: Attrs) -> Program[Any]:
    """The sizes that the data decide differ with each call, so it is interpreted, and not kept."""
    answers: dict[Hashable, Sequence[Any]] = {}
    while True:
        context, tensors = OpContext(_modes.training), [ir.placeholder(x.shape, x._data.dtype) for x in inputs]
        context.values.answers = answers
        try:
            graph = context.graph(tensors, operator.apply(tensors, attrs, context))
        except DependsOnData as need:
            found = ir.Interpreted(ir.Graph(tensors, [x.tensor for x in need.questions]))([x._data for x in inputs])
            answers |= {x.key: answer.ravel().tolist() for x, answer in zip(need.questions, found, strict=True)}
        else:
            return Program(kind, graph, context.draws, compiled=False, name=operator.name, is_operator=True)


def output_shape(operator: Operator, data: NDArrayBase, attrs: Attrs) -> ir.Shape:
    """Of an operator that only reshapes, and so is never compiled."""
    return _program(data._frontend.kind, operator, [data], attrs)[0].graph.outputs[0].shape


def forget_traces() -> None:
    shortcuts.clear()
    _kept_choice.cache_clear()
    _kept_facts.cache_clear()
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
    may_be_heavy = not (operator.takes_images and all(len(shape) <= 3 for shape in shapes))
    has_versions = may_be_heavy and bool(types) and _hashable(items)
    attrs, facts, weights = (_kept_facts if has_versions else _facts)(form)
    family = _family(facts, tuple([shapes[at : at + 1] for at in weights]), tuple(map(len, shapes)))
    build = functools.partial(_kept_version, form)
    if has_versions and (history := histories.get(family)) and _is_heavy(found := history.find(shapes, build)):
        history.note(shapes)
        return found.version.program, found.values
    graph, draws = _trace(form, attrs, shapes)
    if not (may_be_heavy and backends.Workload.of(graph).is_heavy()):
        state = operator.state_positions(attrs)
        return Program(
            kind, graph, draws, compiled=backends.LIGHT, name=operator.name, state=state, is_operator=True
        ), ()
    if not has_versions:
        return _compiled(form, attrs, graph, draws), ()
    names = [f"input{position}" for position in range(len(shapes))]
    choice = history_in(histories, family).choose(shapes, build, lambda: (names, {}))
    return choice.version.program, choice.values


@functools.lru_cache(maxsize=1024)
def _family(facts: str, weights: Hashable, ranks: tuple[int, ...]) -> Family:
    """Each layer is one, by the shapes of its weights."""
    return Family(digest((facts, weights)), ranks)


def _is_heavy(found: object) -> TypeGuard[Choice[_Version]]:
    """Whether a version shows that the call is. It does not show the shortcuts that operators take for 0 and 1."""
    if not isinstance(found, Choice) or min(found.values, default=2) < 2:
        return False
    return found.version.workload is not None and found.version.workload.is_heavy(found.values)


def _facts(form: _Form) -> tuple[Attrs, str, list[int]]:
    """The checked attributes, what all calls of the family share, and the positions of the weights.

    Numbers that a program takes as inputs do not count.
    """
    operator = form.operator
    attrs = operator.check(dict(form.items))
    fixed = sorted(item for item in attrs.items() if not _is_scalar(operator, *item))
    facts = operator.name, fixed, form.training, [dtype.str for dtype in form.dtypes]
    return attrs, repr(facts), operator.weight_positions(attrs)


def _version(form: _Form, recipe: Recipe) -> _Version:
    attrs = _kept_facts(form)[0]
    graph, draws = _trace(form, attrs, recipe.shapes)
    static = backends.Workload.of(graph)
    if not recipe.named:
        return _Version(_compiled(form, attrs, graph, draws), None, static)
    sizes, shapes = recipe.open()
    graph, draws = sizes.settle(lambda: _trace(form, attrs, ir.replace_extents(shapes, sizes.refreshed)))
    if ir.sizes_of(graph) is None:
        # A static recipe says as much, and later calls need not build that to find that it does not serve them.
        raise ir.UndecidedError(f"{form.operator.name} depends on the value of every size")
    workload = backends.Workload.of(graph)
    agrees = workload.measure([size.value for size in sizes.declared]) == static.measure()
    return _Version(_compiled(form, attrs, graph, draws, recipe), sizes, workload if agrees else None)


def _trace(form: _Form, attrs: Attrs, shapes: Sequence[ir.Shape]) -> tuple[ir.Graph, int]:
    context = OpContext(form.training)
    inputs = list(map(ir.placeholder, shapes, form.dtypes))
    # Even while it is suspended, since these programs are kept.
    weights = mixed_precision.selection.uses(form.operator, attrs) if mixed_precision.selection else ()
    outputs = form.operator.apply(mixed_precision.rounded_operands(inputs, weights), attrs, context)
    return context.graph(inputs, outputs), context.draws


def _compiled(form: _Form, attrs: Attrs, graph: ir.Graph, draws: int, varying: Recipe | None = None) -> Program[Any]:
    operator = form.operator
    has_scalars = operator.numbers_vary or any(_is_scalar(operator, *item) for item in attrs.items())
    backend = backends.COMPILED_FOR_ANY_SCALARS if has_scalars else backends.COMPILED
    packed = len(operator.weight_positions(attrs)) if operator.packs_weights else 0
    graph_at = (lambda values: _trace(form, attrs, varying.shapes_at(values))[0]) if varying else None
    state = operator.state_positions(attrs)
    return Program(form.kind, graph, draws, packed, backend, operator.name, graph_at, state, is_operator=True)


def _is_scalar(operator: Operator, name: str, value: object) -> bool:
    is_number = operator.numbers_vary or _is_real(value) or operator.kinds.get(name) is float
    return is_number and not operator.keeps_constants


def _is_real(value: object) -> bool:
    return any(map(_is_real, value)) if isinstance(value, tuple) else isinstance(value, float)


_kept_choice = functools.lru_cache(maxsize=1024)(_choose)
_kept_facts = functools.lru_cache(maxsize=1024)(_facts)
_kept_version = functools.lru_cache(maxsize=1024)(_version)
