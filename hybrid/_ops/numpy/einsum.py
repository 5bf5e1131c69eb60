"""Products of any number of arrays, in the order that costs least."""

import itertools
from collections.abc import Sequence

import hybrid_ir as ir
from hybrid._ops import einsum, formulas
from hybrid._ops.attributes import Count, Hint
from hybrid._ops.numpy import gaps, promotion
from hybrid._ops.numpy.defining import always, numpy_operator
from hybrid._ops.registry import Attrs
from hybrid._ops.shape_rules import Found, Known, is_known
from hybrid._ops.weight_uses import WeightUse
from hybrid_ir import DType, Tensor


def _alike_by_label(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    shapes = [shape for shape in inputs if shape is not None]
    if len(shapes) < len(inputs):
        return {}
    try:
        labels, _ = einsum.parse(attrs["subscripts"], shapes)
    except ir.ShapeError:
        return {}  # a rank may be unknown, and otherwise the call will say what is wrong
    axes = [list(zip(*operand, strict=True)) for operand in zip(labels, shapes, strict=True)]
    known: dict[str, int] = {}
    for label, extent in itertools.chain(*axes):
        if is_known(extent) and ir.same(known.get(label, 1), 1):
            known[label] = extent
    return {at: tuple(n if is_known(n) else known.get(x, n) for x, n in own) for at, own in enumerate(axes)}


def _plain_matrices(attrs: Attrs) -> Sequence[WeightUse]:
    """One of two operands, if it has an axis that is summed with the other's, and one that goes to the result."""
    left, arrow, output = attrs["subscripts"].replace(" ", "").partition("->")
    if len(operands := left.split(",")) != 2:
        return []
    uses = []
    for weight, data, (other, own) in (("b", "a", operands), ("a", "b", operands[::-1])):
        summed = [x for x in own if other.count(x) == 1 and x not in output]
        kept = [x for x in own if x not in other and (x in output or not arrow)]
        if len(own) == 2 and len(summed) == len(kept) == 1:
            axes = own.index(kept[0]), own.index(summed[0])
            uses.append(WeightUse("matrix", weight, *axes, data=data if other.endswith(summed[0]) else None))
    return uses


def _fails_in_mxnet(attrs: Attrs, dtypes: Sequence[DType]) -> bool:
    """Only when it optimizes does it use its products of matrices."""
    return dtypes[0].kind == "b" or (attrs["optimize"] != "0" and gaps.unless_on_wide_floats(attrs, dtypes))


@numpy_operator(
    "_npi_einsum",
    respelled=_fails_in_mxnet,
    operand_dtypes=promotion.common,
    in_float32=True,
    used_inputs=lambda attrs: ("a", "b")[: attrs["num_args"]],
    input_shapes=_alike_by_label,
    weight_uses=_plain_matrices,
)
def summed_products(
    a: Tensor, b: Tensor | None = None, *others: Tensor, num_args: Count, subscripts: str, optimize: Hint = 0
) -> Tensor:
    """Multiply along the axes that have the same letter, and sum along those that the result lacks."""
    operands = [a] if b is None else [a, b, *others]
    inputs, output = einsum.parse(subscripts, [x.shape for x in operands])
    if not all(label.isalpha() or label in output for label in itertools.chain(*inputs)):
        raise ir.ShapeError("the result needs an ellipsis, since one stands for axes of the inputs")
    return einsum.sum_of_products(operands, inputs, output)


@numpy_operator("_np_multi_dot", operand_dtypes=promotion.common, in_float32=True, respelled=always)
def multi_dot(*arrays: Tensor) -> Tensor:
    """The product of a chain of matrices, of which the first and the last may be vectors."""
    labels = [[str(at), str(at + 1)] for at in range(len(arrays))]
    for at, array in enumerate(arrays):
        formulas.require_rank(f"array {at}", array, 1 if at in (0, len(arrays) - 1) else 2, 2)
        if at and arrays[at - 1].shape[-1] != array.shape[0]:
            raise ir.ShapeError(f"the rows of array {at - 1} are not as long as the columns of array {at}")
    labels[0], labels[-1] = labels[0][-arrays[0].ndim :], labels[-1][: arrays[-1].ndim]
    return einsum.sum_of_products(arrays, labels, labels[0][:-1] + labels[-1][1:])
