"""The programs that a call runs: one, or one for each stage if shapes depend on data."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import hybrid_ir as ir
from hybrid._array.ndarray import NDArray
from hybrid._base import modes
from hybrid._exec import rng
from hybrid._exec.versions import Choice
from hybrid._graph.nodes import NodeEntry
from hybrid._graph.stages import Stage
from hybrid._jit.dynamic import declared_recipe
from hybrid._jit.file_axes import files_axes
from hybrid._jit.inference import Inference
from hybrid._jit.owners import Weight, input_aliases, input_names
from hybrid._jit.recording import Recording, Traced, inspect_call
from hybrid._jit.revision import clock
from hybrid._jit.signature import CallSignature
from hybrid._jit.staged import Stages
from hybrid._ops.values import DependsOnData

Found = TypeVar("Found")


class Pass(NamedTuple):
    """One program, and what the call gives it."""

    inference: Inference
    inputs: Sequence[NDArray]
    values: Sequence[int]  # of its sizes
    heads: Sequence[NodeEntry]
    parameters: Iterable[Weight]
    refusal: str = ""  # as in its recipe


def inspect_passes(
    net: Callable[..., Any],
    arguments: Sequence[Any],
    arrays: Sequence[NDArray],
    training: bool,
    inspect: Callable[[Pass], Found],
) -> list[Found]:
    """What `inspect` finds in each. `arrays` are those among the bound `arguments`."""

    def whole(choice: Choice[Traced]) -> Found:
        traced, refusal = choice.version, choice.recipe.refusal
        return inspect(Pass(Inference.of(choice), arrays, choice.values, traced.heads, traced.parameters, refusal))

    try:
        return [inspect_call(net, arguments, training, whole)]
    except DependsOnData:
        pass
    return [inspect(stage) for stage in _stages(net, arguments, arrays, training)]


def _stages(net: Callable[..., Any], arguments: Sequence[Any], arrays: Sequence[NDArray], training: bool) -> list[Pass]:
    """As in a first call. All but the last must run, since each finds sizes for the next."""
    signature = CallSignature.of(arguments).in_mode(training)
    names, dynamic = input_names(net, signature.pattern), getattr(net, "_dynamic_axes", None)
    axes = files_axes(net, arguments) if dynamic is None else dynamic
    recipe = declared_recipe(axes, names, signature.shapes, input_aliases(net, signature.pattern))
    with clock.lock:
        recording = Recording(signature, names).run(net)
    stages, passes = Stages(recording, signature, recipe, dynamic is not False, "stage"), []

    def visit(stage: Stage, sizes: ir.Sizes | None, values: Sequence[int], given: Sequence[NDArray], _: object) -> None:
        saved = [f"saved value {number}" for number in range(len(stage.reads))]
        outputs = [f"output {number}" for number in range(len(stage.graph.outputs))]
        weights = [weight._predicted()._data for weight in stages.weights]
        inference = Inference(stage.graph, stage.draws, weights, [*names, *saved], outputs, sizes)
        passes.append(Pass(inference, given, values, recording.heads, recording.parameters.values()))

    # Looking neither records nor draws from the process's random stream.
    with modes.Scope(False, training), rng.Stream(0):
        stages(arrays, visit=visit)
    return passes
