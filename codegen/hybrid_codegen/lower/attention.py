"""Attention, a block of queries and a block of keys at a time, so that its memory follows the length."""

import math

import numpy as np

import hybrid_ir as ir
from hybrid_codegen.kernel import maths
from hybrid_codegen.kernel.expr import Axis, Const, Total, apply, select
from hybrid_codegen.kernel.nest import Nest
from hybrid_codegen.kernel.sweep import Each, Stage, Sweep
from hybrid_codegen.kernel.view import View
from hybrid_codegen.lower import pairs
from hybrid_codegen.lower.attention_blocks import Blocks
from hybrid_codegen.lower.context import Draft, Lowering
from hybrid_codegen.lower.opaque import Wanted, lower_opaque
from hybrid_codegen.lower.reductions import combine_partials
from hybrid_codegen.lower.slabs import Slab
from hybrid_ir import Node, Tensor, hint


def _scores(blocks: Blocks, queries: Slab, scores: Slab) -> Nest:
    keys = blocks.keys_of(blocks.keys, blocks.feature)
    return blocks.product(scores, [blocks.key, blocks.query], keys, queries, blocks.feature, None)


@lower_opaque.register
def _(primitive: ir.Attention, lowering: Lowering, node: Node, wanted: Wanted) -> None:
    """Each query keeps its largest logit so far. When that rises, what the query has summed fades to match."""
    blocks = Blocks(lowering, primitive, node.operands)
    query, key, channel = blocks.query, blocks.key, blocks.channel
    queries, mixed, scores = blocks.new(blocks.feature), blocks.new(channel), blocks.new(key)
    weights = scores if pairs.keeps_numbers(primitive.weights) else blocks.new(key)
    peak, total, fade, undefined = (blocks.new() for _ in range(4))

    step: list[Stage] = [_scores(blocks, queries, scores)]
    if primitive.logits.nodes:
        step.append(blocks.nest([key, query], [scores.store(blocks.apply(primitive.logits, scores.load()))]))
    # A NaN need not reach the peak, since it reaches the total.
    higher = apply("larger", peak.load(), Total("larger", scores.load(), [key]))
    power = maths.decay(scores.load() - peak.load())
    weighed = [weights.store(blocks.apply(primitive.weights, power))] if weights is not scores else []
    values = blocks.keys_of(blocks.values, channel)
    step += [
        blocks.nest([query], [fade.store(maths.decay(peak.load() - higher)), peak.store(higher)], [key]),
        blocks.nest([key, query], [scores.store(power), *weighed]),
        blocks.nest([query], [total.store(total.load() * fade.load() + Total("add", scores.load(), [key]))], [key]),
        blocks.product(mixed, [channel, query], values, weights, key, mixed.load() * fade.load()),
    ]
    # Without a finite logit, or with a NaN among them, the whole softmax is NaN. A mask after it may still give zeros.
    nan = Total("add", blocks.apply(primitive.weights, Const(math.nan, blocks.dtype)), [key])
    is_defined = total.load() > 0
    finding_nan = Each(blocks.key_block, [blocks.nest([query], [undefined.store(undefined.load() + nan)], [key])])
    lowest = float(np.finfo(blocks.dtype.name).min)  # finite, so that a logit of minus infinity weighs nothing
    stages = [
        *blocks.fetch(blocks.queries, queries, blocks.feature),
        blocks.nest([query], [peak.store(lowest), total.store(0), undefined.store(0)]),
        blocks.nest([channel, query], [mixed.store(0)]),
        *blocks.each_key_block(queries, peak, step),
        *blocks.unless_all(total, [finding_nan]),
        blocks.nest([channel, query], [mixed.store(select(is_defined, mixed.load() / total.load(), undefined.load()))]),
        blocks.nest([query], [peak.store(select(is_defined, peak.load(), math.nan))]),
    ]
    for result, slab, column in zip(node.results, (mixed, peak, total), (channel, None, None), strict=True):
        if result in wanted:
            stages.append(_put_back(blocks, slab, result, wanted[result], column))
    lowering.emit(Sweep([*blocks.batch, blocks.query_block], stages, blocks.scratch, "attention", blocks.labels))


def _put_back(blocks: Blocks, slab: Slab, result: Tensor, home: View | None, column: Axis | None) -> Nest:
    view = blocks.lowering.views[result] = home or blocks.like_queries(result)
    store = blocks.rows_of(view, column).store(blocks.by_row(slab).load())
    return blocks.nest([blocks.row, column] if column else [blocks.row], [store])


@lower_opaque.register
def _(primitive: ir.AttentionGradient, lowering: Lowering, node: Node, wanted: Wanted) -> None:
    """The weights are computed again. A task takes all the queries of a head, as they add to the same keys' gradients.

    Where heads are few, several tasks take turns at its blocks, each with sums of its own.
    """
    grad_view, mixed_view, peak_view, total_view = map(lowering.view, node.operands[:4])
    blocks = Blocks(lowering, primitive, node.operands[4:])
    query, row, key, feature, channel = blocks.query, blocks.row, blocks.key, blocks.feature, blocks.channel
    queries, grads, scores, slopes = (blocks.new(axis) for axis in (feature, channel, key, key))
    peak, share, mean = (blocks.new() for _ in range(3))
    heads = math.prod(hint(axis.extent) for axis in blocks.batch)
    turn = Axis(min(math.ceil(lowering.target.costs.enough_small_tasks / heads), hint(blocks.query_block.extent)))

    # The softmax's gradient takes away the weighted mean of what it is given, which is this, as `weights` is linear.
    # It is summed as the slopes are, so that they cancel exactly where one key has all the weight.
    mixed = blocks.new(channel)
    before = [
        *blocks.fetch(blocks.queries, queries, feature),
        *blocks.fetch(grad_view, grads, channel),
        *blocks.fetch(mixed_view, mixed, channel),
        blocks.product(mean, [query], mixed, grads, channel, None),
        blocks.nest([query], [peak.store(0), share.store(0)]),
        blocks.nest(
            [row],
            [
                blocks.by_row(peak).store(blocks.rows_of(peak_view).load()),
                blocks.by_row(share).store(apply("div", 1, blocks.rows_of(total_view).load())),
            ],
        ),
    ]
    score = scores.load()
    probability = maths.decay(blocks.apply(primitive.logits, score) - peak.load()) * share.load()
    slope = blocks.apply(pairs.with_gradient(primitive.weights), probability, slopes.load())
    slope = blocks.apply(pairs.with_gradient(primitive.logits), score, probability * (slope - mean.load()))
    step: list[Stage] = [
        _scores(blocks, queries, scores),
        blocks.product(slopes, [key, query], blocks.keys_of(blocks.values, channel), grads, channel, None),
        blocks.nest([key, query], [scores.store(blocks.apply(primitive.weights, probability)), slopes.store(slope)]),
    ]
    query_result, key_result, value_result = node.results
    after: list[Stage] = []
    if query_result in wanted:
        sums, keys = blocks.new(feature), blocks.keys_of(blocks.keys, feature)
        before.append(blocks.nest([feature, query], [sums.store(0)]))
        step.append(blocks.product(sums, [feature, query], keys, slopes, key, sums.load()))
        after.append(_put_back(blocks, sums, query_result, wanted[query_result], feature))

    clearing: list[Stage] = []
    partials: dict[Tensor, View] = {}
    by_key = (key_result, slopes, blocks.queries, feature), (value_result, scores, grad_view, channel)
    for result, factors, source, column in by_key:
        if result not in wanted:
            continue
        partials[result] = view = View.dense((turn.extent, *result.shape), result.dtype, lowering.levels[result])
        sums = blocks.keys_of(_first_turn(view), column)
        sums = sums._replace(address=sums.address + turn.index * view.strides[0])
        clearing.append(blocks.nest([key, column], [sums.store(0)]))
        rows = blocks.new_rows(column)
        before.append(blocks.nest([row, column], [rows.store(blocks.rows_of(source, column).load())]))
        step.append(blocks.product(sums, [key, column], blocks.by_row(factors), rows, row, sums.load()))

    body = [*before, *blocks.each_key_block(queries, peak, step), *after]
    stages = [Each(blocks.key_block, clearing), Each(blocks.query_block, body, turn.index, turn.extent)]
    lowering.emit(Sweep([*blocks.batch, turn], stages, blocks.scratch, "attention gradient", blocks.labels))
    for result, view in partials.items():
        lowering.views[result] = _first_turn(view)
        if turn.extent != 1:
            total = lowering.views[result] = wanted[result] or View.dense(*result.type, view.level)
            lowering.commit(Draft([combine_partials(lowering, "add", view, view.level)]), total)


def _first_turn(partials: View) -> View:
    return View(partials.buffer, partials.shape[1:], partials.strides[1:])
