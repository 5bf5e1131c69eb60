"""The cost model that picks a contraction's register tile. Time is in issue slots of one vector multiply-add."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from hybrid_codegen.costs import Costs
from hybrid_codegen.kernel.extents import Spread


class Side(NamedTuple):
    """An output axis that may be unrolled, and which of the two operands vary along it."""

    extent: int
    in_a: bool
    in_b: bool
    limit: int  # on its tile
    spread: Spread | None = None  # if it varies; `extent` is then the usual one


class TileProblem(NamedTuple):
    sides: tuple[Side, ...]
    vector: Side
    vector_is_reduced: bool
    steps: int  # of the reduction, without the vector axis
    lanes: int
    registers: int
    max_sums: int
    registers_per_sum: int = 1
    whole: bool = False  # whether the tile must take all of the vector axis


class TileChoice(NamedTuple):
    cycles: float  # for all of the sides and the vector axis
    width: int  # along the vector axis
    tiles: tuple[int, ...]


def short_tile(tile: int, sums: int, costs: Costs) -> int:
    """The rows of the tile for what whole ones leave, if those have `sums` sums. A lower one would be no faster."""
    return min(max(math.ceil(costs.latency * tile / sums), math.ceil(tile / 2)), tile)


def _even_tiles(extent: int, most: int, varies: bool) -> list[int]:
    """The tiles that no smaller one matches in the number of trips."""
    if varies:
        return list(range(1, most + 1))
    return sorted({math.ceil(extent / math.ceil(extent / tile)) for tile in range(1, min(extent, most) + 1)})


def _tilings(sides: tuple[Side, ...], room: int) -> Iterator[tuple[int, ...]]:
    if not sides:
        yield ()
        return
    first, others = sides[0], sides[1:]
    # Each unrolled side that varies doubles the code, for its short tiles.
    fixed_only = tuple(side._replace(limit=1) if side.spread and first.spread else side for side in others)
    for tile in _even_tiles(first.extent, min(room, first.limit), bool(first.spread)):
        for rest in _tilings(fixed_only if tile > 1 else others, room // tile):
            yield tile, *rest


@functools.lru_cache(maxsize=4096)
def choose_tile(problem: TileProblem, costs: Costs) -> TileChoice:
    vector, lanes = problem.vector, problem.lanes
    all_vectors = math.ceil(vector.extent / lanes)
    if problem.vector_is_reduced:
        widths = [1]
    elif problem.whole:
        widths = [all_vectors]
    else:
        widths = _even_tiles(all_vectors, min(vector.limit, problem.max_sums), bool(vector.spread))
    best = TileChoice(math.inf, 1, ())
    for vectors in widths:
        for tiles in _tilings(problem.sides, problem.max_sums // vectors):
            cycles = _cycles(problem, vectors, tiles, costs)
            if cycles < best.cycles:
                width = vectors * lanes if vector.spread else min(vectors * lanes, vector.extent)
                best = TileChoice(cycles, width, tiles)
    return best


def _risk(spread: Spread, needed: int, costs: Costs) -> float:
    """What it costs that some calls have fewer positions than any tile needs. It favours axes that are long."""
    return 1 + costs.smallest_share * max(needed / spread.smallest - 1, 0)


def _cycles(problem: TileProblem, vectors: int, tiles: tuple[int, ...], costs: Costs) -> float:
    """Infinite for a tile that does not fit in the registers."""
    vector = problem.vector
    all_vectors = math.ceil(vector.extent / problem.lanes)
    sums, width = vectors * math.prod(tiles), vectors * problem.lanes
    trips: float = math.ceil(all_vectors / vectors)
    if vector.spread:
        trips = vector.extent / width * vector.spread.repetition(width, width)
        trips *= _risk(vector.spread, problem.lanes, costs)
    loads_a, loads_b = vectors if vector.in_a else 1, vectors if vector.in_b else 1
    # Unrolling an outer side, or one in place of the vector axis, scatters the accesses, so it has to pay.
    scattered = sum(tile > 1 for tile in tiles[:-1])
    for side, tile in zip(problem.sides, tiles, strict=True):
        loads_a *= tile if side.in_a else 1
        loads_b *= tile if side.in_b else 1
        if side.spread:
            trips *= (
                side.extent
                / tile
                * side.spread.repetition(tile, short_tile(tile, sums * problem.registers_per_sum, costs))
            )
            trips *= _risk(side.spread, costs.latency // 2, costs) if tile > 1 else 1
        else:
            trips *= math.ceil(side.extent / tile)
        if tile > 1 and (side.in_a, side.in_b) == (vector.in_a, vector.in_b):
            scattered += 2
    # The loads of one operand stay in registers, while those of the other pass through one more.
    if sums * problem.registers_per_sum + min(loads_a, loads_b) + 1 > problem.registers:
        return math.inf
    loading = loads_a * (costs.vector_load if vector.in_a else costs.broadcast_load)
    loading += loads_b * (costs.vector_load if vector.in_b else costs.broadcast_load)
    bottleneck = max(sums, costs.latency, loading, costs.load_slot * (loads_a + loads_b))
    step = bottleneck + costs.load_drag * loading + costs.step_overhead
    per_sum = costs.horizontal_sum / all_vectors if problem.vector_is_reduced else costs.store
    finish = sums * per_sum + costs.tile_overhead
    return trips * (problem.steps * step + finish) * (1 + costs.scattered_tile * scattered)
