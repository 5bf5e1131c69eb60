"""What the nests of a sweep are made of: parts of buffers, and products of them."""

from collections.abc import Sequence
from typing import NamedTuple

from hybrid_codegen.kernel.expr import ZERO, Axis, Buffer, Const, Expr, Index, Load, PartialAxis, Total, apply
from hybrid_codegen.kernel.nest import Loop, Nest, Schedule, Store
from hybrid_codegen.kernel.schedule import plan_loops, rest_in_lanes
from hybrid_codegen.kernel.view import View
from hybrid_codegen.lower.factors import Factor
from hybrid_codegen.lower.microkernel import Product
from hybrid_codegen.target import Target
from hybrid_ir import ceil_divide, varies


class Slab(NamedTuple):
    """Part of a buffer: its element at each point of the axes in `address`."""

    buffer: Buffer
    address: Index

    def load(self) -> Expr:
        return Load(self.buffer, self.address)

    def store(self, value: Expr | float) -> Store:
        return Store(self.buffer, self.address, value if isinstance(value, Expr) else Const(value, self.buffer.dtype))

    def along(self, old: Axis, new: Axis) -> "Slab":
        return Slab(self.buffer, self.address.substitute({old: new.index}))

    def as_factor(self, axes: Sequence[Axis]) -> Factor:
        """One block alone, which is what the cost model should see."""
        used = [axis for axis in axes if axis in self.address.axes]
        view = View(self.buffer, tuple(axis.extent for axis in used), tuple(self.address.terms[axis] for axis in used))
        return Factor(view, tuple(axis.index for axis in used))


def cut(extent: int, size: int) -> tuple[Axis, Axis]:
    """An axis that numbers blocks, and one that runs through a block."""
    if not varies(extent) and extent <= size:
        return Axis(1), Axis(extent)
    block = Axis(ceil_divide(extent, size))
    return block, Axis(size) if extent % size == 0 else PartialAxis(size, ZERO + extent - block.index * size)


def plain_nest(target: Target, axes: Sequence[Axis], stores: Sequence[Store], reduction: Sequence[Axis] = ()) -> Nest:
    return _nest(stores, plan_loops(axes, reduction, stores, target), "reduce" if reduction else "elementwise")


def product_nest(
    target: Target, result: Slab, axes: Sequence[Axis], a: Slab, b: Slab, over: Sequence[Axis], start: Expr | None
) -> Nest:
    """Store the sum of `a * b`, added to `start`."""
    total = Total("add", apply("product", a.load(), b.load()), over)
    stores = [result.store(total if start is None else start + total)]
    every = [*axes, *over]
    factors = a.as_factor(every), b.as_factor(every)
    vectors = [x for x in every if all(slab.address.stride(x) in (0, 1) for slab in (a, b)) and x.extent != 1]
    # An axis of one position keeps the code scalar, if no other will do.
    vectors = [x for x in vectors if x in over or result.address.stride(x) == 1] or [Axis(1)]
    products = [Product(target, axes, over, *factors, vector) for vector in vectors]
    tiling, product = min(((x.estimate(None, None), x) for x in products), key=lambda entry: entry[0].cycles)
    schedule = product.schedule(tiling.width, stores)
    # Vectors take the most loading, so one panel of them stays in the first level of the cache while the rows pass.
    loops = tuple(sorted(schedule.loops, key=lambda loop: loop.axis is not schedule.vector))
    # Tiles that overlap would add to `start` twice.
    return _nest(
        stores, schedule._replace(loops=loops, overlap=False, prefetch=(), short_prefetch=(), warm=()), "matmul"
    )


def _nest(stores: Sequence[Store], schedule: Schedule, kind: str) -> Nest:
    def with_short(loop: Loop) -> Loop:
        is_vector = loop.axis is schedule.vector and isinstance(loop.axis, PartialAxis)
        return loop._replace(short=rest_in_lanes(loop.axis, stores, schedule.lanes)) if is_vector else loop

    loops, reduction = (tuple(map(with_short, x)) for x in (schedule.loops, schedule.reduction))
    return Nest(tuple(stores), schedule._replace(loops=loops, reduction=reduction), kind=kind)
