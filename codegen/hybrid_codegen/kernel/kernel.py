"""A kernel: the nests of one function, how its tasks share them, and its name."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hybrid_codegen.costs import Costs
from hybrid_codegen.kernel.expr import (
    Apply,
    Axis,
    Buffer,
    Clamp,
    Const,
    Expr,
    Index,
    InRange,
    Load,
    PartialAxis,
    Position,
    Total,
    aligned,
)
from hybrid_codegen.kernel.extents import smallest
from hybrid_codegen.kernel.nest import Nest, Store
from hybrid_codegen.kernel.sweep import Each, Stage, Sweep
from hybrid_ir import Extent, ceil_divide, hint, varies
from hybrid_ir.forks import cached_property


class Strips(NamedTuple):
    """The first loops of a kernel's nests all cover `rows` rows, and each task takes `height` rows through them all.

    The last strip overlaps its neighbour. Where the number of rows varies, it is lower instead.
    """

    rows: int
    height: int
    # Buffers that exist only one strip at a time, in the thread's scratch, with the elements of one row.
    scratch: dict[Buffer, int]

    def bytes_of(self, buffer: Buffer) -> int:
        return aligned(self.scratch[buffer] * self.height * buffer.dtype.itemsize)


@dataclass(eq=False)
class Kernel:
    nests: Sequence[Nest]
    strips: Strips | None = None
    task_loops: int = 0  # without strips: how many loops of the one nest are numbered through as tasks
    sweep: Sweep | None = None
    # Each argument points at the first element that is used, so that kernels on different slices are the same code.
    arguments: dict[Buffer, int] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        scratch = self.scratch
        for nest in self.nests:
            accesses: list[Load | Store] = [*nest.stores, *nest.loads]
            for access in accesses:
                if access.buffer not in scratch:
                    self.arguments.setdefault(access.buffer, access.index.constant)

    @staticmethod
    def alone(nest: Nest, costs: Costs) -> "Kernel":
        count, tasks = 0, 1
        for loop in nest.schedule.loops:
            is_innermost = loop is nest.schedule.loops[-1] and not nest.schedule.reduction
            enough = costs.enough_small_tasks if is_innermost else costs.enough_tasks
            # Small sizes need enough tasks too, unless these are short already.
            are_short = varies(tasks) and nest.cycles(costs) <= costs.short_task * hint(tasks)
            fewest = hint(tasks) if are_short else smallest(tasks)
            if fewest >= enough or loop.axis is nest.serial:
                break
            count, tasks = count + 1, tasks * loop.trips
        return Kernel([nest], task_loops=count)

    @staticmethod
    def sweeping(sweep: Sweep) -> "Kernel":
        return Kernel(list(sweep.runs), sweep=sweep)

    def runs(self, nest: Nest) -> int:
        """How often all the tasks together run through its loops."""
        return self.sweep.runs[nest] if self.sweep else 1

    @property
    def tasks(self) -> int:
        if self.sweep:
            return self.sweep.tasks
        if self.strips:
            return ceil_divide(self.strips.rows, self.strips.height)
        return self.nests[0].when * math.prod(loop.trips for loop in self.nests[0].schedule.loops[: self.task_loops])

    @property
    def serves_any_task_count(self) -> bool:
        """Whether the code is the same for any extent of the outermost loop, which only the caller then knows."""
        if not self.task_loops:
            return False
        nest = self.nests[0]
        first, *others = nest.schedule.loops
        is_checked = any(isinstance(node, InRange) and first.axis in node.axes for node in nest.nodes)
        is_blocked = any(loop.axis is first.axis for loop in others)
        return first.extent % first.tile == 0 and not is_checked and not is_blocked

    @property
    def scratch(self) -> dict[Buffer, int]:
        """The bytes of each buffer that exists only in the thread's scratch."""
        if self.sweep:
            return {buffer: aligned(buffer.nbytes) for buffer in self.sweep.scratch}
        return {buffer: self.strips.bytes_of(buffer) for buffer in self.strips.scratch} if self.strips else {}

    @property
    def scratch_bytes(self) -> int:
        return sum(self.scratch.values())

    @property
    def description(self) -> str:
        return self.sweep.kind if self.sweep else " + ".join(nest.kind for nest in self.nests)

    @property
    def labels(self) -> tuple[str, ...]:
        if self.sweep:
            return self.sweep.labels
        return tuple(dict.fromkeys(label for nest in self.nests for label in nest.labels))

    @cached_property
    def name(self) -> str:
        """A symbol that is equal for two kernels only if their code is."""
        return "hybrid_" + hashlib.sha256(repr(_Fingerprint(self).parts).encode()).hexdigest()[:32]


_END = ";"


def _spelled(extent: int) -> object:
    """The emitter leaves out checks that the guards prove, so they are part of an extent that varies."""
    return (extent, extent.sizes.digest) if isinstance(extent, Extent) else extent


class _Fingerprint:
    """Everything that the emitter reads from a kernel, as plain values."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._numbers: dict[object, int] = {None: 0}
        self.parts: list[object] = [[(self._number(buffer), buffer.dtype.char) for buffer in kernel.arguments]]
        if strips := kernel.strips:
            scratch = [(self._number(buffer), buffer.dtype.char, row) for buffer, row in strips.scratch.items()]
            self.parts.append((_spelled(strips.rows), strips.height, scratch))
        self.parts.append(kernel.task_loops)
        if sweep := kernel.sweep:
            self.parts.append([(self._number(x), x.dtype.char, x.size) for x in sweep.scratch])
            self.parts.append([(self._number(axis), _spelled(axis.extent)) for axis in sweep.axes])
        self._add_stages(sweep.stages if sweep else kernel.nests, set(sweep.axes if sweep else ()))

    def _add_stages(self, stages: Sequence[Stage], around: set[Axis]) -> None:
        for stage in stages:
            self._looped = around
            if isinstance(stage, Nest):
                self._add(stage)
                continue
            if isinstance(stage, Each):
                axis = stage.axis
                self.parts.append(
                    ("each", self._number(axis), _spelled(axis.extent), self._index(stage.first), stage.step)
                )
                self._add_stages(stage.body, {*around, axis})
            else:
                self.parts.append(("when", self._number(stage.count)))
                self._add_stages(stage.body, around)
            self.parts.append("end")

    def _number(self, thing: object) -> int:
        return self._numbers.setdefault(thing, len(self._numbers))

    def _index(self, index: Index, buffer: Buffer | None = None) -> object:
        start = self._kernel.arguments.get(buffer, 0) if buffer else 0
        # An axis without a loop stays at 0.
        moving = (term for term in index.terms if term in self._looped or isinstance(term, Clamp))
        terms = [(self._number(term), _spelled(index.terms[term])) for term in moving]
        return self._number(buffer), _spelled(index.constant - start), terms

    def _add(self, nest: Nest) -> None:
        schedule, number = nest.schedule, self._number
        axes = [loop.axis for loop in (*schedule.loops, *schedule.reduction)]
        self._looped = {*self._looped, *axes}
        self.parts += [(number(x), self._index(x.left), x.unit) for x in axes if isinstance(x, PartialAxis)]
        open_ended = schedule.loops[0] if self._kernel.serves_any_task_count else None
        for loops in (schedule.loops, schedule.reduction):
            self.parts.append(
                [(number(x.axis), None if x is open_ended else _spelled(x.extent), x.tile, x.short) for x in loops]
            )
        self.parts += [number(schedule.vector), schedule.lanes, number(schedule.across), schedule.overlap]
        self.parts += [schedule.abreast, schedule.longest_sum, number(nest.serial)]
        for fetched in (schedule.prefetch, schedule.short_prefetch, schedule.warm):
            self.parts.append([self._index(index, buffer) for buffer, index in fetched])
        for node in nest.nodes:
            operands = map(self._numbers.__getitem__, node.operands)
            self.parts += (number(node), node.dtype.char, self._detail(node), *operands, _END)
        for store in nest.stores:
            self.parts.append((self._index(store.index, store.buffer), list(map(number, (store.value, *store.guard)))))

    def _detail(self, node: Expr) -> object:
        if isinstance(node, Apply):
            return node.op
        if isinstance(node, Const):
            return node.value
        if isinstance(node, Load):
            return "load", self._index(node.index, node.buffer), node.fill
        if isinstance(node, Total):
            return "total", node.op
        if isinstance(node, Clamp):
            return "clamp", _spelled(node.extent)
        assert isinstance(node, InRange | Position)
        return "index", self._index(node.index), _spelled(node.extent) if isinstance(node, InRange) else None
