"""Restates a convolution as a matrix product over its windows, where its weights far outnumber those.

That is so in the last layers of a network in training. The product reads and writes the weights as they lie, where a
convolution would rearrange them in each step.
"""

import math
from collections.abc import Collection

import hybrid_ir as ir
from hybrid_codegen.costs import Costs
from hybrid_ir import Graph, Node, Tensor, Window


def unfold_small_convolutions(graph: Graph, constant: Collection[Tensor], costs: Costs) -> Graph:
    """Weights that follow from the `constant` inputs are packed only once, and are left alone."""
    copies = {tensor: tensor for tensor in graph.inputs}
    changing = set(graph.inputs).difference(constant)
    for node in graph.nodes:
        operands = [copies[operand] for operand in node.operands]
        product = _as_product(node, *operands) if _pays(node, changing, costs) else None
        if product is None:
            same = all(new is old for new, old in zip(operands, node.operands, strict=True))
            results = node.results if same else Node(node.primitive, operands, node.label).results
        else:
            ir.label_nodes([product], operands, node.label)
            results = (product,)
        copies.update(zip(node.results, results, strict=True))
        if not changing.isdisjoint(node.operands):
            changing.update(node.results)
    updates = {position: copies[value] for position, value in graph.updates.items()}
    return Graph(graph.inputs, [copies[output] for output in graph.outputs], updates)


def _pays(node: Node, changing: Collection[Tensor], costs: Costs) -> bool:
    primitive = node.primitive
    if not isinstance(primitive, ir.Conv | ir.ConvDataGrad | ir.ConvWeightGrad) or primitive.groups > 1:
        return False
    if ir.precision_of(node) == "int8":  # its codes leave headroom along the channels
        return False
    first, second = node.operands
    output = {ir.Conv: node.results[0], ir.ConvDataGrad: first, ir.ConvWeightGrad: second}[type(primitive)]
    windows, filters = ir.hint(output.shape[0] * math.prod(output.shape[2:])), ir.hint(output.shape[1])
    has_taps = math.prod(primitive.window.size) > 1
    return has_taps and second in changing and first.size != 0 and 0 < windows * costs.unfolding_ratio <= filters


def _windows(data: Tensor, window: Window) -> Tensor:
    """One row for each window, in the order of a filter's elements."""
    unfolded = ir.Unfold(window)(data).moveaxis(1, 1 + window.rank)
    return unfolded.reshape((math.prod(unfolded.shape[: 1 + window.rank]), data.shape[1] * math.prod(window.size)))


def _pixels(image: Tensor) -> Tensor:
    return image.moveaxis(1, -1).reshape((image.size // image.shape[1], image.shape[1]))


def _as_product(node: Node, first: Tensor, second: Tensor) -> Tensor:
    primitive, shape = node.primitive, node.results[0].shape
    assert isinstance(primitive, ir.Product)
    multiply = ir.MatMul(primitive.accumulation)
    if isinstance(primitive, ir.ConvWeightGrad):
        return multiply(_pixels(second).mT, _windows(first, primitive.window)).reshape(shape)
    filters = second.reshape((second.shape[0], math.prod(second.shape[1:])))
    if isinstance(primitive, ir.Conv):
        pixels = multiply(_windows(first, primitive.window), filters.mT)
        return pixels.reshape((shape[0], *shape[2:], shape[1])).moveaxis(-1, 1)
    assert isinstance(primitive, ir.ConvDataGrad)
    windows = multiply(_pixels(first), filters).reshape((shape[0], *first.shape[2:], *second.shape[1:]))
    return ir.Fold(primitive.window, primitive.extents)(windows.moveaxis(1 + primitive.window.rank, 1))
