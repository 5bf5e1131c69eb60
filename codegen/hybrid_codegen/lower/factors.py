"""The operands of a contraction, and the copies that put their vector axis innermost or give them a border of zeros."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hybrid_codegen.costs import Costs
from hybrid_codegen.kernel.expr import STATIC, Axis, Expr, Index, Indices, guard_for, usual_points
from hybrid_codegen.kernel.extents import fixed_bound
from hybrid_codegen.kernel.schedule import by_stride
from hybrid_codegen.kernel.view import View, dense_strides, domain
from hybrid_codegen.lower.context import Draft, Element, Lowering, Piece
from hybrid_ir import ceil_divide, hint, varies
from hybrid_ir.forks import cached_property

Borders = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Factor:
    """An element of `view` for each point of the contraction. It is zero where `indices` fall outside."""

    view: View
    indices: Indices

    @cached_property
    def address(self) -> Index:
        return self.view.address(self.indices)

    @cached_property
    def axes(self) -> frozenset[Axis]:
        return self.address.axes

    @cached_property
    def borders(self) -> Borders:
        bounds = (index.bounds() for index in self.indices)
        return tuple(
            (fixed_bound(-low), fixed_bound(high + 1 - n))
            for (low, high), n in zip(bounds, self.view.shape, strict=True)
        )

    @property
    def checked_indices(self) -> list[Index]:
        """Those that can fall outside."""
        return [index for index, border in zip(self.indices, self.borders, strict=True) if any(border)]

    def load(self) -> Expr:
        return self.view.load(self.indices, guard_for(self.indices, self.view.shape))

    def substitute(self, values: Mapping[Axis, Index]) -> "Factor":
        return Factor(self.view, tuple(index.substitute(values) for index in self.indices))

    def by_axes(self, axes: Sequence[Axis]) -> "Factor":
        """A new buffer with a dimension for each of `axes` that this factor uses."""
        used = [axis for axis in axes if axis in self.axes]
        shape = tuple(axis.extent for axis in used)
        view = View.dense(shape, self.view.buffer.dtype, self.view.level)
        return Factor(view, tuple(axis.index for axis in used))

    def packed(self, lowering: Lowering, axes: Sequence[Axis]) -> "Factor":
        """A copy in the order of `axes`, whose rows are aligned to whole vectors."""
        copy = self.by_axes(axes)
        if copy.indices:
            *outer, width = copy.view.shape
            unit = min(lowering.target.lanes, 1 << (hint(width) - 1).bit_length())
            padded = (*outer, ceil_divide(width, unit) * unit)
            copy.view.buffer.size = math.prod(padded)
            copy = Factor(copy.view._replace(strides=dense_strides(padded)), copy.indices)
        piece = Piece([axis for axis in axes if axis in self.axes], [Element(copy.indices, self.load())], kind="pack")
        lowering.commit(Draft([piece]), copy.view)
        return copy


class Rearrangement(NamedTuple):
    """How a factor would be read with some vector axis. Nothing is copied until `apply`."""

    source: Factor
    factor: Factor
    cycles: float = 0
    packing: Sequence[Axis] | None = None  # the order, if it is copied point by point
    borders: Borders | None = None  # if its whole view is copied
    panels: bool = False  # whether it is best cut into panels of one tile's width

    def wants_panels(self, vector: Axis, width: int) -> bool:
        address = self.source.address
        steps = sorted(abs(hint(step)) for axis, step in address.terms.items() if axis is not vector)
        already = address.stride(vector) == 1 and vector.extent == width and steps[:1] == [width]
        return self.panels and not already

    def apply(self, lowering: Lowering) -> Factor:
        source, copy = self.source.view, self.factor.view
        if self.packing is not None and self.source.address.stride(self.packing[-1]) != 1:
            return self.source.packed(lowering, self.packing)
        if self.borders is None:
            return self.factor if self.packing is None else self.source
        axes, indices = domain(copy.shape)
        inside = Factor(source, tuple(index - low for index, (low, _) in zip(indices, self.borders, strict=True)))
        lowering.commit(Draft([Piece(axes, [Element(indices, inside.load())], kind="pad")]), copy)
        lowering.copies.setdefault(source, []).append((copy, self.borders))
        return self.factor


def rearrange(
    lowering: Lowering, factor: Factor, other: Factor, vector: Axis, axes: Sequence[Axis], reduction: Sequence[Axis]
) -> Rearrangement | None:
    """None if no affordable copy makes `factor` contiguous along `vector`."""
    view, address, borders, costs = factor.view, factor.address, factor.borders, lowering.target.costs
    stride, padded = address.terms.get(vector, 0), any(map(any, borders))
    points = usual_points(factor.axes)
    # A copy of weights, or one made before a loop, serves many products.
    lasting = view.level == STATIC or view.level < other.view.level
    price = 0 if lasting else costs.copy if stride in (0, 1) else costs.transpose
    reuse = usual_points(axis for axis in axes if axis not in factor.axes)
    row_distance = min((abs(hint(address.terms[axis])) for axis in reduction if axis in address.terms), default=0)
    is_copyable = not padded and points <= hint(view.size)
    if is_copyable and not stride and row_distance >= costs.far_broadcasts and reuse >= costs.reuse_worth_packing:
        order = [*by_stride(axes, address), *by_stride(reduction, address)]
        order = [axis for axis in order if axis in factor.axes]
        return Rearrangement(factor, factor.by_axes(order), 0 if lasting else points * costs.transpose, order)
    if stride and is_copyable:
        # Panels are all full, which an axis that varies may be too short for.
        alone = vector in axes and vector not in other.axes and not varies(vector.extent)
        collides = row_distance >= costs.far_apart and reuse >= costs.reuse_worth_packing
        if stride != 1 or (alone and (lasting or collides)):
            order = [axis for axis in by_stride([*axes, *reduction], address) if axis is not vector] + [vector]
            # Rows shorter than a vector leave the transposing copy partly idle.
            shortest = min((hint(axis.extent) for axis, step in address.terms.items() if step in (1, -1)), default=1)
            cycles = points * price * (1 if shortest >= costs.min_transposed_rows else costs.short_row_factor)
            return Rearrangement(factor, factor.by_axes(order), cycles, order, None, alone)
    # With one multiply-add per load, checking the border costs less than copying.
    checked = (
        stride == 1
        and vector in axes
        and vector in other.axes
        and all(vector not in index.axes for index in factor.checked_indices)
    )
    if stride in (0, 1) and (checked or not padded):
        return Rearrangement(factor, factor)
    layout = list(view.order)
    if stride:
        dims = [dim for dim, index in enumerate(factor.indices) if vector in index.axes]
        if [factor.indices[dim].terms[vector] for dim in dims] != [1]:
            return _unfolded(factor, other, vector, axes, reduction, costs)
        layout.sort(key=lambda dim: dim == dims[0])

    def placed(copy: View, widths: Borders) -> Factor:
        return Factor(copy, tuple(index + low for index, (low, _) in zip(factor.indices, widths, strict=True)))

    for copy, widths in lowering.copies.get(view, ()):
        reused = placed(copy, widths)
        if not any(map(any, reused.borders)) and reused.address.terms.get(vector, 0) in (0, 1):
            return Rearrangement(reused, reused)
    shape = tuple(extent + sum(border) for extent, border in zip(view.shape, borders, strict=True))
    copy = View.dense(shape, view.buffer.dtype, view.level, layout)
    return Rearrangement(factor, placed(copy, borders), hint(copy.size) * price, None, borders)


def _unfolded(
    factor: Factor, other: Factor, vector: Axis, axes: Sequence[Axis], reduction: Sequence[Axis], costs: Costs
) -> Rearrangement | None:
    """A copy of each strided window, if that is far smaller than the result, as in the first layer for audio."""
    points = usual_points(factor.axes)
    if vector not in axes or vector in other.axes or points * costs.result_over_windows > usual_points(axes):
        return None
    # The copy has no dimension where the factor is broadcast, and so no room for a border there.
    if not all(index.axes <= factor.axes for index in factor.checked_indices):
        return None
    order = [axis for axis in by_stride([*axes, *reduction], factor.address) if axis is not vector] + [vector]
    return Rearrangement(factor, factor.by_axes(order), points * costs.gathered_copy, order)
