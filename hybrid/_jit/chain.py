"""The stages that one call goes through, as a chain that serves other calls without Python."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import hybrid_ir as ir
from hybrid._array.ndarray import NDArray
from hybrid._base import modes
from hybrid._base.errors import MXNetError
from hybrid._exec import rng
from hybrid._exec.versions import Recipe
from hybrid._graph.spelling import output_name
from hybrid._graph.stages import Place, Stage
from hybrid._jit import naming
from hybrid._jit.dynamic import declared_recipe
from hybrid._jit.inference import Answer, Inference, Link, as_arguments, trace_block
from hybrid._jit.owners import formals_of, input_aliases, input_names
from hybrid._jit.recording import Recording, Varying
from hybrid._jit.revision import clock
from hybrid._jit.signature import CallSignature
from hybrid._jit.staged import Answers, Stages, found_name
from hybrid._ops.values import DependsOnData
from hybrid_ir import polynomials

_RELATIONS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}


def trace_whole_or_chain(net: Callable[..., Any], inputs: Any, dynamic: Any = None) -> Inference:
    """As `trace_block`, but with `stages` if shapes depend on data."""
    try:
        return trace_block(net, inputs, dynamic)[0]
    except DependsOnData:
        pass
    return trace_chain(net, inputs, dynamic)


def trace_chain(net: Callable[..., Any], inputs: Any, dynamic: Any) -> Inference:
    """All stages but the last run on `inputs`, since each finds sizes for the next."""
    args, kwargs = formals_of(net).spread(inputs)
    arguments, arrays = as_arguments(net, args, kwargs)
    signature = CallSignature.of(arguments).in_mode(False)
    names = input_names(net, signature.pattern)
    recipe = declared_recipe(dynamic, names, signature.shapes, input_aliases(net, signature.pattern))
    with clock.lock:
        recording = Recording(signature, names, Varying.of(recipe, signature.types)).run(net)
    stages = Stages(recording, signature, recipe, True, "stage")
    if stages.state:
        raise MXNetError("a model whose shapes depend on data cannot be compiled with state, such as a cache")
    links = _follow(stages, arrays)
    graph, sizes = _entrance(recipe, signature, links, stages.read_sizes)
    return Inference(
        graph,
        0,
        [weight._predicted()._data for weight in stages.weights],
        input_names(net, signature.pattern, by_keyword=bool(kwargs)),
        naming.result_names(recording.pattern) or list(map(output_name, recording.heads)),
        sizes,
        recipe.sources,
        naming.has_keys(recording.pattern),
        stages=links,
    )


def as_chain(inference: Inference) -> Inference:
    """With its one graph as its one stage, if it has none."""
    if inference.stages:
        return inference
    link = Link(inference.graph, inference.draws, inference.sizes, (), ())
    return inference._replace(graph=ir.Graph(inference.inputs, []), draws=0, stages=[link])


def _follow(stages: Stages, arrays: Sequence[NDArray]) -> list[Link]:
    visited: list[tuple[Stage, ir.Sizes | None]] = []
    answers: dict[object, tuple[Any, ...]] = {}

    def visit(stage: Stage, sizes: ir.Sizes | None, _: object, __: object, so_far: Answers) -> None:
        if sizes is None and (stages.declared or any(None in elements for _, elements in so_far)):
            raise MXNetError(f"stage {len(visited) + 1} of this model cannot be built for sizes that vary")
        visited.append((stage, sizes))
        answers.update(so_far)

    # Looking neither records nor draws from the process's random stream.
    with modes.Scope(False, False), rng.Stream(0):
        stages(arrays, visit=visit)

    links, found = list[Link](), map(found_name, range(sum(x.count(None) for x in answers.values())))
    saved: dict[Place, tuple[int, int]] = {}
    for number, (stage, sizes) in enumerate(visited):
        given = [
            Answer(question.node, [next(found) if x is None else x for x in answers[question.key]], question.of_signs)
            for question in stage.questions
        ]
        links.append(Link(stage.graph, stage.draws, sizes, [saved[place] for place in stage.reads], given))
        saved.update((place, (number, output)) for output, place in enumerate(stage.saves, len(given)))
    return links


def _entrance(
    recipe: Recipe, signature: CallSignature, links: Sequence[Link], read: ir.Sizes | None
) -> tuple[ir.Graph, ir.Sizes | None]:
    """A graph of the inputs alone. It has all that the stages need of those as guards, to be checked before a run."""
    if not recipe.named:
        return ir.Graph([ir.placeholder(*kind) for kind in signature.types], []), None
    sizes, shapes = recipe.open()

    def build() -> ir.Graph:
        for guard in (*_guards_on(sizes.names, links), *(read.guards if read else ())):
            _RELATIONS[guard.relation](sizes.refreshed(sizes.extent(guard.polynomial)), 0)  # asking makes it a guard
        for name in sizes.names:
            if any(link.sizes and not ir.varies(link.sizes[name]) for link in links):
                int(sizes[name])
        types = signature.with_shapes(ir.replace_extents(shapes, sizes.refreshed)).types
        return ir.Graph([ir.placeholder(*kind) for kind in types], [])

    return sizes.settle(build), sizes


def _guards_on(names: Iterable[str], links: Sequence[Link]) -> Iterator[ir.Guard]:
    guards = (guard for link in links if link.sizes for guard in link.sizes.guards)
    return (guard for guard in guards if set(polynomials.sizes_in(guard.polynomial)) <= set(names))
