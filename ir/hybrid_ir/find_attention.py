"""Finds attention where a graph spells it out: a product, scales and masks, a softmax, dropout, and a product."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from hybrid_ir.autodiff import influenced
from hybrid_ir.extents import hint, varies
from hybrid_ir.graph import Graph, copy_node, label_nodes
from hybrid_ir.primitives.attention import Attention
from hybrid_ir.primitives.contractions import MatMul
from hybrid_ir.primitives.custom import WithGradient
from hybrid_ir.primitives.elementwise import Cast, Elementwise, Select
from hybrid_ir.primitives.sources import Constant, Iota, holds_only, placeholder
from hybrid_ir.primitives.views import Broadcast, Reshape, Slice, Transpose
from hybrid_ir.simplify import simplify
from hybrid_ir.softmax import Softmax, as_softmax
from hybrid_ir.tensor import Node, Tensor
from hybrid_ir.types import sum_dtype

# A kernel keeps some queries and their results in the scratch of its thread.
MAX_ATTENTION_WIDTH = 768
# These bound the search, and the size of the kernel.
_MAX_CHAIN, _MAX_SIDE_NODES = 16, 80
# A factor on the keys that is so much smaller than 1 might make the queries underflow.
_MAX_MOVED_SCALE = 64
_COMPUTED_BY_POSITION = (Elementwise, Select, Cast, Reshape, Transpose, Broadcast, Slice, Iota, WithGradient)

# From a tensor back to its source. Each is an operand of the one before it.
Chain = list[Tensor]


class _Found(NamedTuple):
    mixing: Node  # the second product
    position: int  # of the weights among its operands
    weighing: Chain  # from the weights to the softmax's result
    softmax: Softmax
    scoring: Chain  # from its logits to the first product
    keys_first: bool  # whether the chains have a row for each key


def fuse_attention(graph: Graph, differentiated: Collection[Tensor] = ()) -> Graph:
    """With `Attention` wherever nothing else reads the values in between, and no mask or scale needs a gradient."""
    if not any(node.primitive == Elementwise("exp") for node in graph.nodes):
        return graph
    finder = _Finder(graph, influenced(graph.nodes, differentiated))
    found = {node: match for node in graph.nodes if (match := finder.ending_in(node))}
    if not found:
        return graph

    def rebuild(node: Node, copies: Mapping[Tensor, Tensor]) -> Node:
        if node not in found:
            return copy_node(node, copies)
        mixed = _fused(found[node], copies, set(graph.inputs))
        return Node(Reshape(mixed.shape), [mixed], node.label)  # it has one result, as the product had

    results, count = graph.inline(graph.inputs, rebuild), len(graph.outputs)
    return Graph(graph.inputs, results[:count], dict(zip(graph.updates, results[count:], strict=True)))


class _Finder:
    def __init__(self, graph: Graph, active: Collection[Tensor]) -> None:
        self._active, self._inputs = active, set(graph.inputs)
        self._readers = graph.readers()
        for node in filter(_zeroes_undefined_rows, graph.nodes):
            test, _, weights = node.operands
            if self._has_one_reader(test):
                self._readers[weights] = [reader for reader in self._readers[weights] if reader is not test.node]

    def ending_in(self, mixing: Node) -> _Found | None:
        for position, weights in enumerate(mixing.operands if mixing.primitive == MatMul() else ()):
            is_turned = _swaps_last_axes(weights) and self._has_one_reader(weights)
            keys_first = bool(position) != is_turned
            for weighing in self._chains([weights.node.operands[0] if is_turned else weights], _is_linear):
                if not (softmax := as_softmax(weighing[-1])) or not self._is_closed(softmax):
                    continue
                scorings = self._chains([softmax.logits], _keeps_pairs, has_readers_checked=True)
                found = [_Found(mixing, position, weighing, softmax, chain, keys_first) for chain in scorings]
                # Any other product is a side, as the outer product of two masks is.
                if fitting := list(filter(_fits, found)):
                    return max(fitting, key=lambda match: match.scoring[-1].node.operands[0].shape[-1])
        return None

    def _has_one_reader(self, tensor: Tensor) -> bool:
        return len(self._readers[tensor]) == 1 and tensor not in self._inputs

    def _is_closed(self, softmax: Softmax) -> bool:
        nodes, inner = {step.node for step in softmax.steps}, [softmax.logits, *softmax.steps[:-1]]
        return self._inputs.isdisjoint(inner) and all(nodes.issuperset(self._readers[x]) for x in inner)

    def _chains(
        self, chain: Chain, may_pass: Callable[[Node, int], bool], has_readers_checked: bool = False
    ) -> Iterator[Chain]:
        """`chain`, and each longer one whose steps `may_pass` through their operand at a position."""
        last = chain[-1]
        if len(chain) > _MAX_CHAIN or not (has_readers_checked or self._has_one_reader(last)):
            return
        yield chain
        for position, operand in enumerate(last.node.operands):
            sides = [side for side in last.node.operands if side is not operand]
            is_whole = operand.dtype.kind == "f" and operand.size == last.size
            if is_whole and may_pass(last.node, position) and not any(side in self._active for side in sides):
                yield from self._chains([*chain, operand], may_pass)


def _swaps_last_axes(tensor: Tensor) -> bool:
    return tensor.node.primitive == Transpose((*range(tensor.ndim - 2), tensor.ndim - 1, tensor.ndim - 2))


def _zeroes_undefined_rows(node: Node) -> bool:
    """Whether it is `where(isnan(p), 0, p)` for a softmax `p`, by which a query without keys attends to nothing."""
    if not isinstance(node.primitive, Select):
        return False
    test, zero, weights = node.operands
    tests_for_nan = test.node.primitive == Elementwise("ne") and test.node.operands == (weights, weights)
    return tests_for_nan and holds_only(zero, 0) and as_softmax(weights) is not None


def _keeps_pairs(node: Node, position: int) -> bool:
    if isinstance(node.primitive, Reshape):
        return node.operands[0].shape[-1:] == node.results[0].shape[-1:]
    return isinstance(node.primitive, Elementwise | Select | Cast)


def _is_linear(node: Node, position: int) -> bool:
    if isinstance(node.primitive, Select):
        return holds_only(node.operands[3 - position], 0)
    if isinstance(node.primitive, Elementwise):
        return node.primitive.op == "mul" or (node.primitive.op == "div" and position == 0)
    return _keeps_pairs(node, position)


def _fits(found: _Found) -> bool:
    scores, weights, (logits, axis, _) = found.scoring[-1], found.weighing[0], found.softmax
    if scores.node.primitive != MatMul() or not scores.size:
        return False
    (mixed,), dtype = found.mixing.results, sum_dtype(scores.dtype)
    widths = scores.node.operands[0].shape[-1], mixed.shape[-2 if found.position else -1]
    if found.keys_first:
        is_over_keys = axis == logits.ndim - 2 and logits.shape[-2:] == scores.shape[-2:]
    else:
        is_over_keys = axis == logits.ndim - 1
    return (
        is_over_keys
        and weights.shape[-2:] == scores.shape[-2:]
        and weights.shape[:-2] == mixed.shape[:-2]
        and logits.dtype == dtype == sum_dtype(weights.dtype)
        and all(not varies(width) and 0 < width <= MAX_ATTENTION_WIDTH for width in widths)
    )


def _fused(found: _Found, copies: Mapping[Tensor, Tensor], inputs: Collection[Tensor]) -> Tensor:
    mixing, scores, weights = found.mixing, found.scoring[-1], found.weighing[0]
    dtype, batch = found.softmax.logits.dtype, scores.shape[:-2]

    def turned(pairs: Tensor) -> Tensor:
        return pairs.mT if found.keys_first else pairs

    sides = _sides([found.scoring, found.weighing], hint(scores.shape[-2]) * hint(scores.shape[-1]), inputs)

    def body(chain: Chain) -> Graph:
        given = [placeholder(turned(scores).shape, dtype), *(placeholder(*side.type) for side in sides)]
        start = turned(given[0]).reshape(chain[-1].shape).astype(chain[-1].dtype)
        (end,) = Graph([chain[-1], *sides], chain[:1]).inline([start, *given[1:]])
        return simplify(Graph(given, [turned(end.reshape(scores.shape)).astype(dtype)]))

    left, right = (copies[operand] for operand in scores.node.operands)
    query, key = (right.mT, left) if found.keys_first else (left, right.mT)
    query, key = _with_scale_on_queries(query, key)
    other = copies[mixing.operands[1 - found.position]]
    value = other.mT if found.position else other
    if weights.shape[:-2] != batch:
        value = value.broadcast_to(weights.shape[:-2] + value.shape[-2:]).reshape(batch + value.shape[-2:])
    operands = [*(x.astype(dtype) for x in (query, key, value)), *(copies[side] for side in sides)]
    mixed = Node(Attention(body(found.scoring), body(found.weighing)), operands).results[0]
    result = mixed.reshape(weights.shape[:-2] + mixed.shape[-2:]).astype(weights.dtype)
    result = result.mT if found.position else result
    label_nodes([result], [left, right, other, *operands[3:]], found.weighing[-1].node.label or mixing.label)
    return result


def _with_scale_on_queries(query: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    """Exporters scale both by the root of the scale. Keys are then read as they lie, which in a cache saves a copy."""
    source = key.node.operands[0] if _swaps_last_axes(key) else key
    if source.node.primitive != Elementwise("mul") or key.dtype == "float16":
        return query, key
    unscaled, scale = source.node.operands
    if not (isinstance(scale.node.primitive, Constant) and scale.size == 1 and unscaled.shape == source.shape):
        return query, key
    if not 1 / _MAX_MOVED_SCALE <= abs(scale.node.primitive.evaluate().item()) <= 1:
        return query, key
    return query * scale.reshape(()), unscaled if source is key else unscaled.mT


def _sides(chains: Sequence[Chain], pairs: int, inputs: Collection[Tensor]) -> list[Tensor]:
    """What the chains read from memory. What is as large as the pairs of one head is computed on the way instead."""
    links = {tensor for chain in chains for tensor in chain}
    seen = set(links)
    waiting = [operand for chain in chains for tensor in chain[:-1] for operand in tensor.node.operands]
    sides, room = [], _MAX_SIDE_NODES
    for tensor in waiting:
        if tensor in seen:
            continue
        seen.add(tensor)
        primitive = tensor.node.primitive
        is_number = isinstance(primitive, Constant) and tensor.size == 1
        is_worth_computing = isinstance(primitive, _COMPUTED_BY_POSITION) and hint(tensor.size) >= pairs and room > 0
        is_worth_computing |= any(operand in links for operand in tensor.node.operands)
        if tensor in inputs or not (is_number or is_worth_computing):
            sides.append(tensor)
        elif is_worth_computing:
            waiting += tensor.node.operands
            room -= 1
    return sides
