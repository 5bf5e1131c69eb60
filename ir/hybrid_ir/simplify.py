"""Target-free clean-up of a graph that will not be differentiated again. It never changes a value, NaN included."""

from hybrid_ir.graph import Graph
from hybrid_ir.primitives.custom import WithGradient
from hybrid_ir.primitives.elementwise import Elementwise, Select
from hybrid_ir.primitives.sources import Constant
from hybrid_ir.primitives.views import Broadcast, Reshape, Transpose
from hybrid_ir.tensor import Node, Primitive, Tensor
from hybrid_ir.types import broadcast_shapes


def simplify(graph: Graph) -> Graph:
    """Drop gradient markers, merge repeated work, and join neighbouring views."""
    seen: dict[tuple[Primitive, tuple[Tensor, ...]], tuple[Tensor, ...]] = {}
    copies = {tensor: tensor for tensor in graph.inputs}
    for node in graph.nodes:
        rewritten = _rewrite(node.primitive, tuple(copies[operand] for operand in node.operands), node.results)
        if isinstance(rewritten, Tensor):
            results: tuple[Tensor, ...] = (rewritten,)
        elif rewritten in seen and node.primitive.pure:
            results = seen[rewritten]
        else:
            results = seen[rewritten] = Node(*rewritten, node.label).results
        copies.update(zip(node.results, results, strict=True))
    updates = {position: copies[value] for position, value in graph.updates.items()}
    return Graph(graph.inputs, [copies[output] for output in graph.outputs], updates)


def _rewrite(
    primitive: Primitive, operands: tuple[Tensor, ...], results: tuple[Tensor, ...]
) -> Tensor | tuple[Primitive, tuple[Tensor, ...]]:
    """An existing tensor with the same value, or the primitive and operands to apply."""
    if isinstance(primitive, WithGradient):
        return operands[0]
    if isinstance(primitive, Reshape):
        source = operands[0].before(Reshape)
        if (unjoined := _unjoined(source)) is not None and unjoined.shape == primitive.shape:
            return unjoined
        return source if source.shape == primitive.shape else (primitive, (source,))
    if isinstance(primitive, Transpose) and isinstance(inner := operands[0].node.primitive, Transpose):
        axes = tuple(inner.axes[axis] for axis in primitive.axes)
        source = operands[0].node.operands[0]
        return source if list(axes) == sorted(axes) else (Transpose(axes), (source,))
    if isinstance(primitive, Elementwise | Select):
        bare = tuple(x.before(Broadcast) for x in operands)
        if broadcast_shapes(*(operand.shape for operand in bare)) == results[0].shape:
            operands = bare
        if primitive in (Elementwise("mul"), Elementwise("div")) and _is_one(operands[1]):
            return operands[0]
    return primitive, operands


def _unjoined(tensor: Tensor) -> Tensor | None:
    """For a transpose of axes whose first was joined from several: the same transpose with those left apart."""
    transpose = tensor.node.primitive
    if not (isinstance(transpose, Transpose) and transpose.axes[0] == 0):
        return None
    (joined,) = tensor.node.operands
    if not isinstance(joined.node.primitive, Reshape):
        return None
    (apart,), kept = joined.node.operands, joined.ndim - 1
    extra = apart.ndim - joined.ndim
    if extra < 1 or apart.shape[extra + 1 :] != joined.shape[-kept:]:
        return None
    axes = (*range(extra), *(axis + extra for axis in transpose.axes))
    turned = _rewrite(Transpose(axes), (apart,), ())
    return turned if isinstance(turned, Tensor) else Node(*turned, tensor.node.label).results[0]


def _is_one(tensor: Tensor) -> bool:
    source = tensor.node.primitive
    return isinstance(source, Constant) and not tensor.shape and bool(source.evaluate() == 1)
