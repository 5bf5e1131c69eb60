"""The order in which to multiply several tensors, two at a time."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

# Positions of operands.
Group = tuple[int, ...]
Splits = Callable[[Group], Iterator[tuple[Group, Group]]]

# Trying every order takes three times as long for each further operand.
_MOST_FOR_EVERY_ORDER = 8
# Writing an element and reading it again takes about as long as this many multiply-adds.
_COST_OF_AN_ELEMENT = 16


class _Plan(NamedTuple):
    cost: int
    steps: list[tuple[Group, Group]]


def _any_split(group: Group) -> Iterator[tuple[Group, Group]]:
    for count in range(1, len(group)):
        for first in itertools.combinations(group[:-1], count):
            yield first, tuple(at for at in group if at not in first)


def _cuts(group: Group) -> Iterator[tuple[Group, Group]]:
    return ((group[:at], group[at:]) for at in range(1, len(group)))


class _Network:
    def __init__(self, inputs: Sequence[Collection[str]], output: Collection[str], extents: Mapping[str, int]) -> None:
        self._inputs, self._output, self._extents = inputs, output, extents
        self._labels = functools.cache(self._remaining_labels)

    def _remaining_labels(self, group: Group) -> set[str]:
        """Those of the product of `group`."""
        outside = (labels for at, labels in enumerate(self._inputs) if at not in group)
        return {label for at in group for label in self._inputs[at]} & set(self._output).union(*outside)

    def size(self, *groups: Group) -> int:
        """The elements of one product, or the multiplications that join two."""
        return math.prod(self._extents[label] for label in set().union(*map(self._labels, groups)))

    def cheapest(self, operands: Group, splits: Splits) -> _Plan:
        @functools.cache
        def plan(group: Group) -> _Plan:
            if len(group) == 1:
                return _Plan(0, [])
            costs = {pair: plan(pair[0]).cost + plan(pair[1]).cost + self.size(*pair) for pair in splits(group)}
            first, second = best = min(reversed(costs), key=costs.__getitem__)  # from the left, if all are alike
            cost = costs[best] + _COST_OF_AN_ELEMENT * self.size(group)
            return _Plan(cost, [*plan(first).steps, *plan(second).steps, best])

        return plan(operands)

    def growth(self, first: Group, second: Group) -> int:
        return self.size(first + second) - self.size(first) - self.size(second)

    def greedy_row(self, cost: Callable[[Group, Group], int]) -> Group:
        """The operands as they stand after joining the cheapest pair again and again. Outer products come last."""

        def rank(pair: tuple[Group, Group]) -> tuple[bool, int]:
            return self._labels(pair[0]).isdisjoint(self._labels(pair[1])), cost(*pair)

        groups: list[Group] = [(at,) for at in range(len(self._inputs))]
        while len(groups) > 1:
            pair = min(itertools.combinations(groups, 2), key=rank)
            groups = [*(group for group in groups if group not in pair), pair[0] + pair[1]]
        return groups[0]


def contraction_order(
    inputs: Sequence[Collection[str]], output: Collection[str], extents: Mapping[str, int]
) -> list[tuple[Group, Group]]:
    """For each step, the operands that have gone into its two factors. The arguments are the labels of axes.

    It is the cheapest order for a few operands, and for a chain of any length that is given link by link.
    """
    network, given = _Network(inputs, output, extents), tuple(range(len(inputs)))
    if len(inputs) <= _MOST_FOR_EVERY_ORDER:
        return network.cheapest(given, _any_split).steps
    rows = given, network.greedy_row(network.growth), network.greedy_row(network.size)
    return min(network.cheapest(row, _cuts) for row in rows).steps
