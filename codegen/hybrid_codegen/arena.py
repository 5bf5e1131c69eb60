"""Places buffers in one block of memory, so that those whose lives do not overlap share it."""

import bisect
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hybrid_codegen.formulas import Amount, Formulas, Operation
from hybrid_codegen.kernel.expr import Buffer, aligned
from hybrid_ir import hint, varies


class Layout(NamedTuple):
    offsets: Mapping[Buffer, Amount]
    nbytes: Amount


def place(uses: Sequence[Sequence[Buffer]], formulas: Formulas) -> Layout:
    """Give each buffer the lowest gap that is free from the first step that `uses` it to the last."""
    last_use = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    space = _Space()
    for step, listed in enumerate(uses):
        buffers = dict.fromkeys(listed)
        new = [buffer for buffer in buffers if buffer not in offsets]
        for buffer in sorted(new, key=lambda buffer: -hint(buffer.nbytes)):
            offsets[buffer] = space.take(aligned(hint(buffer.nbytes)))
        for buffer in buffers:
            if last_use[buffer] == step and buffer.size:
                space.give_back(offsets[buffer], aligned(hint(buffer.nbytes)))
    if not varies(*(buffer.size for buffer in offsets)):
        return Layout(offsets, space.peak)
    first_use = {buffer: step for step, buffers in reversed(list(enumerate(uses))) for buffer in buffers}
    lives = {
        buffer: range(first_use[buffer], last_use[buffer] + 1) for buffer in sorted(offsets, key=offsets.__getitem__)
    }
    return _stacked(lives, len(uses), formulas)


def _stacked(lives: Mapping[Buffer, range], steps: int, formulas: Formulas) -> Layout:
    """For sizes that vary: the buffers keep the order that they have at the hints, and each rests on those below it."""
    offsets: dict[Buffer, Amount] = {}
    tops: list[Amount] = [0] * steps
    for buffer, life in lives.items():
        offsets[buffer] = formulas.combine(Operation.MAXIMUM, dict.fromkeys(tops[life.start : life.stop]), 0)
        end = formulas.apply(Operation.ADD, offsets[buffer], formulas.of(aligned(buffer.nbytes)))
        tops[life.start : life.stop] = [end] * len(life)
    return Layout(offsets, formulas.combine(Operation.MAXIMUM, dict.fromkeys(tops), 0))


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
