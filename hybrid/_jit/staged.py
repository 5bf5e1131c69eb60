"""Running a graph whose shapes depend on data: one program up to each point at which a size must be read.

A size that a stage finds is a named size of the next, so each stage is compiled once for all its values.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import hybrid_ir as ir
from hybrid._array.ndarray import NDArray
from hybrid._array.program import Program
from hybrid._base.errors import MXNetError
from hybrid._exec.versions import Declared, History, Recipe, Shapes
from hybrid._graph.formulas import Substitution
from hybrid._graph.nodes import NodeEntry, state_among
from hybrid._graph.stages import Place, Stage, lower_stage
from hybrid._jit.copies import with_parameters
from hybrid._jit.recording import Recording
from hybrid._jit.revision import clock
from hybrid._jit.signature import CallSignature

MAX_STAGES = 1024
_KEPT_STEPS, _KEPT_CHOICES = 4096, 1024
# A larger number is no length, but an exporter's way to say "to the end".
MAX_SIZE = 2**31 - 2

# For each question so far, the elements of its answer. None stands for the next of the sizes that were found.
Answers = tuple[tuple[Hashable, tuple[Any, ...]], ...]
# It takes a stage, its sizes and their values, its arrays, and the answers so far.
Visit = Callable[[Stage, ir.Sizes | None, Sequence[int], Sequence[NDArray], Answers], None]


def found_name(number: int) -> str:
    return f"found{number}_"


class _Version(NamedTuple):
    stage: Stage
    sizes: ir.Sizes | None
    run: Any


class _Step:
    """The programs of one stage. Its shapes are those of the call, followed by one that lists the sizes found."""

    def __init__(self, owner: Stages, answers: Answers, saved: frozenset[Place]) -> None:
        self._owner, self._answers, self._saved = owner, answers, saved
        self._history, self._build = History(), functools.cache(self._version)
        self.choose = functools.lru_cache(_KEPT_CHOICES)(self._choose)

    def _choose(self, shapes: Shapes) -> tuple[_Version, Sequence[int]]:
        found = {found_name(axis): [(len(shapes) - 1, axis)] for axis in range(len(shapes[-1]))}
        declared: Declared = {**self._owner.declared, **found}
        names = [*(node.name for node in self._owner.recording.inputs), "found"]
        with clock.lock:
            if not self._owner.varies:
                return self._build(Recipe(shapes)), ()
            choice = self._history.choose(shapes, self._build, lambda: (names, declared))
        return choice.version, choice.values

    def _version(self, recipe: Recipe) -> _Version:
        sizes, shapes = recipe.open() if recipe.named else (None, recipe.shapes)
        if sizes:
            stage = sizes.settle(lambda: self._lower(ir.replace_extents(shapes, sizes.refreshed)))
        else:
            stage = self._lower(shapes)

        def graph_at(values: Sequence[int]) -> ir.Graph:
            return ir.specialize(stage.graph, values)

        owner, specialized = self._owner, graph_at if sizes else None
        program = Program(
            NDArray, stage.graph, stage.draws, len(owner.weights), True, owner.name, specialized, owner.state
        )
        return _Version(stage, sizes, with_parameters(program, owner.weights))

    def _lower(self, shapes: Shapes) -> Stage:
        owner, found = self._owner, iter(shapes[-1])
        answers = {key: [next(found) if x is None else x for x in elements] for key, elements in self._answers}
        types = owner.recording.types(owner.signature.with_shapes(shapes[:-1]))
        inputs = [([node], kind) for node, kind in types.items()]
        weights, training, recorded = len(owner.weights), owner.signature.training, owner.signature.recording
        return lower_stage(owner.heads_for(shapes), inputs, weights, training, answers, self._saved, recorded)


class Stages:
    """A function of a call's arrays, for the shapes that `recipe` admits. Unless it `varies`, every size is fixed."""

    def __init__(self, recording: Recording, signature: CallSignature, recipe: Recipe, varies: bool, name: str) -> None:
        self.recording, self.signature, self.varies, self.name = recording, signature, varies, name
        self.declared = {size.name: size.axes for size in recipe.named}
        self.weights = recording.parameters.values()
        self.state = state_among(([node] for node in recording.inputs), recording.heads)
        self._step = functools.lru_cache(_KEPT_STEPS)(functools.partial(_Step, self))
        # If the code read sizes that vary: those, with what it assumed of them. A call must pass their guards.
        self.read_sizes, self._sources = recording.sizes if recording.is_tied else None, recipe.sources
        if self.read_sizes:
            self.read_sizes.close()

    def heads_for(self, shapes: Shapes) -> list[NodeEntry]:
        """The graph, with the attributes that follow from sizes in terms of a stage's own."""
        if self.read_sizes is None:
            return self.recording.heads
        values = [shapes[position][axis] for position, axis in self._sources]
        return Substitution(self.read_sizes, lambda extent: extent.at(values))(self.recording.heads)

    def __call__(
        self, inputs: Sequence[NDArray], sizes: Sequence[int] = (), visit: Visit | None = None
    ) -> list[NDArray]:
        """`visit` sees each stage before it runs, and then the last one does not run."""
        shapes = tuple(array.shape for array in inputs)
        answers: Answers = ()
        found: list[int] = []
        saved: Mapping[Place, NDArray] = {}
        for _ in range(MAX_STAGES):
            (stage, named, run), values = self._step(answers, frozenset(saved)).choose((*shapes, tuple(found)))
            arrays = [*inputs, *(saved[place] for place in stage.reads)]
            if visit:
                visit(stage, named, values, arrays, answers)
            outputs: list[NDArray] = [] if visit and not stage.questions else run(arrays, values)
            if not stage.questions:
                return outputs
            for question, array in zip(stage.questions, outputs, strict=False):
                elements = array._data.ravel().tolist()
                are_sizes = [question.as_sizes and 0 <= x <= MAX_SIZE for x in elements]
                found += itertools.compress(elements, are_sizes)
                answers += ((question.key, tuple(None if y else x for x, y in zip(elements, are_sizes, strict=True))),)
            saved = {**saved, **dict(zip(stage.saves, outputs[len(stage.questions) :], strict=True))}
            saved = {place: array for place, array in saved.items() if place in stage.live}
        raise MXNetError(f"{self.name} has more than {MAX_STAGES:,} shapes that depend on each other's data, the limit")
