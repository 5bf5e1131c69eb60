"""The cost model that picks a contraction's register tile. Time is in issue slots of one vector multiply-add."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

# Independent sums that keep the multiply-add units busy.
_LATENCY = 8
# A vector usually comes from the second-level cache, and a broadcast scalar from the first.
_VECTOR_LOAD, _BROADCAST = 2.0, 0.7
# Loads keep up with multiply-adds only while there are clearly fewer of them.
_LOAD_SLOT = 1.25
_EPILOGUE, _HORIZONTAL_SUM, _TILE_OVERHEAD = 3, 10, 12


class Side(NamedTuple):
    """An output axis that may be unrolled, and which of the two operands vary along it."""

    extent: int
    in_a: bool
    in_b: bool
    limit: int  # on its tile


class TileProblem(NamedTuple):
    sides: tuple[Side, ...]
    vector: Side
    vector_is_reduced: bool
    steps: int  # of the reduction, without the vector axis
    lanes: int
    registers: int
    max_sums: int
    whole: bool = False  # whether the tile must take all of the vector axis


class TileChoice(NamedTuple):
    cycles: float  # for all of the sides and the vector axis
    width: int  # along the vector axis
    tiles: tuple[int, ...]


def _even_tiles(extent: int, most: int) -> list[int]:
    """The tiles that no smaller one matches in the number of trips."""
    return sorted({math.ceil(extent / math.ceil(extent / tile)) for tile in range(1, min(extent, most) + 1)})


def _tilings(sides: tuple[Side, ...], room: int) -> Iterator[tuple[int, ...]]:
    if not sides:
        yield ()
        return
    for tile in _even_tiles(sides[0].extent, min(room, sides[0].limit)):
        for rest in _tilings(sides[1:], room // tile):
            yield tile, *rest


@functools.lru_cache(maxsize=4096)
def choose_tile(problem: TileProblem) -> TileChoice:
    sides, vector, reduced, steps, lanes, registers, max_sums, whole = problem
    total_vectors = math.ceil(vector.extent / lanes)
    best = TileChoice(math.inf, 1, ())
    for vectors in (
        [1] if reduced else [total_vectors] if whole else _even_tiles(total_vectors, min(vector.limit, max_sums))
    ):
        for tiles in _tilings(sides, max_sums // vectors):
            sums, trips = vectors * math.prod(tiles), math.ceil(total_vectors / vectors)
            from_a, from_b = (vectors if used else 1 for used in (vector.in_a, vector.in_b))
            for side, tile in zip(sides, tiles, strict=True):
                from_a, from_b = from_a * (tile if side.in_a else 1), from_b * (tile if side.in_b else 1)
                trips *= math.ceil(side.extent / tile)
            if sums + min(from_a, from_b) + 1 > registers:
                continue
            loads = from_a * (_VECTOR_LOAD if vector.in_a else _BROADCAST)
            loads += from_b * (_VECTOR_LOAD if vector.in_b else _BROADCAST)
            step = max(sums, _LATENCY, loads, _LOAD_SLOT * (from_a + from_b)) + 0.15 * loads + 0.3
            finish = sums * (_HORIZONTAL_SUM / total_vectors if reduced else _EPILOGUE) + _TILE_OVERHEAD
            # Unrolling an outer side, or one in place of the vector axis, scatters the accesses, so it has to pay.
            scattered = sum(tile > 1 for tile in tiles[:-1])
            scattered += 2 * sum(tile > 1 for side, tile in zip(sides, tiles, strict=True) if side[1:3] == vector[1:3])
            cycles = trips * (steps * step + finish) * (1 + 0.005 * scattered)
            if cycles < best.cycles:
                best = TileChoice(cycles, min(vectors * lanes, vector.extent), tiles)
    return best
