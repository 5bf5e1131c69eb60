"""3x3 convolution by Winograd's minimal filtering: F(4, 3) needs a quarter of the multiplications, F(2, 3) 4/9.

Tiles of the data and the filters are evaluated at a few points, multiplied point by point (one matrix product over the
channels for each), and interpolated back. The points are 0, infinity, and pairs of opposite sign.
"""

import itertools
import math
from collections.abc import Callable, Sequence

from hybrid_codegen.kernel.expr import FLOAT32, STATIC, ZERO, Expr, fma, guard_for
from hybrid_codegen.kernel.view import View, domain
from hybrid_codegen.lower.context import Draft, Element, Lowering, Piece
from hybrid_codegen.lower.contraction import Contraction, choose_strategy, contract
from hybrid_codegen.lower.factors import TRANSPOSE_COST, Factor
from hybrid_ir import Window

# By the outputs of a tile. These points have a third of the rounding error of the textbook's 1 and 2.
_POINTS = {2: (1.0,), 4: (0.625, 1.5)}
# Cycles for one vector of one point of a transform, and the bytes of weights that memory delivers in a cycle.
_TRANSFORM_COST, _BANDWIDTH = 7, 4.0

Transform = Callable[[Sequence[Expr], Sequence[float]], list[Expr]]


def _scaled_sum(a: Expr, factor: float, b: Expr) -> Expr:
    return b + a if factor == 1 else b - a if factor == -1 else fma(a, factor, b)


def _transform_data(d: Sequence[Expr], points: Sequence[float]) -> list[Expr]:
    """Each row of the transform is the polynomial that vanishes at all the other finite points."""

    def vanishing(values: Sequence[Expr], roots: Sequence[float]) -> Expr:
        for root in roots:
            values = [_scaled_sum(low, -root * root, high) for low, high in itertools.pairwise(values)]
        return values[0]

    rows = [vanishing(d[0::2], points)]
    for point in points:
        others = [other for other in points if other != point]
        even, odd = vanishing(d[2:-1:2], others), vanishing(d[1:-1:2], others)
        rows += [_scaled_sum(odd, point, even), _scaled_sum(odd, -point, even)]
    return [*rows, vanishing(d[1::2], points)]


def _transform_filter(g: Sequence[Expr], points: Sequence[float]) -> list[Expr]:
    rows = [g[0] * (1 / math.prod(-point * point for point in points))]
    for point in points:
        scale = 1 / (2 * point**2 * math.prod(point**2 - other**2 for other in points if other != point))
        even = _scaled_sum(g[2], point**2, g[0])
        rows += [_scaled_sum(g[1], sign * point, even) * scale for sign in (1, -1)]
    return [*rows, g[2]]


def _interpolate(m: Sequence[Expr], points: Sequence[float]) -> list[Expr]:
    pairs = [(plus + minus, plus - minus) for plus, minus in zip(m[1:-1:2], m[2:-1:2], strict=True)]
    outputs = []
    for power in range(2 * len(points)):
        total = {0: m[0], 2 * len(points) - 1: m[-1]}.get(power)
        for point, pair in zip(points, pairs, strict=True):
            term = pair[power % 2]
            total = term * point**power if total is None else _scaled_sum(term, point**power, total)
        assert total
        outputs.append(total)
    return outputs


def _both_ways(transform: Transform, grid: Sequence[Sequence[Expr]], tile: tuple[int, int]) -> list[list[Expr]]:
    columns = [transform(column, _POINTS[tile[0]]) for column in zip(*grid, strict=True)]
    return [transform(row, _POINTS[tile[1]]) for row in zip(*columns, strict=True)]


def _applies(lowering: Lowering, data: View, weight: View, window: Window) -> bool:
    plain = window.size == (3, 3) and window.stride == window.dilation == (1, 1)
    wide = min(weight.shape[:2]) >= lowering.target.lanes
    return lowering.winograd and plain and wide and data.buffer.dtype == FLOAT32


def try_convolution(lowering: Lowering, direct: Contraction, data: View, weight: View, window: Window) -> Draft | None:
    """None where `direct` is cheaper."""
    if _applies(lowering, data, weight, window) and data.shape[1] == weight.shape[1]:
        return _cheapest(lowering, direct, data, weight, window.low, flip=False)
    return None


def try_data_gradient(
    lowering: Lowering, direct: Contraction, grad: View, weight: View, window: Window
) -> Draft | None:
    if _applies(lowering, grad, weight, window) and direct.shape[1] == weight.shape[1]:
        return _cheapest(lowering, direct, grad, weight.transpose((1, 0, 2, 3)), [2 - n for n in window.low], flip=True)
    return None


def _cheapest(
    lowering: Lowering, direct: Contraction, data: View, weight: View, low: Sequence[int], flip: bool
) -> Draft | None:
    (batch, filters, height, width), channels, lanes = direct.shape, data.shape[1], lowering.target.lanes
    static = weight.buffer.level == STATIC

    def cycles(tile: tuple[int, int]) -> float:
        tiles, points = batch * math.ceil(height / tile[0]) * math.ceil(width / tile[1]), (tile[0] + 2) * (tile[1] + 2)
        product = choose_strategy(lowering, _product(tiles, points, channels, filters, filters), None).cycles
        fetch = 4 * points * channels * filters / _BANDWIDTH
        transforms = tiles * points * (channels + filters) / lanes * _TRANSFORM_COST
        if static:
            return max(product, fetch) + transforms
        return product + fetch / 2 + transforms + weight.size * TRANSPOSE_COST

    tile = min(((2, 2), (2, 4), (4, 2), (4, 4)), key=cycles)
    if cycles(tile) >= max(choose_strategy(lowering, direct, None).cycles, static * 4 * weight.size / _BANDWIDTH):
        return None
    return _draft(lowering, direct.shape, data, weight, low, flip, tile)


def _by_tile(tiles: int, points: int, channels: int, level: int) -> View:
    """`(tile, point, channel)`. Tiles are an odd number of cache lines apart, so that they fall in different sets."""
    row = math.ceil(points * channels / 16) * 16 | 16
    view = View.dense((tiles, row), FLOAT32, level)
    return view._replace(shape=(tiles, points, channels), strides=(row, channels, 1))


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


def _draft(
    lowering: Lowering,
    shape: Sequence[int],
    data: View,
    weight: View,
    low: Sequence[int],
    flip: bool,
    tile: tuple[int, int],
) -> Draft:
    (batch, filters, height, width), channels = shape, data.shape[1]
    counts, sides = (batch, math.ceil(height / tile[0]), math.ceil(width / tile[1])), (tile[0] + 2, tile[1] + 2)
    sizes = (math.prod(counts), math.prod(sides), channels, filters)
    panel = choose_strategy(lowering, _product(*sizes, filters), None).width
    product = _product(*sizes, filters if filters % panel else panel, (data.buffer.level, weight.buffer.level))
    _store_filters(lowering, weight, product.b.view, flip, tile)

    if data.strides[1] != 1:
        source, data = data, View.dense(data.shape, FLOAT32, data.buffer.level, (0, 2, 3, 1))
        lowering.copy(source, data)
    axes, (sample, y, x, channel) = domain((*counts, channels))
    number = (sample * counts[1] + y) * counts[2] + x
    patch = [
        [
            Factor(data, (sample, channel, y * tile[0] + i - low[0], x * tile[1] + j - low[1])).load()
            for j in range(sides[1])
        ]
        for i in range(sides[0])
    ]
    values = itertools.chain(*_both_ways(_transform_data, patch, tile))
    elements = [Element((number, ZERO + point, channel), value) for point, value in enumerate(values)]
    lowering.commit(Draft([Piece(axes, elements, kind="winograd input")]), product.a.view)

    products = _by_tile(sizes[0], sizes[1], filters, product.level)
    lowering.commit(contract(lowering, product, products), products)

    axes, (sample, y, x, channel) = domain((*counts, filters))
    number = (sample * counts[1] + y) * counts[2] + x
    grid = [
        [products.load((number, ZERO + i * sides[1] + j, channel)) for j in range(sides[1])] for i in range(sides[0])
    ]
    elements = []
    for i, row in enumerate(_both_ways(_interpolate, grid, tile)[:height]):
        for j, value in enumerate(row[:width]):
            place = (sample, channel, y * tile[0] + i, x * tile[1] + j)
            elements.append(Element(place, value, guard_for(place, shape)))
    return Draft([Piece(axes, elements, kind="winograd output")], (0, 2, 3, 1))


def _store_filters(lowering: Lowering, weight: View, panels: View, flip: bool, tile: tuple[int, int]) -> None:
    _, groups, channels, panel = panels.shape
    axes, (group, channel, row, column, lane) = domain((groups, channels, 3, 3, panel))
    taps = Factor(weight, (group * panel + lane, channel, row, column)).packed(lowering, axes)
    order = (2, 1, 0) if flip else (0, 1, 2)
    grid = [[taps.substitute({axes[2]: ZERO + i, axes[3]: ZERO + j}).load() for j in order] for i in order]
    values = itertools.chain(*_both_ways(_transform_filter, grid, tile))
    elements = [Element((ZERO + point, group, channel, lane), value) for point, value in enumerate(values)]
    lowering.commit(Draft([Piece([*axes[:2], axes[4]], elements, kind="winograd filter")]), panels)
