"""Products in bfloat16, int8 and int4, and weights that the file can hold in bfloat16."""

from collections.abc import Sequence

import hybrid_ir as ir
from hybrid._graph.respell.codes import with_other_sign, without_xor
from hybrid._onnx.write.calls import call
from hybrid._onnx.write.windows import geometry, padded
from hybrid_ir import Graph, Node, Tensor

_MOVES = (ir.Broadcast, ir.Concat, ir.Reshape, ir.Slice, ir.Transpose)


def without_narrow_product(node: Node) -> Tensor | None:
    """ONNX's integer operators, or else a plain product of widened operands."""
    primitive, result = node.primitive, node.results[0]
    if ir.precision_of(node) is None:
        return _rounded_once(result) if isinstance(primitive, ir.Cast) else without_xor(result)
    a, b, *multipliers = node.operands
    if a.dtype != "uint8" or b.dtype != "int8" or any(ir.same(x.size, 0) for x in (a, b)):
        return ir.widened_product(node)
    if multipliers:
        return _grouped_product(result, a, b, *multipliers)
    if isinstance(primitive, ir.MatMul):
        has_headroom = primitive.accumulation is not None and primitive.accumulation.has_headroom
        return _integer_call("MatMulInteger", result, [a, b] if has_headroom else _unsigned(a, b))
    if isinstance(primitive, ir.Conv):
        a, window = padded(a, primitive.window, 0) if ir.varies(*primitive.window.high) else (a, primitive.window)
        return _integer_call("ConvInteger", result, _unsigned(a, b), group=primitive.groups, **geometry(window))
    return ir.widened_product(node)


def _integer_call(op: str, result: Tensor, inputs: Sequence[Tensor], **attributes: object) -> Tensor:
    return call(op, *inputs, shape=result.shape, dtype=result.dtype, **attributes)


def _unsigned(a: Tensor, b: Tensor) -> list[Tensor]:
    """Both operands as uint8, and their zero points. On AVX2, ONNX Runtime's sums of uint8 times int8 saturate."""
    return [a, with_other_sign(b), ir.constant(0, "uint8"), ir.constant(128, "uint8")]


def _grouped_product(result: Tensor, a: Tensor, codes: Tensor, multipliers: Tensor) -> Tensor:
    """A multiplier is two digits from -8 to 8 in base 16. A code times a digit fits int8, and cannot saturate."""
    groups, columns = multipliers.shape
    whole = multipliers.astype("int32").expand_dims(1)
    upper = (whole + 8 + 128) / 16 - 8  # the dividend is never negative, so this rounds down
    grouped = codes.astype("int32").reshape((groups, ir.GROUP, columns))

    def product(digits: Tensor) -> Tensor:
        return _integer_call("MatMulInteger", result, [a, (grouped * digits).astype("int8").reshape(codes.shape)])

    return product(upper) * 16 + product(whole - upper * 16)


def _rounded_once(rounded: Tensor) -> Tensor | None:
    """What is in bfloat16 already need not be widened and rounded again."""
    wide = rounded.node.operands[0]
    if not (ir.is_bfloat16(rounded.dtype) and isinstance(wide.node.primitive, ir.Cast) and wide.dtype == "float32"):
        return None
    (source,) = wide.node.operands
    return source if source.dtype == rounded.dtype else None


def with_rounded_weights(graph: Graph, first_weight: int) -> Graph:
    """The same outputs, from bfloat16 in place of each weight that is only ever read in it."""
    graph = ir.simplify(graph)
    read_whole = set(graph.results)
    for node in reversed(graph.nodes):
        if isinstance(node.primitive, ir.Cast) and ir.is_bfloat16(node.primitive.dtype):
            continue
        if not isinstance(node.primitive, _MOVES) or node.results[0] in read_whole:
            read_whole.update(node.operands)
    only_rounded = {operand for node in graph.nodes for operand in node.operands} - read_whole
    rounded = {x for x in graph.inputs[first_weight:] if x.dtype == "float32" and x in only_rounded}
    if not rounded:
        return graph
    inputs = [ir.placeholder(x.shape, ir.bfloat16()) if x in rounded else x for x in graph.inputs]
    return Graph(inputs, graph.inline([new.astype(old.dtype) for new, old in zip(inputs, graph.inputs, strict=True)]))
