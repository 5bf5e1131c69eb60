"""Running cells over a sequence, alone and in groups, for Gluon's cells and those of `mx.rnn`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from hybrid._numpy.kinds import with_given_kind
from hybrid.gluon.rnn._sequences import frontend, is_whole, steps_of, time_axis

# The outputs, as one array or as a list of steps, and the last states.
Unrolled = tuple[Any, list[Any]]
# A cell of a group, with its own states.
Share = tuple[Any, list[Any]]


def shares(owner: str, cells: Sequence[Any], counts: Sequence[int], states: Sequence[Any]) -> list[Share]:
    if len(states) != sum(counts):
        raise ValueError(f"{owner} has {sum(counts)} states, but got {len(states)}")
    supply = iter(states)
    return [(cell, [next(supply) for _ in range(count)]) for cell, count in zip(cells, counts, strict=True)]


def step_through(members: Sequence[Share], value: Any) -> tuple[Any, list[Any]]:
    """One step of cells on top of one another."""
    states: list[Any] = []
    for cell, share in members:
        value, new = cell(value, share)
        states += new
    return value, states


@dataclass(frozen=True)
class Unrolling:
    """One call of `unroll`. A `merge` asks for one array if True, for a list if False, and for either if None."""

    length: int | None
    layout: str
    valid_length: Any = None

    # Whether a backward cell's outputs may be turned round as one array. Names in graphs follow from it.
    turns_whole: ClassVar[bool] = False

    @property
    def axis(self) -> int:
        return time_axis(self.layout)

    def steps(self, sequence: Any) -> list[Any]:
        return steps_of(sequence, self.length, self.axis)

    def whole(self, sequence: Any) -> Any:
        return sequence if is_whole(sequence) else self._join(self.steps(sequence))

    def _join(self, steps: list[Any]) -> Any:
        return frontend(steps).stack(*steps, axis=self.axis)

    def in_form(self, sequence: Any, merge: bool | None) -> Any:
        return self.whole(sequence) if _merges(merge, sequence) else self.steps(sequence)

    def masked(self, sequence: Any, merge: bool | None) -> Any:
        """As `in_form`, and zero past `valid_length`."""
        if self.valid_length is None:
            return self.in_form(sequence, merge)
        F, whole = frontend(sequence), self.whole(sequence)
        masked = F.SequenceMask(whole, self.valid_length, use_sequence_length=True, axis=self.axis)
        return self.in_form(masked, _merges(merge, sequence))

    def of(self, cell: Any, inputs: Any, states: list[Any], merge: bool | None) -> Unrolled:
        """Hand the sequence to another cell. An `unroll` of the user's can count on lists of steps."""
        if cell.unroll.__module__.startswith("hybrid."):
            length, layout, asked = self.length, self.layout, merge
        else:
            inputs = self.steps(inputs)
            length, layout, asked = len(inputs), "TNC", False
        options = {"merge_outputs": asked, "valid_length": self.valid_length}
        outputs, states = with_given_kind(cell.unroll, length, inputs, states, layout, **options)
        return self.in_form(outputs, merge), list(states)

    def stepwise(self, cell: Any, inputs: Any, states: list[Any], merge: bool | None) -> Unrolled:
        steps, outputs = self.steps(inputs), []
        if self.valid_length is None:
            for step in steps:
                output, states = cell(step, states)
                outputs.append(output)
        else:
            outputs, states = self._padded(cell, steps, states)
        return self.masked(outputs, merge), states

    def _padded(self, cell: Any, steps: list[Any], states: list[Any]) -> Unrolled:
        """Steps past the end get a gradient of zero, which stays zero only if they compute finite values.

        So an ended sequence keeps its states, and is fed its first step again: zeros need not suit every cell.
        """
        F, outputs = frontend(steps), []
        first = F.SequenceMask(F.expand_dims(steps[0], 0), self.valid_length, use_sequence_length=True)
        first = F.squeeze(first, axis=0)
        lengths = self.valid_length.astype("float32")  # a narrow integer could not count the steps
        for time, step in enumerate(steps):
            running = lengths >= time + 1
            # The first states may be None, or of other shapes. Later ones are copied, since a cell may write to them.
            given = [state.copy() for state in states] if time else states
            output, advanced = cell(F.where(running, step, first), given)
            states = [F.where(running, *pair) for pair in zip(advanced, states, strict=True)] if time else advanced
            outputs.append(output)
        return outputs, [F.where(lengths >= 1, state, F.zeros_like(state)) for state in states]

    def stacked(self, members: Sequence[Share], inputs: Any, merge: bool | None) -> Unrolled:
        states: list[Any] = []
        for number, (cell, share) in enumerate(members, 1):
            inputs, last = self.of(cell, inputs, share, merge if number == len(members) else None)
            states += last
        return inputs if members else self.masked(inputs, merge), states

    def bidirectional(self, members: Sequence[Share], inputs: Any, merge: bool | None, prefix: str) -> Unrolled:
        """The states are a list for each of the two cells."""
        (left, left_states), (right, right_states) = members
        F, steps = frontend(inputs), self.steps(inputs)
        ahead, left_states = self.of(left, steps, left_states, merge)
        behind, right_states = self.of(right, self._turned(steps), right_states, merge if self.turns_whole else False)
        if _merges(merge, ahead):
            outputs = F.concat(self.whole(ahead), self.whole(self._turned(behind)), dim=2, name=f"{prefix}out")
        else:
            pairs = zip(self.steps(ahead), self._turned(self.steps(behind)), strict=True)
            outputs = [F.concat(*pair, dim=1, name=f"{prefix}t{time}") for time, pair in enumerate(pairs)]
        return outputs, [left_states, right_states]

    def _turned(self, sequence: Any) -> Any:
        F = frontend(sequence)
        if self.valid_length is None:
            return F.reverse(sequence, axis=self.axis) if is_whole(sequence) else sequence[::-1]
        turned = F.SequenceReverse(F.stack(*sequence), self.valid_length, use_sequence_length=True)
        return steps_of(turned, len(sequence), 0)

    def residual(
        self, cell: Any, inputs: Any, states: list[Any], merge: bool | None, add: Callable[[Any, Any], Any]
    ) -> Unrolled:
        outputs, states = self.of(cell, inputs, states, merge)
        if _merges(merge, outputs):
            totals = add(self.whole(outputs), self.whole(inputs))
        else:
            totals = [add(*pair) for pair in zip(self.steps(outputs), self.steps(inputs), strict=True)]
        return self.masked(totals, merge), states

    def stateless(self, cell: Any, at_once: Callable[[Any], Any], inputs: Any, merge: bool | None) -> Unrolled:
        """A cell that can treat one array `at_once`."""
        if _merges(merge, inputs):
            return self.masked(at_once(self.whole(inputs)), True), []
        return self.stepwise(cell, inputs, [], merge)


def _merges(merge: bool | None, sequence: Any) -> bool:
    return is_whole(sequence) if merge is None else merge
