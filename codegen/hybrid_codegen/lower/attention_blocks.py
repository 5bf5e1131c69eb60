"""What attention and its gradient share: blocks of queries and of keys, and nests on them in a thread's scratch.

The queries of a block lie along the lanes. Keys and values are then broadcast from wherever they are, unpacked, and
the softmax needs no sum across lanes. A few queries would leave the lanes idle, so those lie one after another.
"""

import math
from collections.abc import Sequence

import numpy as np

import hybrid_ir as ir
from hybrid_codegen.kernel import maths
from hybrid_codegen.kernel.expr import (
    INT32,
    PER_CALL,
    ZERO,
    Axis,
    Buffer,
    Const,
    Expr,
    Index,
    PartialAxis,
    Total,
    apply,
    guard_for,
    select,
)
from hybrid_codegen.kernel.extents import known_factor
from hybrid_codegen.kernel.nest import Nest, Store
from hybrid_codegen.kernel.sweep import Each, Stage, When
from hybrid_codegen.kernel.view import View, domain
from hybrid_codegen.lower import pairs
from hybrid_codegen.lower.context import Draft, Lowering
from hybrid_codegen.lower.elements import broadcast_indices
from hybrid_codegen.lower.reductions import reduce
from hybrid_codegen.lower.slabs import Slab, cut, plain_nest, product_nest
from hybrid_codegen.target import Target
from hybrid_ir import DType, Graph, Tensor, ceil_divide, hint, varies

# A sum of as many products as a query has features rounds to less than this times the sum of their sizes.
_ROUNDING = 1 + 2 * ir.MAX_ATTENTION_WIDTH * float(np.finfo("float32").eps)


class Blocks:
    """Within a block, `key` and `row` run through the keys and queries that exist, and `query` fills whole vectors."""

    def __init__(
        self, lowering: Lowering, bodies: ir.Attention | ir.AttentionGradient, operands: Sequence[Tensor]
    ) -> None:
        self.lowering, self.bodies, self._labels = lowering, bodies, dict.fromkeys(lowering.labels)
        (*batch, self._query_count, key_count), self.dtype = bodies.logits.inputs[0].type
        self.queries, self.keys, self.values, *self._sides = map(lowering.view, operands)
        self.batch, self._sample = domain(batch)
        self.feature, self.channel = Axis(self.keys.shape[-1]), Axis(self.values.shape[-1])
        self.scratch: list[Buffer] = []
        target = lowering.target
        lanes = target.lanes_of(self.dtype)
        self.has_few_queries = not varies(self._query_count) and 2 * self._query_count < lanes

        width = self.feature.extent + self.channel.extent
        height = self._query_count if self.has_few_queries else _height(self._query_count, width, self.dtype, target)
        self.query_block, self.row = cut(self._query_count, height)
        self._first_query = self.query_block.index * height
        left = ZERO + ceil_divide(self._query_count, lanes) * lanes - self._first_query
        has_idle_vectors = varies(self._query_count) or -self._query_count % height >= lanes
        self.query = PartialAxis(height, left, lanes) if has_idle_vectors else Axis(height)
        self._exists = guard_for([self._first_query + self.query.index], [self._query_count])

        self.key_block, self.key = cut(key_count, target.costs.attention_keys)
        self._key_position = self.key_block.index * self.key.extent + self.key.index
        self.keys = self._readable(self.keys, target.costs.crowding_keys)
        self.values = self._readable(self.values, target.costs.crowding_values)

    def _readable(self, view: View, crowding: int) -> View:
        """Rows that crowd a few sets of the cache are copied, if several blocks read them."""
        costs = self.lowering.target.costs
        distance = known_factor(max(view.strides[-2:], key=lambda stride: abs(hint(stride)))) * self.dtype.itemsize
        if not distance or distance % crowding or hint(self._query_count) < costs.attention_reuse_worth_copying:
            return view
        # What is broadcast stays so: samples that share their keys share the copy.
        repeats = [ir.same(stride, 0) for stride in view.strides]
        distinct = tuple(1 if repeated else extent for extent, repeated in zip(view.shape, repeats, strict=True))
        copy = self.lowering.contiguous(view._replace(shape=distinct))
        strides = tuple(0 if repeated else stride for stride, repeated in zip(copy.strides, repeats, strict=True))
        return copy._replace(shape=view.shape, strides=strides)

    def new(self, other: Axis | None = None) -> Slab:
        """Scratch for each query of the block, and each position of `other`."""
        axes = [self.query] if other is None else [self.query, other] if self.has_few_queries else [other, self.query]
        view = View.dense(tuple(axis.extent for axis in axes), self.dtype, PER_CALL)
        self.scratch.append(view.buffer)
        return Slab(view.buffer, view.address([axis.index for axis in axes]))

    def new_rows(self, column: Axis) -> Slab:
        """Scratch with the positions of `column` side by side."""
        view = View.dense((self.row.extent, column.extent), self.dtype, PER_CALL)
        self.scratch.append(view.buffer)
        return Slab(view.buffer, view.address([self.row.index, column.index]))

    def rows_of(self, view: View, column: Axis | None = None) -> Slab:
        """This block's part of something that has a row for each query."""
        return self._part(view, self._first_query + self.row.index, column.index if column else ZERO)

    def keys_of(self, view: View, column: Axis) -> Slab:
        return self._part(view, self._key_position, column.index)

    def _part(self, view: View, row: Index, column: Index) -> Slab:
        return Slab(view.buffer, view.address(broadcast_indices((*self._sample, row, column), view.shape)))

    def by_row(self, slab: Slab) -> Slab:
        return slab.along(self.query, self.row)

    def fetch(self, view: View, slab: Slab, column: Axis | None = None) -> list[Nest]:
        """Spare lanes are cleared, since what they held might be subnormal, and slow."""
        columns = [column] if column else []
        copy = self.nest([self.row, *columns], [self.by_row(slab).store(self.rows_of(view, column).load())])
        return [self.nest([self.query, *columns], [slab.store(0)]), copy] if self._exists else [copy]

    def apply(self, body: Graph, *given: Expr) -> Expr:
        """`given` are the first input of `body`, and any that follow the sides."""
        edge = 1 + len(self._sides)
        scope = pairs.PairScope(self.lowering, self._labels, self._exists)
        scope.given = dict(zip((body.inputs[0], *body.inputs[edge:]), given, strict=True))
        scope.sides = dict(zip(body.inputs[1:edge], self._sides, strict=True))
        scope.lanes = self.key if self.has_few_queries else self.query
        return scope.element(body.outputs[0], (*self._sample, self._first_query + self.query.index, self._key_position))

    def nest(self, axes: Sequence[Axis], stores: Sequence[Store], reduction: Sequence[Axis] = ()) -> Nest:
        return plain_nest(self.lowering.target, axes, stores, reduction)

    def product(self, result: Slab, axes: Sequence[Axis], a: Slab, b: Slab, over: Axis, start: Expr | None) -> Nest:
        return product_nest(self.lowering.target, result, axes, a, b, [over], start)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(filter(None, self._labels))

    def unless_all(self, holds: Slab, body: Sequence[Stage]) -> list[Stage]:
        """Run `body` unless `holds` is above zero for each query that exists."""
        count = Slab(Buffer(1, INT32, PER_CALL), ZERO)
        self.scratch.append(count.buffer)
        fails = Total("add", select(self.by_row(holds).load() > 0, Const(0, INT32), 1), [self.row])
        return [self.nest([], [count.store(fails)], [self.row]), When(count.buffer, body)]

    def each_key_block(self, queries: Slab, peak: Slab, body: Sequence[Stage]) -> list[Stage]:
        """Blocks are skipped where a mask puts every logit so far below its query's `peak` that it weighs nothing.

        That is tried on the least and the greatest product that there can be, so it reads no key.
        """
        logits = self.bodies.logits
        if self.key_block.extent == 1 or not pairs.can_mask(logits):
            return [Each(self.key_block, body)]
        before: list[Stage] = []
        reach: Expr = Const(math.inf, self.dtype)
        if pairs.masks_by_adding(logits) and not self.has_few_queries:
            bound, size = self.new(), apply("abs", queries.load())
            largest = Total("add", size, [self.feature]) * self._largest_key() * _ROUNDING
            before, reach = [self.nest([self.query], [bound.store(largest)], [self.feature])], bound.load()
        threshold = peak.load() + maths.decayed_below(self.dtype)
        high, low = (self.apply(logits, product) < threshold for product in (reach, apply("neg", reach)))
        weighing = Total("add", select(high & low, Const(0, INT32), 1), [self.key])
        is_masked = self.new()
        check = self.nest([self.query], [is_masked.store(apply("eq", weighing, 0).cast(self.dtype))], [self.key])
        return [*before, Each(self.key_block, [check, *self.unless_all(is_masked, body)])]

    def _largest_key(self) -> Expr:
        """The size of any feature of any key of this head, at most."""
        keys, dims = self.keys, [len(self.keys.shape) - 2, len(self.keys.shape) - 1]
        piece = reduce(self.lowering, "max", keys.shape, dims, lambda at: apply("abs", keys.load(at)), keys.level)
        largest = View.dense((*keys.shape[:-2], 1, 1), self.dtype, keys.level)
        self.lowering.commit(Draft([piece]), largest)
        return self._part(largest, ZERO, ZERO).load()

    def like_queries(self, tensor: Tensor) -> View:
        """Memory in the order of the queries, so that heads that were split off as a view are joined as one."""
        spare = tensor.ndim - len(self.queries.shape)
        order = [*range(spare), *(spare + dim for dim in self.queries.order)]
        return View.dense(tensor.shape, tensor.dtype, self.lowering.levels[tensor], order)


def _height(queries: int, width: int, dtype: DType, target: Target) -> int:
    """The queries in a block: whole vectors, as many as the cache holds, with few lanes to spare in the last block."""
    costs, lanes = target.costs, target.lanes_of(dtype)
    fitting = costs.attention_block_bytes // (width * lanes * dtype.itemsize)
    most = max(min(costs.attention_vectors, fitting), 1) * lanes
    if varies(queries):
        return most

    def cycles(height: int) -> int:
        return math.ceil(queries / height) * (height + costs.attention_block_overhead * lanes)

    return min(range(most, 0, -lanes), key=cycles)
