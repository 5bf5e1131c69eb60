"""Loop order, vector axis and unrolling for elementwise nests and reductions."""

import math
from collections.abc import Iterable, Sequence

from hybrid_codegen.costs import Costs
from hybrid_codegen.kernel.expr import Axis, Expr, Index, InRange, Load, Position, Total, walk
from hybrid_codegen.kernel.nest import Loop, Schedule, Store, expressions
from hybrid_codegen.target import Target

# Strides up to this load whole vectors and drop what lies between.
SHUFFLED_STRIDE = 4


def indices_in(nodes: Iterable[Expr], stores: Iterable[Store] = ()) -> list[Index]:
    found = [node.index for node in nodes if isinstance(node, Load | Position | InRange)]
    return found + [store.index for store in stores]


def coalesce(axes: Sequence[Axis], indices: Sequence[Index], apart: Axis | None = None) -> list[Loop]:
    """Loops over `axes`, outermost first, with neighbours joined where every index runs straight through both."""
    loops: list[Loop] = []
    for axis in reversed(axes):
        if axis.extent == 1:
            continue
        if loops and apart not in (axis, loops[0].axis):
            inner = loops[0]
            terms = ((index.terms.get(axis, 0), index.terms.get(inner.axis, 0)) for index in indices)
            if all(outer == step * inner.extent for outer, step in terms):
                loops[0] = inner._replace(extent=inner.extent * axis.extent)
                continue
        loops.insert(0, Loop(axis, axis.extent))
    return loops


def dominant_load(nodes: Iterable[Expr], axes: Sequence[Axis]) -> Load | None:
    """The load that sets the layout: the largest, and among equals one whose layout was chosen, not given."""

    def weight(load: Load) -> tuple[int, bool]:
        strides = [abs(load.index.terms[axis]) for axis in axes if axis in load.index.terms]
        size = math.prod(axis.extent for axis in load.index.axes)
        return size, strides != sorted(strides, reverse=True)

    return max((node for node in nodes if isinstance(node, Load)), key=weight, default=None)


def by_stride(axes: Sequence[Axis], index: Index | None) -> list[Axis]:
    """`axes` from the longest stride to the shortest. One that `index` lacks keeps its place."""
    strides = {axis: _reach(index, axis) for axis in axes} if index else {}
    moving = iter(sorted((axis for axis in axes if strides.get(axis)), key=lambda axis: -strides[axis]))
    return [next(moving) if strides.get(axis) else axis for axis in axes]


def _reach(index: Index, axis: Axis) -> int:
    return max((abs(factor) for term, factor in index.terms.items() if axis in term.axes), default=0)


def _access_cost(stride: int | None, lanes: int, storing: bool, costs: Costs) -> float:
    if stride in (0, 1):
        return 1
    if stride is not None and not storing and -1 <= stride <= SHUFFLED_STRIDE:
        return costs.lane_access * abs(stride)
    return costs.lane_access * lanes


def plan_loops(
    axes: Sequence[Axis], reduction: Sequence[Axis], stores: Sequence[Store], target: Target, serial: Axis | None = None
) -> Schedule:
    nodes, costs = expressions(stores), target.costs
    loads = [node for node in nodes if isinstance(node, Load)]
    indices = indices_in(nodes, stores)
    source = dominant_load(nodes, [*axes, *reduction])
    outer = coalesce(by_stride(axes, stores[0].index), indices, serial)
    inner = coalesce(by_stride(reduction, source.index if source else None), indices)
    lanes = min(target.lanes_of(node.dtype) for node in nodes)
    steps = math.prod(loop.extent for loop in inner)
    repeated = set(walk(node for node in nodes if isinstance(node, Total)))

    def partner(vector: Axis) -> Axis | None:
        strided = [load for load in loads if not load.guard and load.index.stride(vector) not in (None, 0, 1)]
        candidates = [loop for loop in outer if loop.extent >= costs.min_transposed_rows and not inner and not serial]
        return next((c.axis for load in strided for c in candidates if load.index.stride(c.axis) == 1), None)

    def cost(loop: Loop) -> float:
        """Instructions per element stored, with this loop in the vector lanes."""
        used, across = loop.extent / math.ceil(loop.extent / lanes), partner(loop.axis)
        per_step, per_store = 0.0, sum(_access_cost(s.index.stride(loop.axis), int(used), True, costs) for s in stores)
        for node in nodes:
            price = 1.0
            if isinstance(node, Load):
                price = _access_cost(node.index.stride(loop.axis), int(used), False, costs)
                price = min(price, costs.transposed_load) if across and node.index.stride(across) == 1 else price
            per_step, per_store = (per_step + price, per_store) if node in repeated else (per_step, per_store + price)
        return per_step * steps / used + (per_store + costs.horizontal_sum if loop in inner else per_store / used)

    # Lanes of a scatter must not collide.
    allowed = [x for x in outer + inner if x.axis is not serial and stores[0].index.stride(x.axis) is not None]
    if not allowed:
        return Schedule(tuple(outer), tuple(inner))
    vector = min(reversed(allowed), key=cost)
    across = partner(vector.axis)
    # Several vectors give a reduction independent sums, and share the loop's overhead otherwise.
    most = costs.vectors_per_step
    if across or len(nodes) * min(steps, most) > costs.unrolled_nodes:
        vectors = 1
    else:
        vectors = most if len(nodes) < costs.small_body_nodes or inner else most // 2
    tiles = {vector.axis: lanes * vectors, **({across: lanes} if across else {})}
    if inner and vector in inner and vector.extent < most * lanes * vectors:
        tiles[vector.axis] = lanes
    budget = costs.unrolled_reduction_nodes // max(len(repeated) * vectors, 1)
    for loop in reversed(inner):
        if loop is vector or loop.extent > min(budget, costs.unrolled_reduction_steps):
            break
        tiles[loop.axis], budget = loop.extent, budget // loop.extent

    def tiled(loops: list[Loop]) -> tuple[Loop, ...]:
        loops = sorted(loops, key=lambda loop: loop is vector)
        return tuple(loop._replace(tile=min(tiles.get(loop.axis, 1), loop.extent)) for loop in loops)

    return Schedule(tiled(outer), tiled(inner), vector.axis, lanes, across)
