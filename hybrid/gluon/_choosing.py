"""Choosing the form of each weight, and measuring what that costs."""

import functools
from collections.abc import Iterator, Mapping, Sequence

from hybrid._graph.nodes import NodeEntry, SymbolNode
from hybrid._jit.owners import Weight
from hybrid._ops.narrow_weights import ROUNDED
from hybrid._precision import forms, input_scales, search
from hybrid._precision.forms import Form
from hybrid._precision.probes import ErrorProbe, RangeProbe
from hybrid._precision.report import relative_error
from hybrid.gluon import _narrowing
from hybrid.gluon._calibration import Calibration
from hybrid.gluon._parameter import Parameter
from hybrid.gluon._survey import Survey
from hybrid_ir import Array

_FLOAT32 = Form("float32")


class Choices:
    """Each weight has a ladder of forms, from the narrowest up. Float32 is above them all."""

    def __init__(self, survey: Survey, weights: Sequence[Parameter], precision: str, probe: RangeProbe | None) -> None:
        self._survey, self._precision = survey, precision
        self._floats = {weight: weight._data for weight in weights}
        self._input_parts = dict(self._scaled_inputs(probe)) if probe else {}
        self._ladders = {weight: [self._form(weight, precision)] for weight in weights}
        self._errors: dict[tuple[Weight, int], float] = {}
        self.rungs = dict.fromkeys(weights, 0)

    def _scaled_inputs(self, probe: RangeProbe) -> Iterator[tuple[Parameter, Mapping[str, Array]]]:
        for group in _joined(probe.siblings):
            weights = [weight for weight in self._floats if weight in group and weight in probe.ranges]
            kinds = {kind for weight in weights for kind in self._survey.layers.kinds[weight]}
            seen = [probe.ranges[weight] for weight in weights]
            if len(kinds) != 1 or len({x.low.size for x in seen}) != 1 or probe.unscalable.intersection(weights):
                continue
            stored = [(weight.data()._data, self._survey.axes(weight)) for weight in weights]
            ranges = functools.reduce(input_scales.Ranges.joined, seen)
            parts = input_scales.input_parts(ranges, stored, kinds == {"convolution"})
            yield from ((weight, parts) for weight in weights)

    def _form(self, weight: Parameter, precision: str) -> Form:
        if precision == "bfloat16":
            return Form(precision)
        precision = "int8" if precision == "int4" and self._survey.obstacle_to_int4(weight) else precision
        return forms.quantized(
            weight.data()._data, precision, self._survey.axes(weight), self._input_parts.get(weight, {})
        )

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
        error = measure(steps)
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


def _joined(sets: Sequence[set[Weight]]) -> list[set[Weight]]:
    """Those that overlap become one."""
    groups: list[set[Weight]] = []
    for members in sets:
        touched = [group for group in groups if group & members]
        groups = [group for group in groups if not group & members] + [members.union(*touched)]
    return groups
