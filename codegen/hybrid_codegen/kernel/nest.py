"""Loop nests, and kernels made of them."""

import hashlib
import math
from collections.abc import Iterable, Sequence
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
    Guard,
    Index,
    InRange,
    Load,
    Position,
    Total,
    aligned,
    walk,
)
from hybrid_codegen.kernel.extents import smallest
from hybrid_ir import Extent, ceil_divide, hint, varies
from hybrid_ir.forks import cached_property

LONGEST_SUM = 256


class Store(NamedTuple):
    buffer: Buffer
    index: Index  # type: ignore[assignment]
    value: Expr
    guard: Guard = ()


class Loop(NamedTuple):
    """`tile` positions of `axis` are unrolled in each iteration.

    An axis without a loop stays at 0: `extent` exceeds the axis's own where the loop runs on through outer axes.
    A second loop over the same axis runs through one tile of the first.

    Where the length varies, tiles of `short` positions take what whole ones leave. The last may have too few: it then
    masks lanes, or repeats its last row.
    """

    axis: Axis
    extent: int
    tile: int = 1
    short: int = 1

    @property
    def trips(self) -> int:
        return ceil_divide(self.extent, self.tile)


Fetches = tuple[tuple[Buffer, Index], ...]


class Schedule(NamedTuple):
    loops: tuple[Loop, ...]
    reduction: tuple[Loop, ...] = ()
    vector: Axis | None = None
    lanes: int = 1
    # Loads that run along this axis, and not along the vector axis, are transposed in registers.
    across: Axis | None = None
    # Move a last, partial tile back to overlap its neighbour. That recomputes a little, and saves a second body.
    overlap: bool = False
    # Fetched into cache in each step of the reduction.
    prefetch: Fetches = ()
    # Fetched for each point of a tile before its reduction, so that the epilogue does not wait for memory.
    warm: Fetches = ()
    # The points of a tile whose final arithmetic is interleaved, one instruction of each in turn.
    abreast: int = 1
    # The most values that one sum takes before it is set aside, where the length of the reduction varies.
    longest_sum: int = LONGEST_SUM

    @property
    def extents(self) -> dict[Axis, int]:
        return {loop.axis: loop.extent for loop in reversed(self.loops)}

    def first_loop_over(self, extent: int) -> Loop:
        """The outermost loop, cut to one strip. A product's rows are spread evenly over its tiles, to repeat fewer."""
        loop = self.loops[0]._replace(extent=extent)
        if varies(extent):
            return loop
        tile = min(loop.tile, extent)
        if self.overlap and loop.axis is not self.vector:
            tile = ceil_divide(extent, ceil_divide(extent, tile))
        return loop._replace(tile=tile, short=min(loop.short, tile))


@dataclass(eq=False)
class Nest:
    stores: tuple[Store, ...]
    schedule: Schedule
    labels: tuple[str, ...] = ()
    kind: str = "elementwise"
    # Steps of this axis may store to the same place, so they run in order.
    serial: Axis | None = None

    @cached_property
    def nodes(self) -> list[Expr]:
        return expressions(self.stores)

    @cached_property
    def loads(self) -> list[Load]:
        return [node for node in self.nodes if isinstance(node, Load)]

    @cached_property
    def reads(self) -> list[Buffer]:
        return list(dict.fromkeys(load.buffer for load in self.loads))

    @cached_property
    def writes(self) -> list[Buffer]:
        return list(dict.fromkeys(store.buffer for store in self.stores))

    @property
    def in_place(self) -> bool:
        return any(buffer in self.reads for buffer in self.writes)

    def _count(self, kinds: type | tuple[type, ...]) -> int:
        """How many times nodes of these kinds are evaluated, per element."""
        totals = [node for node in self.nodes if isinstance(node, Total)]
        inside = sum(isinstance(node, kinds) for node in walk(totals))
        outside = sum(isinstance(node, kinds) for node in self.nodes) - inside
        steps = math.prod(loop.extent for loop in self.schedule.reduction)
        return math.prod(self.schedule.extents.values()) * (inside * steps + outside)

    @property
    def points(self) -> int:
        """Of all its loops together, which its cost is about proportional to."""
        return math.prod(self.schedule.extents.values()) * math.prod(loop.extent for loop in self.schedule.reduction)

    @property
    def flops(self) -> int:
        return self._count((Apply, Total))

    @cached_property
    def _instructions(self) -> float:
        """In a product's tile, the loads are hidden, and one instruction both multiplies and adds."""
        return hint(self.flops) / 2 if self.schedule.overlap else hint(self._count((Apply, Total, Load)))

    def cycles(self, costs: Costs) -> float:
        """A rough cost on one core, at the hinted sizes."""
        stored = hint(math.prod(self.schedule.extents.values())) * len(self.stores)
        return (self._instructions + costs.store * stored) / self.schedule.lanes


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
    # Each argument points at the first element that is used, so that kernels on different slices are the same code.
    arguments: dict[Buffer, int] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        for nest in self.nests:
            accesses: list[Load | Store] = [*nest.stores, *nest.loads]
            for access in accesses:
                if not (self.strips and access.buffer in self.strips.scratch):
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

    @property
    def tasks(self) -> int:
        if self.strips:
            return ceil_divide(self.strips.rows, self.strips.height)
        return math.prod(loop.trips for loop in self.nests[0].schedule.loops[: self.task_loops])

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
    def scratch_bytes(self) -> int:
        return sum(map(self.strips.bytes_of, self.strips.scratch)) if self.strips else 0

    @property
    def description(self) -> str:
        return " + ".join(nest.kind for nest in self.nests)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(label for nest in self.nests for label in nest.labels))

    @cached_property
    def name(self) -> str:
        """A symbol that is equal for two kernels only if their code is."""
        return "hybrid_" + hashlib.sha256(repr(_Fingerprint(self).parts).encode()).hexdigest()[:32]


def expressions(stores: Iterable[Store]) -> list[Expr]:
    roots: list[Expr] = []
    for store in stores:
        roots += [store.value, *store.guard, *(term for term in store.index.terms if isinstance(term, Clamp))]
    return walk(roots)


def final_arithmetic(stores: Iterable[Store]) -> list[Expr]:
    """The operations that lead from loads and finished totals to the values stored, operands first."""
    values = [store.value for store in stores]
    needed, found = set(values), []
    for node in reversed(walk(values)):
        if node in needed and isinstance(node, Apply):
            needed.update(node.operands)
            found.append(node)
    return [*reversed(found)]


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
        for nest in kernel.nests:
            self._add(nest)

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
        self._looped = {loop.axis for loop in (*schedule.loops, *schedule.reduction)}
        open_ended = schedule.loops[0] if self._kernel.serves_any_task_count else None
        for loops in (schedule.loops, schedule.reduction):
            self.parts.append(
                [(number(x.axis), None if x is open_ended else _spelled(x.extent), x.tile, x.short) for x in loops]
            )
        self.parts += [number(schedule.vector), schedule.lanes, number(schedule.across), schedule.overlap]
        self.parts += [schedule.abreast, schedule.longest_sum, number(nest.serial)]
        for fetched in (schedule.prefetch, schedule.warm):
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
