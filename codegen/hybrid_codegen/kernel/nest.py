"""Loop nests."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hybrid_codegen.costs import Costs
from hybrid_codegen.kernel.expr import (
    Apply,
    Axis,
    Buffer,
    Clamp,
    Expr,
    Guard,
    Index,
    Load,
    Total,
    walk,
)
from hybrid_ir import ceil_divide, hint, varies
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
    short_prefetch: Fetches = ()  # if there is any, in its place in a short tile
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
    # An extent that is 1 in the calls that run it, and 0 in those that run another nest in its place.
    when: int = 1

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
