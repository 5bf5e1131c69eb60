"""Turns lowered work into a plan: nests become kernels, and buffers get slots and offsets in the arena."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hybrid_codegen.kernel.expr import Buffer, aligned
from hybrid_codegen.kernel.nest import Kernel, Nest
from hybrid_codegen.kernel.strips import fuse_strips
from hybrid_codegen.lower.steps import HostCall, IndexCheck, Repeat, Work
from hybrid_codegen.plan import Bound, CheckStep, Cursor, HostStep, KernelStep, LoopStep, Operand, Plan, Scratch, Step
from hybrid_codegen.target import Target

# The least work that is worth handing to a thread, and what each further thread adds to starting and ending a step.
_SHARE_CYCLES, _THREAD_CYCLES = 3_000, 150


class FusedRepeat(NamedTuple):
    loop: Repeat
    units: Sequence["Unit"]


Unit = Kernel | HostCall | IndexCheck | FusedRepeat


class Assembly(NamedTuple):
    plan: Plan
    units: Sequence[Unit]  # one for each top-level step
    kernels: Sequence[Kernel]  # by number
    callbacks: Sequence[HostCall]
    arena_bytes: int

    def steps_from_first_write(self, buffers: Iterable[Buffer]) -> int:
        """How many top-level steps are left when the first one that writes any of `buffers` begins."""
        wanted = set(buffers)
        for at, unit in enumerate(self.units):
            if isinstance(unit, Kernel) and any(not wanted.isdisjoint(nest.writes) for nest in unit.nests):
                return len(self.units) - at
        return 0


def touched(steps: Iterable[Work]) -> dict[Buffer, None]:
    return dict.fromkeys(buffer for step in steps for buffer in (*step.reads, *step.writes))


def assemble(
    steps: Sequence[Work], outside: Mapping[Buffer, Operand], slots: int, target: Target, threads: int
) -> Assembly:
    """Buffers that are not `outside` go in the arena. The plan's own slots start at `slots`."""
    units = _fuse(steps, outside, target, threads)
    offsets, activation_bytes = _place([[b for b in _buffers(unit) if b not in outside] for unit in units])
    places = {**{buffer: Operand(0, offset) for buffer, offset in offsets.items()}, **outside}
    kernels: dict[str, Kernel] = {}
    numbers: dict[str, int] = {}
    callbacks: list[HostCall] = []
    new_slots = itertools.count(slots)

    def operand(buffer: Buffer, element: int) -> Operand:
        return Operand(places[buffer].slot, places[buffer].offset + element * buffer.dtype.itemsize)

    def encode(unit: Unit) -> Step:
        if isinstance(unit, Kernel):
            kernels.setdefault(unit.name, unit)
            operands = tuple(itertools.starmap(operand, unit.arguments.items()))
            # All kernels share the scratch, at the end of the arena, so that it stays in cache.
            scratch = Scratch(Operand(0, activation_bytes), unit.scratch_bytes) if unit.scratch_bytes else None
            return KernelStep(
                numbers.setdefault(unit.name, len(numbers)), unit.tasks, _threads(unit), operands, scratch
            )
        if isinstance(unit, IndexCheck):
            indices, check = unit.indices, unit.primitive
            place = operand(indices.buffer, indices.offset)
            return CheckStep(indices.size, check.extent, check.axis, place, ", ".join(unit.labels))
        if isinstance(unit, HostCall):
            parameters = (len(callbacks),) if unit.callback else unit.parameters
            if unit.callback:
                callbacks.append(unit)
            return HostStep(
                unit.routine, parameters, tuple(operand(x.buffer, x.offset) for x in (*unit.inputs, *unit.outputs))
            )
        cursors = []
        for buffer, whole, start, stride in unit.loop.sliders:
            if whole in places:
                places[buffer] = Operand(next(new_slots), 0)
                cursors.append(Cursor(places[buffer].slot, operand(whole, start), stride * whole.dtype.itemsize))
        bound = Bound(operand(unit.loop.bound, 0), unit.loop.reverse) if unit.loop.bound else None
        return LoopStep(unit.loop.iterations, tuple(cursors), tuple(map(encode, unit.units)), bound)

    encoded = tuple(map(encode, units))
    arena_bytes = activation_bytes + max((kernel.scratch_bytes for kernel in kernels.values()), default=0)
    return Assembly(Plan(next(new_slots), encoded), units, list(kernels.values()), callbacks, arena_bytes)


def _threads(kernel: Kernel) -> int:
    """`cycles / n + n * _THREAD_CYCLES` is least at the square root."""
    cycles = sum(nest.cycles for nest in kernel.nests)
    return max(int(min(kernel.tasks, cycles / _SHARE_CYCLES, math.sqrt(cycles / _THREAD_CYCLES))), 1)


def _fuse(steps: Sequence[Work], outside: Iterable[Buffer], target: Target, threads: int) -> list[Unit]:
    users = Counter(buffer for step in steps for buffer in touched([step]))
    users.update(list(outside))

    def used_only_by(buffer: Buffer, group: Sequence[Nest]) -> bool:
        return users[buffer] == sum(buffer in nest.reads or buffer in nest.writes for nest in group)

    units: list[Unit] = []
    for are_nests, run in itertools.groupby(steps, lambda step: isinstance(step, Nest)):
        if are_nests:
            units += fuse_strips([step for step in run if isinstance(step, Nest)], used_only_by, target, threads)
            continue
        for step in run:
            if isinstance(step, Repeat):
                inside = _fuse(step.steps, [slider.buffer for slider in step.sliders], target, threads)
                units.append(FusedRepeat(step, inside))
            elif not isinstance(step, Nest):
                units.append(step)
    return units


def _buffers(unit: Unit) -> Iterator[Buffer]:
    if isinstance(unit, FusedRepeat):
        wholes = {slider.buffer: slider.whole for slider in unit.loop.sliders}
        inside = [wholes.get(buffer, buffer) for inner in unit.units for buffer in _buffers(inner)]
        return iter([*inside, unit.loop.bound] if unit.loop.bound else inside)
    return iter(unit.arguments if isinstance(unit, Kernel) else touched([unit]))


def _place(uses: Sequence[Sequence[Buffer]]) -> tuple[dict[Buffer, int], int]:
    """Give each buffer the lowest gap that is free from its first use to its last."""
    last_use = {buffer: at for at, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    gaps: list[tuple[int, int]] = []  # start and end, in order
    top = peak = 0
    for at, buffers in enumerate(uses):
        for buffer in sorted(dict.fromkeys(b for b in buffers if b not in offsets), key=lambda b: -b.nbytes):
            size = aligned(buffer.nbytes)
            found = next((n for n, (start, end) in enumerate(gaps) if end - start >= size), None)
            if found is None:
                offsets[buffer], top = top, top + size
            else:
                offsets[buffer], end = gaps[found]
                gaps[found : found + 1] = [(offsets[buffer] + size, end)] * (offsets[buffer] + size < end)
        peak = max(peak, top)
        for buffer in dict.fromkeys(b for b in buffers if last_use[b] == at and b.size):
            start, end = offsets[buffer], offsets[buffer] + aligned(buffer.nbytes)
            n = bisect.bisect(gaps, (start, end))
            if n < len(gaps) and gaps[n][0] == end:
                end = gaps.pop(n)[1]
            if n and gaps[n - 1][1] == start:
                n, start = n - 1, gaps.pop(n - 1)[0]
            if end == top:
                top = start
            else:
                gaps.insert(n, (start, end))
    return offsets, peak
