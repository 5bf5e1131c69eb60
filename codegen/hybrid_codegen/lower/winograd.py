"""3x3 convolution by Winograd's minimal filtering: F(4, 3) needs a quarter of the multiplications, F(2, 3) 4/9.

Tiles of the data and the filters are transformed, multiplied (one matrix product over the channels for each point of a
tile), and transformed back. For the weights' gradient the product runs over the tiles.
"""

import functools
import itertools
import math
from collections.abc import Sequence

from hybrid_codegen.kernel import toom
from hybrid_codegen.kernel.expr import FLOAT32, STATIC, ZERO, guard_for
from hybrid_codegen.kernel.extents import seen, smallest
from hybrid_codegen.kernel.view import View, domain
from hybrid_codegen.lower.context import Draft, Element, Lowering, Piece
from hybrid_codegen.lower.contraction import Contraction, choose_strategy, contract
from hybrid_codegen.lower.factors import Factor
from hybrid_codegen.lower.microkernel import panel_width
from hybrid_codegen.lower.outer_products import contract_steps
from hybrid_codegen.target import Target
from hybrid_ir import Shape, Window, ceil_divide, hint, varies

Tile = tuple[int, int]
_TILES = ((2, 2), (2, 4), (4, 2), (4, 4))
_SQUARE_TILES = ((2, 2), (4, 4))


def _applies(lowering: Lowering, data: View, weight: Shape, window: Window) -> bool:
    plain = window.size == (3, 3) and window.stride == window.dilation == (1, 1)
    wide = not varies(*weight) and min(weight[:2]) >= lowering.target.lanes
    return lowering.winograd and plain and wide and data.buffer.dtype == FLOAT32


def try_convolution(lowering: Lowering, direct: Contraction, data: View, weight: View, window: Window) -> Draft | None:
    """None where `direct` is cheaper."""
    if _applies(lowering, data, weight.shape, window) and data.shape[1] == weight.shape[1]:
        return _cheapest(lowering, direct, data, weight, window.low, flip=False)
    return None


def try_data_gradient(
    lowering: Lowering, direct: Contraction, grad: View, weight: View, window: Window
) -> Draft | None:
    if _applies(lowering, grad, weight.shape, window) and direct.shape[1] == weight.shape[1]:
        return _cheapest(lowering, direct, grad, weight.transpose((1, 0, 2, 3)), [2 - n for n in window.low], flip=True)
    return None


def _cheapest(
    lowering: Lowering, direct: Contraction, data: View, weight: View, low: Sequence[int], flip: bool
) -> Draft | None:
    (batch, filters, height, width), channels, lanes = direct.shape, data.shape[1], lowering.target.lanes
    static, costs = weight.level == STATIC, lowering.target.costs
    fetch_one = FLOAT32.itemsize / costs.memory_bytes_per_cycle

    pixels = batch * height * width
    shares = {max(share * seen(pixels), smallest(pixels)) / hint(pixels) for share in costs.shares_of_usual}

    def overlapped(arithmetic: float, fetch: float) -> float:
        """Fewer pixels than usual take less arithmetic, but wait as long for the weights."""
        return math.fsum(max(arithmetic, fetch / share) for share in shares) / len(shares)

    def cycles(tile: Tile) -> float:
        tiles, points = math.prod(_counts(batch, (height, width), tile)), (tile[0] + 2) * (tile[1] + 2)
        product = _estimate(lowering.target, tiles, points, channels, filters)[0]
        fetch = points * channels * filters * fetch_one
        transforms = hint(tiles) * points * (channels + filters) / lanes * costs.winograd_transform
        if static:
            return overlapped(product, fetch) + transforms
        return product + fetch + transforms + weight.size * costs.transpose

    # Each tile that some input shape chooses is another packed copy of the weights, so those have fewer choices.
    tile = min(_SQUARE_TILES if static else _TILES, key=cycles)
    direct_fetch = weight.size * fetch_one if static else 0
    if cycles(tile) >= overlapped(choose_strategy(lowering, direct, None).cycles, direct_fetch):
        return None
    return _draft(lowering, direct, data, weight, low, flip, tile)


def _counts(batch: int, extents: Sequence[int], tile: Tile) -> tuple[int, ...]:
    """Of tiles, along each axis."""
    return batch, *map(ceil_divide, extents, tile)


def _row_length(points: int, channels: int) -> int:
    """An odd number of cache lines, so that tiles fall in different sets."""
    return ceil_divide(points * channels, 16) // 2 * 32 + 16


def _by_tile(tiles: int, points: int, channels: int, level: int) -> View:
    """`(tile, point, channel)`."""
    row = _row_length(points, channels)
    view = View.dense((tiles, row), FLOAT32, level)
    return view._replace(shape=(tiles, points, channels), strides=(row, channels, 1))


def _by_point(tiles: int, points: int, channels: int, level: int) -> View:
    """The same dimensions, with all the tiles of a point together."""
    return _by_tile(points, tiles, channels, level).transpose((1, 0, 2))


def _product(
    tiles: int, points: int, channels: int, filters: int, panel: int, levels: tuple[int, int] = (1, STATIC)
) -> Contraction:
    axes, (tile, point, group, lane) = domain((tiles, points, filters // panel, panel))
    reduction, (channel,) = domain([channels])
    data = Factor(_by_tile(tiles, points, channels, levels[0]), (tile, point, channel))
    weight = Factor(
        View.dense((points, filters // panel, channels, panel), FLOAT32, levels[1]), (point, group, channel, lane)
    )
    return Contraction(
        (tiles, points, filters), (tile, point, group * panel + lane), axes, reduction, data, weight, "winograd product"
    )


@functools.lru_cache(maxsize=1024)
def _estimate(target: Target, tiles: int, points: int, channels: int, filters: int) -> tuple[float, int]:
    """The cycles of the product, and the best width of a panel."""
    strategy = choose_strategy(Lowering(target, True), _product(tiles, points, channels, filters, filters), None)
    return strategy.cycles, strategy.width


def _draft(
    lowering: Lowering,
    direct: Contraction,
    data: View,
    weight: View,
    low: Sequence[int],
    flip: bool,
    tile: Tile,
) -> Draft:
    batch, filters, height, width = shape = direct.shape
    channels = data.shape[1]
    counts, sides = _counts(batch, (height, width), tile), (tile[0] + 2, tile[1] + 2)
    sizes = (math.prod(counts), math.prod(sides), channels, filters)
    if weight.level == STATIC:
        panel = panel_width(lowering.target, FLOAT32, filters, channels, _row_length(sizes[1], channels))
    else:
        panel = _estimate(lowering.target, *sizes)[1]
    product = _product(*sizes, filters if filters % panel else panel, (data.level, weight.level))
    product = product._replace(multiplier=direct.multiplier)
    _store_filters(lowering, weight, product.b.view, flip, tile)

    _store_tiles(lowering, data, product.a.view, counts, tile, low, toom.transform_data)
    products = _by_tile(sizes[0], sizes[1], filters, product.level)
    lowering.commit(contract(lowering, product, products), products)

    axes, (sample, y, x, channel) = domain((*counts, filters))
    number = (sample * counts[1] + y) * counts[2] + x
    grid = [
        [products.load((number, ZERO + i * sides[1] + j, channel)) for j in range(sides[1])] for i in range(sides[0])
    ]
    elements = []
    rows, columns = (None if varies(extent) else extent for extent in (height, width))
    for i, row in enumerate(toom.both_ways(toom.interpolate, grid, tile)[:rows]):
        for j, value in enumerate(row[:columns]):
            place = (sample, channel, y * tile[0] + i, x * tile[1] + j)
            elements.append(Element(place, value, guard_for(place, shape)))
    return Draft([Piece(axes, elements, kind="winograd output")], (0, 2, 3, 1))


def _store_filters(lowering: Lowering, weight: View, panels: View, flip: bool, tile: Tile) -> None:
    _, groups, channels, panel = panels.shape
    axes, (group, channel, row, column, lane) = domain((groups, channels, 3, 3, panel))
    taps = Factor(weight, (group * panel + lane, channel, row, column)).packed(lowering, axes)
    order = (2, 1, 0) if flip else (0, 1, 2)
    grid = [[taps.substitute({axes[2]: ZERO + i, axes[3]: ZERO + j}).load() for j in order] for i in order]
    values = itertools.chain(*toom.both_ways(toom.transform_filter, grid, tile))
    elements = [Element((ZERO + point, group, channel, lane), value) for point, value in enumerate(values)]
    lowering.commit(Draft([Piece([*axes[:2], axes[4]], elements, kind="winograd filter")]), panels)


def _store_tiles(
    lowering: Lowering,
    image: View,
    into: View,
    counts: Sequence[int],
    tile: Tile,
    low: Sequence[int],
    transform: toom.Transform,
) -> None:
    """Transform a patch at each of `counts` tiles of `image`. The data's patches overlap, and a gradient's do not."""
    if image.strides[1] != 1:
        source, image = image, View.dense(image.shape, FLOAT32, image.level, (0, 2, 3, 1))
        lowering.copy(source, image)
    axes, (sample, y, x, channel) = domain((*counts, image.shape[1]))
    number, margin = (sample * counts[1] + y) * counts[2] + x, 2 * (transform is toom.transform_data)
    rows, columns = (
        [at * n + i - edge for i in range(n + margin)] for at, n, edge in zip((y, x), tile, low, strict=True)
    )
    patch = [[Factor(image, (sample, channel, row, column)).load() for column in columns] for row in rows]
    values = itertools.chain(*toom.both_ways(transform, patch, tile))
    elements = [Element((number, ZERO + point, channel), value) for point, value in enumerate(values)]
    lowering.commit(Draft([Piece(axes, elements, kind="winograd input")]), into)


def try_weight_gradient(
    lowering: Lowering, direct: Contraction, data: View, grad: View, window: Window
) -> Draft | None:
    (filters, channels, *_), (batch, _, *extents) = direct.shape, grad.shape
    if not (_applies(lowering, data, direct.shape, window) and data.shape[1] == channels):
        return None

    counts = functools.partial(_counts, batch, extents)

    def product(tile: Tile) -> Contraction:
        tiles, points = math.prod(counts(tile)), (tile[0] + 2) * (tile[1] + 2)
        axes, (point, channel, out) = domain((points, channels, filters))
        reduction, (number,) = domain([tiles])
        a = Factor(_by_point(tiles, points, channels, data.level), (number, point, channel))
        b = Factor(_by_point(tiles, points, filters, grad.level), (number, point, out))
        return Contraction(
            (channels, points, filters), (channel, point, out), axes, reduction, a, b, "winograd product"
        )

    def cycles(tile: Tile) -> float:
        problem = product(tile)
        moved = hint(problem.a.view.size + problem.b.view.size) + 2 * math.prod(problem.shape)
        transforms = moved / lowering.target.lanes * lowering.target.costs.winograd_transform
        return choose_strategy(lowering, problem, None).cycles + transforms

    tile = min(_TILES, key=cycles)
    if cycles(tile) >= choose_strategy(lowering, direct, None).cycles:
        return None
    problem, side = product(tile)._replace(multiplier=direct.multiplier), tile[1] + 2
    _store_tiles(lowering, data, problem.a.view, counts(tile), tile, window.low, toom.transform_data)
    _store_tiles(lowering, grad, problem.b.view, counts(tile), tile, (0, 0), toom.spread)
    products = _by_tile(channels, problem.shape[1], filters, problem.level)
    lowering.commit(contract_steps(lowering, problem, products), products)
    axes, (channel, out) = domain((channels, filters))
    grid = [[products.load((channel, ZERO + i * side + j, out)) for j in range(side)] for i in range(tile[0] + 2)]
    taps = toom.both_ways(toom.gather_filter, grid, tile)
    elements = [Element((out, channel, ZERO + i, ZERO + j), taps[i][j]) for i in range(3) for j in range(3)]
    return Draft([Piece(axes, elements, kind="winograd filter gradient")], (1, 2, 3, 0))
