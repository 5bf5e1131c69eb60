"""Numbers that change with each eager call, such as a learning rate, as an input: one trace then serves them all."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid._ops.registry import Attrs, OpContext, Operator
from hybrid_ir import Array, Tensor


class _TakingRates(Operator):
    """Its last input holds the rates, and each of those attributes holds a position in it, counted from 1."""

    def apply(self, inputs: Sequence[Tensor], attrs: Attrs, context: OpContext) -> list[Tensor]:
        *arrays, rates = inputs

        def value(position: Any) -> Any:
            if isinstance(position, tuple):
                return tuple(map(value, position))
            return rates[int(position) - 1] if position else 0

        found = {name: value(attrs[name]) for name in self.rates if name in attrs}
        return super().apply(arrays, {**attrs, **found}, context)


@functools.cache
def _twin(operator: Operator) -> Operator:
    return _TakingRates(**{field.name: getattr(operator, field.name) for field in dataclasses.fields(operator)})


def as_input(operator: Operator, attrs: Attrs) -> tuple[Operator, Array, Attrs]:
    """An operator, one more input and attributes that together do the same as `operator` with `attrs`."""
    rates: list[float] = []

    def position(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(position, value))
        if value == 0 and isinstance(value, int):  # no update has the number 0, and the operator must see it to say so
            return 0
        rates.append(value)
        return len(rates)

    checked = operator.check(attrs)
    positions = {name: position(checked[name]) for name in operator.rates if name in checked}
    return _twin(operator), np.array(rates or [0], "float64"), checked | positions
