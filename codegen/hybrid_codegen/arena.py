"""Places buffers in one block of memory, so that those whose lives do not overlap share it."""

import bisect
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from hybrid_codegen.formulas import Amount, Formulas, Operation
from hybrid_codegen.kernel.expr import Buffer, aligned
from hybrid_ir import at_least, hint, varies


class Ports(NamedTuple):
    """The buffers that the caller gives for each call."""

    inputs: Sequence[Buffer] = ()
    outputs: Sequence[Buffer] = ()


class Layout(NamedTuple):
    offsets: Mapping[Buffer, Amount]
    nbytes: Amount


def place(uses: Sequence[Sequence[Buffer]], formulas: Formulas) -> Layout:
    """Give each buffer the lowest gap that is free from the first step that `uses` it to the last."""
    lives = _lives(uses)
    offsets: dict[Buffer, int] = {}
    space = _Space()
    for step, listed in enumerate(uses):
        buffers = dict.fromkeys(listed)
        new = [buffer for buffer in buffers if buffer not in offsets]
        for buffer in sorted(new, key=lambda buffer: -hint(buffer.nbytes)):
            offsets[buffer] = space.take(aligned(hint(buffer.nbytes)))
        for buffer in buffers:
            if lives[buffer][-1] == step and buffer.size:
                space.give_back(offsets[buffer], aligned(hint(buffer.nbytes)))
    if not varies(*(buffer.size for buffer in offsets)):
        return Layout(offsets, space.peak)
    return _stacked({x: lives[x] for x in sorted(offsets, key=offsets.__getitem__)}, len(uses), formulas)


def _stacked(lives: Mapping[Buffer, range], steps: int, formulas: Formulas) -> Layout:
    """For sizes that vary: the buffers keep the order that they have at the hints, and each rests on those below it."""
    offsets: dict[Buffer, Amount] = {}
    tops: list[Amount] = [0] * steps
    for buffer, life in lives.items():
        offsets[buffer] = formulas.combine(Operation.MAXIMUM, dict.fromkeys(tops[life.start : life.stop]), 0)
        end = formulas.apply(Operation.ADD, offsets[buffer], formulas.of(aligned(buffer.nbytes)))
        tops[life.start : life.stop] = [end] * len(life)
    return Layout(offsets, formulas.combine(Operation.MAXIMUM, dict.fromkeys(tops), 0))


def lodge(uses: Sequence[Sequence[Buffer]], guests: Collection[Buffer], ports: Ports) -> dict[Buffer, Buffer]:
    """For some of `guests`, an output that has room for it and is written only after its last use.

    They come after the last use of any input, since a caller may give the same memory for both.
    """
    lives = _lives(uses)
    start = max((lives[buffer].stop for buffer in ports.inputs if buffer in lives), default=0)
    free = {output: set(range(start, lives[output].start)) for output in ports.outputs if output in lives}
    hosts = {}
    for guest in sorted(guests, key=lambda buffer: (-hint(buffer.nbytes), -lives[buffer].stop)):
        for output, steps in free.items():
            if guest.dtype == output.dtype and at_least(output.size, guest.size) and steps.issuperset(lives[guest]):
                hosts[guest] = output
                steps.difference_update(lives[guest])
                break
    return hosts


def _lives(uses: Sequence[Sequence[Buffer]]) -> dict[Buffer, range]:
    lives: dict[Buffer, range] = {}
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            lives[buffer] = range(lives[buffer].start if buffer in lives else step, step + 1)
    return lives


class _Gap(NamedTuple):
    start: int
    end: int


class _Space:
    """Everything from `_top` on is free, and so are the gaps below it."""

    def __init__(self) -> None:
        self._gaps: list[_Gap] = []  # in order, and never touching
        self._top = 0
        self.peak = 0

    def take(self, size: int) -> int:
        for at, gap in enumerate(self._gaps):
            if gap.start + size < gap.end:
                self._gaps[at] = _Gap(gap.start + size, gap.end)
                return gap.start
            if gap.start + size == gap.end:
                return self._gaps.pop(at).start
        start = self._top
        self._top += size
        self.peak = max(self.peak, self._top)
        return start

    def give_back(self, start: int, size: int) -> None:
        gaps, end = self._gaps, start + size
        at = bisect.bisect(gaps, _Gap(start, end))
        if at < len(gaps) and gaps[at].start == end:
            end = gaps.pop(at).end
        if at > 0 and gaps[at - 1].end == start:
            at -= 1
            start = gaps.pop(at).start
        if end == self._top:
            self._top = start
        else:
            gaps.insert(at, _Gap(start, end))
