"""Choosing the form of each weight, and measuring what that costs."""

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hybrid._graph.nodes import NodeEntry, SymbolNode
from hybrid._jit.owners import Weight
from hybrid._ops.narrow_weights import ROUNDED
from hybrid._precision import forms, input_scales, search
from hybrid._precision.forms import Form
from hybrid._precision.observed import Observed
from hybrid._precision.probes import ErrorProbe, InputProbe
from hybrid._precision.report import relative_error
from hybrid.gluon import _narrowing
from hybrid.gluon._calibration import Calibration
from hybrid.gluon._parameter import Parameter
from hybrid.gluon._survey import Survey
from hybrid_ir import Array

_FLOAT32 = Form("float32")
# The parts that quantize a layer's input, and a sample of its rows.
_Input = tuple[Mapping[str, Array], Array | None]


class Choices:
    """Each weight has a ladder of forms, from the narrowest up. Float32 is above them all."""

    def __init__(self, survey: Survey, weights: Sequence[Parameter], precision: str, probe: InputProbe | None) -> None:
        self._survey, self._precision = survey, precision
        self._floats = {weight: weight._data for weight in weights}
        self._inputs: dict[Parameter, _Input] = {}
        if precision != "bfloat16":
            self._inputs.update(self._calibrated(probe) if probe else self._smoothed_by_gains())
        self._ladders = {weight: [self._form(weight, precision)] for weight in weights}
        self._errors: dict[tuple[Weight, int], float] = {}
        self.rungs = dict.fromkeys(weights, 0)

    def _calibrated(self, probe: InputProbe) -> Iterator[tuple[Parameter, _Input]]:
        """Layers that read one tensor get the same scales, as do the tensors that one layer reads."""
        for group, tensors in _joined(probe.inputs):
            weights = [weight for weight in self._floats if weight in group]
            kinds = {kind for weight in weights for kind in self._survey.layers.kinds[weight]} - {"table"}
            if len(kinds) != 1 or len({x.low.size for x in tensors}) != 1 or probe.unscalable.intersection(weights):
                continue
            seen = Observed.of_all(tensors)
            parts = input_scales.from_observation(seen, self._stored(weights), kinds == {"convolution"})
            yield from ((weight, (parts, seen.rows)) for weight in weights)

    def _smoothed_by_gains(self) -> Iterator[tuple[Parameter, _Input]]:
        """Without data, the gain of the norm before a layer is all that tells the sizes of its input's channels."""
        readers: dict[Weight, list[Parameter]] = {}
        for weight in self._floats:
            gain, *others = self._survey.layers.gains.get(weight) or [None]
            channels = (weight.shape or ())[self._survey.axes(weight)[1]]
            if gain and not others and gain._has_shape and (gain.shape or ())[-1] == gain.data().size == channels:
                readers.setdefault(gain, []).append(weight)
        for gain, weights in readers.items():
            parts = input_scales.smoothing(np.abs(gain.data()._data, dtype="float64").ravel(), self._stored(weights))
            yield from ((weight, (parts, None)) for weight in weights)

    def _stored(self, weights: Sequence[Parameter]) -> list[input_scales.Stored]:
        return [(weight.data()._data, self._survey.axes(weight)) for weight in weights]

    def _form(self, weight: Parameter, precision: str) -> Form:
        if precision == "bfloat16":
            return Form(precision)
        precision = "int8" if precision == "int4" and self._survey.obstacle_to_int4(weight) else precision
        parts, rows = self._inputs.get(weight, ({}, None))
        return forms.quantized(weight.data()._data, precision, self._survey.axes(weight), parts, rows)

    def measure_layers(self, calibration: Calibration, with_higher_forms: bool) -> None:
        for weight, ladder in self._ladders.items():
            if with_higher_forms and ladder[0].precision == "int4":
                ladder.append(self._form(weight, "int8"))
        stand_ins = {weight: [Parameter(weight.name) for _ in ladder] for weight, ladder in self._ladders.items()}
        _narrowing.install(
            {x: form for weight, row in stand_ins.items() for x, form in zip(row, self._ladders[weight], strict=True)}
        )
        probe = ErrorProbe({weight: [_value(x, weight) for x in row] for weight, row in stand_ins.items()})
        calibration.measure_layers(probe)
        self._errors = {key: relative_error(squares) for key, squares in probe.squares.items()}

    def error_of(self, weight: Parameter, rung: int) -> float | None:
        return self._errors.get((weight, rung))

    def meet(self, limit: float, calibration: Calibration) -> float:
        """Raise the worst layers until the output's error is within `limit`, and return that error."""
        places = [(weight, rung) for weight, ladder in self._ladders.items() for rung in range(len(ladder))]
        # A layer that was not measured comes last.
        places.sort(key=lambda place: self._errors.get(place, 0), reverse=True)

        def climb(steps: int) -> None:
            self.rungs = dict.fromkeys(self._ladders, 0)
            for weight, _ in places[:steps]:
                self.rungs[weight] += 1
            self.install()

        @functools.cache
        def measure(steps: int) -> float:
            climb(steps)
            return calibration.output_error()

        steps = search.fewest_steps([self._errors.get(place, 0) for place in places], limit, measure)
        error = measure(steps) if steps < len(places) else 0.0
        climb(steps)
        return error

    def install(self) -> None:
        chosen = {weight: [*ladder, _FLOAT32][self.rungs[weight]] for weight, ladder in self._ladders.items()}
        _narrowing.install(chosen)
        for weight, form in chosen.items():
            if not form.parts:
                weight._data = self._floats[weight]


def _value(stand_in: Parameter, weight: Parameter) -> NodeEntry:
    if stand_in._parts:
        return stand_in.var()._entry
    return NodeEntry(SymbolNode(ROUNDED, weight.name, [weight.var()._entry]))


def _joined(inputs: Mapping[tuple[frozenset[Weight], int], Observed]) -> list[tuple[set[Weight], list[Observed]]]:
    """Sets of weights that overlap become one."""
    groups: list[tuple[set[Weight], list[Observed]]] = []
    for (readers, _), seen in inputs.items():
        touched = [group for group in groups if group[0] & readers]
        joined = set(readers).union(*(x for x, _ in touched)), [*(x for _, xs in touched for x in xs), seen]
        groups = [*(group for group in groups if not group[0] & readers), joined]
    return groups
