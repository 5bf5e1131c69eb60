"""Gives each narrow product the operands that the target multiplies best. No result changes."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import hybrid_ir as ir
from hybrid_codegen.target import Target, precisions_in
from hybrid_ir import Graph, Node, Tensor


def suit_operands(graph: Graph, constant: Collection[Tensor], target: Target) -> Graph:
    """Conversions are added to the graph, so that they fuse with what makes the operands."""
    if not _has_narrow_parts(graph):
        return graph
    changing = set(graph.inputs).difference(constant)

    def rewrite(node: Node, operands: Sequence[Tensor]) -> Tensor | Sequence[Tensor] | None:
        if not changing.isdisjoint(node.operands):
            changing.update(node.results)
        primitive, precision = node.primitive, ir.precision_of(node)
        if isinstance(primitive, ir.Scan):
            *_, shared = primitive.split(list(zip(primitive.body.inputs, node.operands, strict=True)))
            body = suit_operands(primitive.body, [inner for inner, outer in shared if outer not in changing], target)
            return None if body is primitive.body else Node(dataclasses.replace(primitive, body=body), operands).results
        if isinstance(primitive, ir.Gather) and node.operands[0] in changing and _is_rounded(operands[0]):
            # A table in training: only the rows that are read need rounding.
            return primitive(operands[0].node.operands[0], operands[1]).astype(operands[0].dtype)
        if precision is None or (precision == "bfloat16" and "avx512bf16" in target.features and shares_lanes(node)):
            return None
        if precision == "bfloat16":
            # Packed weights stay narrow, since reading them is all the time that a few rows take.
            keeps = [old not in changing and shares_lanes(node) for old in node.operands]
            return primitive(*(x if kept else _cast(x, "float32") for x, kept in zip(operands, keeps, strict=True)))
        if not shares_lanes(node):
            return None
        if "dotprod" in target.features:
            return _with_signed_codes(node, *operands)
        if _needs_halves(primitive, target):
            return primitive(_cast(operands[0], "int16"), operands[1])
        return None

    return graph.rewritten(rewrite)


def _has_narrow_parts(graph: Graph) -> bool:
    return bool(precisions_in(graph)) or any(ir.is_bfloat16(x.dtype) for node in graph.nodes for x in node.results[:1])


def summed_axes(primitive: ir.Primitive) -> tuple[int, int]:
    """Of each operand of a product: the axis whose steps may share a lane."""
    return {ir.Conv: (1, 1), ir.ConvDataGrad: (1, 0), ir.ConvWeightGrad: (0, 0)}.get(type(primitive), (-1, -2))


def groups_along(primitive: Any) -> tuple[int, int]:
    """How many separate sums lie along those axes."""
    if isinstance(primitive, ir.Conv):
        return primitive.groups, 1
    return (primitive.groups, primitive.groups) if isinstance(primitive, ir.ConvDataGrad) else (1, 1)


def shares_lanes(node: Node) -> bool:
    """Not where a sum has only one step along that axis, nor in a depthwise layer, whose channels fill the lanes."""
    primitive, first = node.primitive, node.operands[0]
    if isinstance(primitive, ir.ConvWeightGrad) and 1 < primitive.groups == first.shape[1]:
        return False
    return ir.hint(first.shape[summed_axes(primitive)[0]]) > groups_along(primitive)[0]


def _is_rounded(tensor: Tensor) -> bool:
    return isinstance(tensor.node.primitive, ir.Cast) and ir.is_bfloat16(tensor.dtype)


def _cast(tensor: Tensor, dtype: str) -> Tensor:
    """Before any views, which then cost nothing."""
    node = tensor.node
    if isinstance(node.primitive, ir.Transpose | ir.Reshape | ir.Broadcast | ir.Unfold):
        return node.primitive(_cast(node.operands[0], dtype))
    return tensor.astype(dtype)


def _needs_halves(primitive: ir.Primitive, target: Target) -> bool:
    """Without VNNI, x86 adds products of bytes in 16 bits, which only weights that leave headroom never saturate."""
    if not isinstance(primitive, ir.Product) or "sse2" not in target.features or target.has_vnni:
        return False
    return not (primitive.accumulation and primitive.accumulation.has_headroom and "ssse3" in target.features)


def _with_signed_codes(node: Node, data: Tensor, *weight: Tensor) -> Tensor:
    """Arm multiplies bytes of one signedness. So 128 is taken from the data, and what that adds to is added after."""
    primitive, signed = node.primitive, data.astype("int8") ^ -128
    whole = weight[0].astype("int32")
    if isinstance(primitive, ir.Conv):  # `integer_product` has done its padding
        totals = whole.sum(range(1, whole.ndim), keepdims=True).moveaxis(0, 1)
    elif isinstance(primitive, ir.GroupedMatMul):
        by_group = whole.reshape((weight[1].shape[0], ir.GROUP, whole.shape[1])).sum(1)
        totals = (by_group * weight[1].astype("int32")).sum(0, keepdims=True)
    else:
        totals = whole.sum(-2, keepdims=True)
    return primitive(signed, *weight) + totals * 128
