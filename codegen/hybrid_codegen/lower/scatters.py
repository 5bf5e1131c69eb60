"""Scatters. Each starts from a copy of its data, which `in_place.py` takes out where it can."""

import math
from collections.abc import Callable, Sequence

import hybrid_ir as ir
from hybrid_codegen.kernel import maths
from hybrid_codegen.kernel.expr import Axis, Buffer, Expr, Indices, Load, walk
from hybrid_codegen.kernel.nest import Loop, Nest, Schedule, Store, expressions
from hybrid_codegen.kernel.schedule import by_stride, coalesce, indices_in, plan_loops
from hybrid_codegen.kernel.view import View, domain
from hybrid_codegen.lower.context import Lowering, Piece, Scope
from hybrid_codegen.lower.elements import broadcast_indices, indexed
from hybrid_codegen.lower.fusion import is_view
from hybrid_codegen.lower.opaque import Wanted, converted, lower_opaque
from hybrid_codegen.target import Target
from hybrid_ir import Node, Tensor, ceil_divide, hint, varies


@lower_opaque.register
def _(primitive: ir.Scattering, lowering: Lowering, node: Node, wanted: Wanted) -> None:
    (result,), (data, _, updates) = node.results, node.operands
    adds, level, home = isinstance(primitive, ir.ScatterAdd), lowering.levels[result], wanted[result]
    dtype = ir.sum_dtype(result.dtype) if adds else result.dtype
    writer = _Writer(lowering, node, primitive.axis)
    source = _whole_buffer(lowering, data, level) if updates.size else None
    if source is None or (home and not _lie_alike(home, source)):
        order = writer.order_for_vectors()
        suits = home and dtype == result.dtype and (order is None or home.strides[order[-1]] == 1)
        view = home if home and suits else View.dense(result.shape, dtype, level, order)
        lowering.commit(lowering.draft(data), view)
        writer.write(view, adds)
        lowering.views[result] = view if dtype == result.dtype else converted(lowering, view, result.dtype)
        return
    view = home or source._replace(buffer=Buffer(source.size, result.dtype, level))
    writer.read_ahead(source.buffer)
    _duplicate(lowering, source.buffer, view.buffer)
    if dtype == result.dtype:
        writer.write(view, adds)
    else:
        # Only the places that change are widened, so the rest of this buffer is never touched.
        sums = source._replace(buffer=Buffer(source.size, dtype, level))
        writer.move(source, sums)
        writer.write(sums, adds)
        writer.move(sums, view)
    lowering.views[result] = view


def _whole_buffer(lowering: Lowering, data: Tensor, level: int) -> View | None:
    """Where `data` is in memory already, if it fills a buffer of this level."""
    shown = data
    while shown not in lowering.views and is_view(shown.node):
        shown = shown.node.operands[0]
    if shown not in lowering.views:
        return None
    view = lowering.view(data)
    return view if _fills_buffer(view) and view.buffer.level == level else None


def _fills_buffer(view: View) -> bool:
    return view.offset == 0 and view.size == view.buffer.size and view.transpose(view.order).contiguous


def _lie_alike(home: View, source: View) -> bool:
    _, indices = domain(source.shape)
    return _fills_buffer(home) and home.address(indices) == source.address(indices)


def _duplicate(lowering: Lowering, source: Buffer, copy: Buffer) -> None:
    axes, (index,) = domain([source.size])
    nest = lowering.nest(Piece(axes, (), kind="copy for scatter"), [Store(copy, index, Load(source, index))])
    lowering.duplicates.add(nest)
    lowering.emit(nest)


class _Writer:
    """Emits nests that store to the places of one scatter."""

    def __init__(self, lowering: Lowering, node: Node, axis: int) -> None:
        self._lowering, self._label, self._axis = lowering, node.label, axis
        _, self._index, self._updates = node.operands
        self._copies: dict[Tensor, View] = {}

    def read_ahead(self, source: Buffer) -> None:
        """Copy the operands that would be read, during the scatter, from memory that it or another may overwrite."""
        lowering = self._lowering
        for operand in self._index, self._updates:
            value = Scope(lowering).element(operand, domain(operand.shape)[1])
            read = {node.buffer for node in walk([value]) if isinstance(node, Load)}
            if source in read or not read.isdisjoint(lowering.scattered_inputs):
                draft = lowering.draft(operand)
                self._copies[operand] = View.dense(*operand.type, lowering.levels[operand], draft.preferred_order())
                lowering.commit(draft, self._copies[operand])

    def order_for_vectors(self) -> tuple[int, ...] | None:
        """The layout of the updates, if their innermost elements go to neighbouring places."""
        if not self._updates.size:
            return None
        shape = self._updates.shape
        order = self._lowering.draft(self._updates).preferred_order()
        order = tuple(sorted(order, key=lambda dim: dim == self._axis or shape[dim] != 1))
        is_wide = hint(shape[order[-1]]) >= self._lowering.target.lanes // 2
        return order if is_wide and order[-1] != self._axis and self._index.shape[order[-1]] == 1 else None

    def write(self, view: View, adds: bool) -> None:
        self._emit(view, lambda place, update: view.load(place) + update if adds else update)

    def move(self, source: View, destination: View) -> None:
        self._emit(destination, lambda place, _: maths.convert(source.load(place), destination.buffer.dtype))

    def _emit(self, view: View, value: Callable[[Indices, Expr], Expr]) -> None:
        """`value` gets a place in the data and the update for it."""
        if not self._updates.size:
            return
        lowering, axis = self._lowering, self._axis
        scope, (axes, indices) = Scope(lowering, {self._label: None}), domain(self._updates.shape)
        for operand, copy in self._copies.items():
            at = broadcast_indices(indices, operand.shape)
            scope.known[operand, at] = copy.load(at)
        place = indexed(scope, self._index, indices, axis, view.shape[axis])
        store = view.store(place, value(place, scope.element(self._updates, indices)))
        schedule = _schedule(axes, axes[axis], store, lowering.target)
        lowering.emit(Nest((store,), schedule, scope.layers, "scatter", axes[axis]))


def _schedule(axes: Sequence[Axis], serial: Axis, store: Store, target: Target) -> Schedule:
    costs = target.costs
    loops = coalesce(by_stride(axes, store.index), indices_in(expressions([store]), [store]), serial)
    if any(loop.axis is not serial and store.index.stride(loop.axis) == 1 for loop in loops):
        schedule = plan_loops(axes, (), [store], target, serial=serial)
        block = costs.scattered_block // store.buffer.dtype.itemsize
        return schedule._replace(loops=_shared(schedule.loops, serial, block))
    # The lanes of a vector would each go to another row. A few rows at a time stay in cache, and share an index.
    loops.sort(key=lambda loop: loop.axis is serial)
    if len(loops) > 1 and loops[-1].axis is serial and store.index.stride((rows := loops[-2]).axis) is not None:
        loops[-2] = rows._replace(tile=min(costs.scattered_rows, hint(rows.extent)))
    return Schedule(tuple(loops))


def _shared(loops: Sequence[Loop], serial: Axis, block: int) -> tuple[Loop, ...]:
    """Threads share only the loops outside `serial`, so where it comes first it is left with about `block` elements."""
    first, *inner = loops
    if first.axis is not serial:
        return tuple(loops)
    outer = []
    while len(inner) > 1 and math.prod(hint(loop.extent) for loop in inner[1:]) >= block:
        outer.append(inner.pop(0))
    row = inner[0]
    width = ceil_divide(block, row.tile) * row.tile
    # Blocks of anything but whole tiles would overlap.
    is_long = not varies(row.extent) and row.extent >= 2 * width and row.extent % row.tile == 0
    if is_long and len(loops) == 2:
        outer, inner = [row._replace(tile=width)], [row._replace(extent=width)]
    return (*outer, first, *inner)
