"""Loop order, vector axis and unrolling for elementwise nests and reductions."""

import functools
import math
from collections.abc import Iterable, Sequence

from hybrid_codegen.costs import Costs
from hybrid_codegen.kernel.expr import Axis, Expr, Index, InRange, Load, PartialAxis, Position, Total, walk
from hybrid_codegen.kernel.extents import spread_of
from hybrid_codegen.kernel.nest import Fetches, Loop, Schedule, Store, expressions, final_arithmetic
from hybrid_codegen.target import Target
from hybrid_ir import ceil_divide, hint, varies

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
        if loops and not any(x is apart or isinstance(x, PartialAxis) for x in (axis, loops[0].axis)):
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
        strides = [abs(hint(load.index.terms[axis])) for axis in axes if axis in load.index.terms]
        size = math.prod(hint(axis.extent) for axis in load.index.axes)
        return size, strides != sorted(strides, reverse=True)

    return max((node for node in nodes if isinstance(node, Load)), key=weight, default=None)


def by_stride(axes: Sequence[Axis], index: Index | None) -> list[Axis]:
    """`axes` from the longest stride to the shortest. One that `index` lacks keeps its place."""
    strides = {axis: _reach(index, axis) for axis in axes} if index else {}
    moving = iter(sorted((axis for axis in axes if strides.get(axis)), key=lambda axis: -strides[axis]))
    return [next(moving) if strides.get(axis) else axis for axis in axes]


def _reach(index: Index, axis: Axis) -> int:
    return max((abs(hint(factor)) for term, factor in index.terms.items() if axis in term.axes), default=0)


def is_shuffled(stride: int) -> bool:
    return not varies(stride) and -1 <= stride <= SHUFFLED_STRIDE


def rest_in_lanes(vector: Axis, stores: Sequence[Store], lanes: int) -> int:
    """How many lanes a short tile has. Only neighbouring elements are worth a mask, so otherwise it is one."""
    accesses: list[Load | Store] = [*stores, *(node for node in expressions(stores) if isinstance(node, Load))]
    return lanes if all(access.index.stride(vector) in (0, 1) for access in accesses) else 1


def _by_lane(stride: int | None, storing: bool) -> bool:
    """Whether each lane of a vector is moved alone."""
    shuffled = stride is not None and not storing and is_shuffled(stride)
    return stride not in (0, 1) and not shuffled


def _access_cost(stride: int | None, lanes: int, storing: bool, costs: Costs) -> float:
    if stride is None or _by_lane(stride, storing):
        return costs.lane_access * lanes
    return 1 if stride in (0, 1) else costs.lane_access * abs(stride)


def points_abreast(stores: Sequence[Store], costs: Costs) -> int:
    """A core looks only so far ahead, so it idles in a long chain of dependent instructions unless others are near."""
    depths: dict[Expr, int] = {}
    for node in final_arithmetic(stores):
        depths[node] = 1 + max(depths.get(operand, 0) for operand in node.operands)
    return costs.vectors_per_step if max(depths.values(), default=0) >= costs.long_chain else 1


def _vectors_per_step(size: int, reduces: bool, is_long_chain: bool, costs: Costs) -> int:
    """Several give a reduction or a long chain independent work, and share the loop's overhead otherwise."""
    most = costs.vectors_per_step
    if size > costs.unrolled_nodes:
        return most // 2 if is_long_chain and size <= 2 * costs.unrolled_nodes else 1
    return most if size < costs.small_body_nodes or reduces or is_long_chain else most // 2


def lanes_used(extent: int, lanes: int) -> float:
    """In the average vector along an axis."""
    if varies(extent):
        return lanes / spread_of(extent).repetition(lanes, lanes)
    return extent / math.ceil(extent / lanes)


def plan_loops(
    axes: Sequence[Axis], reduction: Sequence[Axis], stores: Sequence[Store], target: Target, serial: Axis | None = None
) -> Schedule:
    nodes, costs = expressions(stores), target.costs
    loads = [node for node in nodes if isinstance(node, Load)]
    indices = indices_in(nodes, stores)
    source = dominant_load(nodes, [*axes, *reduction])
    outer = coalesce(by_stride(axes, stores[0].index), indices, serial)
    inner = coalesce(by_stride(reduction, source.index if source else None), indices)
    # What is float64 only in passing takes two vectors, which then run side by side.
    lasting = [*(node for node in nodes if isinstance(node, Load | Total)), *(store.value for store in stores)]
    lanes = min(target.lanes_of(node.dtype) for node in lasting)
    steps = math.prod(hint(loop.extent) for loop in inner)
    repeated = set(walk(node for node in nodes if isinstance(node, Total)))
    others_per_step = len(repeated.difference(loads))
    others_per_store = len(nodes) - len(loads) - others_per_step

    @functools.cache
    def partner(vector: Axis) -> Axis | None:
        """The axis to transpose with, for loads that do not run along `vector`."""
        if inner or serial:
            return None
        strided = [load for load in loads if not load.guard and load.index.stride(vector) not in (None, 0, 1)]
        candidates = [loop.axis for loop in outer if hint(loop.extent) >= costs.min_transposed_rows]
        across = next((axis for load in strided for axis in candidates if load.index.stride(axis) == 1), None)
        if across is None:
            return None
        left = [x for x in moved_by_lane(vector) if x not in strided or x.index.stride(across) != 1]
        size = len(nodes) + len(left) * lanes * costs.lane_access
        return across if size <= costs.max_transposed_nodes else None

    def moved_by_lane(vector: Axis) -> list[Load | Store]:
        accesses: list[Load | Store] = [*loads, *stores]
        return [x for x in accesses if _by_lane(x.index.stride(vector), isinstance(x, Store))]

    def cost(loop: Loop) -> float:
        """Instructions per element stored, with this loop in the vector lanes."""
        used, across = lanes_used(loop.extent, lanes), partner(loop.axis)
        per_step, per_store = float(others_per_step), float(others_per_store)
        per_store += sum(_access_cost(x.index.stride(loop.axis), int(used), True, costs) for x in stores)
        for load in loads:
            price = _access_cost(load.index.stride(loop.axis), int(used), False, costs)
            if across and load.index.stride(across) == 1:
                price = min(price, costs.transposed_load)
            if load in repeated:
                per_step += price
            else:
                per_store += price
        return per_step * steps / used + (per_store + costs.horizontal_sum if loop in inner else per_store / used)

    # Lanes of a scatter must not collide.
    allowed = [x for x in outer + inner if x.axis is not serial and stores[0].index.stride(x.axis) is not None]
    if not allowed:
        return Schedule(tuple(outer), tuple(inner))
    vector = min(reversed(allowed), key=cost) if len(allowed) > 1 else allowed[0]
    across = partner(vector.axis)
    most, abreast = costs.vectors_per_step, points_abreast(stores, costs)
    if across or moved_by_lane(vector.axis):
        vectors = 1
    else:
        vectors = _vectors_per_step(len(nodes) * min(steps, most), bool(inner), abreast > 1, costs)
    tiles = {vector.axis: lanes * vectors, **({across: lanes} if across else {})}
    if not (inner or across) and len(nodes) <= costs.max_transposed_nodes:
        for rows in [loop for loop in outer if loop is not vector and loop.axis is not serial][-1:]:
            tiles[rows.axis] = _rows_sharing_indices(loads, rows.axis, vector.axis, target)
    if inner and vector in inner and hint(vector.extent) < most * lanes * vectors:
        tiles[vector.axis] = lanes
    budget = costs.unrolled_reduction_nodes // max(len(repeated) * vectors, 1)
    for loop in reversed(inner):
        if loop is vector or varies(loop.extent) or loop.extent > min(budget, costs.unrolled_reduction_steps):
            break
        tiles[loop.axis], budget = loop.extent, budget // loop.extent

    def tiled(loops: list[Loop]) -> tuple[Loop, ...]:
        loops = sorted(loops, key=lambda loop: loop is vector)
        return tuple(map(with_tile, loops))

    def with_tile(loop: Loop) -> Loop:
        tile = tiles.get(loop.axis, 1)
        if not varies(loop.extent):
            return loop._replace(tile=min(tile, loop.extent))
        return loop._replace(tile=tile, short=rest_in_lanes(loop.axis, stores, lanes) if loop is vector else 1)

    loops = tiled(outer)
    warm = () if inner else _next_rows(loads, loops, lanes, costs)
    return Schedule(loops, tiled(inner), vector.axis, lanes, across, warm=warm, abreast=abreast)


def _rows_sharing_indices(loads: Sequence[Load], rows: Axis, vector: Axis, target: Target) -> int:
    """Several gathers within each row, as in interpolation, spend most of their time on indices that rows can share."""
    gathers = [load for load in loads if load.index.stride(vector) is None]
    row_bytes = [abs(hint(load.index.stride(rows) or 0)) * load.buffer.dtype.itemsize for load in gathers]
    if len(gathers) < 2 or not all(row_bytes):
        return 1
    fitting = int(target.cache_bytes * target.costs.held_share) // max(row_bytes)
    return max(min(target.costs.gathered_rows, fitting), 1)


def _next_rows(loads: Sequence[Load], loops: Sequence[Loop], lanes: int, costs: Costs) -> Fetches:
    """The processor cannot foresee a gather within a row, so the next row is fetched meanwhile, from end to end."""
    if len(loops) < 2 or varies(loops[-1].extent):
        return ()
    rows, columns = loops[-2:]
    fetches = {}
    for load in loads:
        length, itemsize = load.index.stride(rows.axis), load.buffer.dtype.itemsize
        if load.index.stride(columns.axis) is None and length and not varies(length):
            step = ceil_divide(length, columns.extent)
            if 0 < length * itemsize <= costs.max_fetched_row and step * lanes * itemsize <= 2 * costs.cache_line:
                start = {term: factor for term, factor in load.index.terms.items() if columns.axis not in term.axes}
                fetches[load.buffer] = Index({**start, columns.axis: step}, load.index.constant + length * rows.tile)
    return tuple(fetches.items())
