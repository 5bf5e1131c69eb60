"""Einsum, as matrix products of two operands at a time."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import hybrid_ir as ir
from hybrid._ops import formulas
from hybrid._ops.contraction_order import contraction_order
from hybrid._ops.matmul import of_any_dtype
from hybrid_ir import Shape, Tensor

# A letter, or for an axis under the ellipsis a dot and its distance from the last of those.
Labels = list[str]
_SUBSCRIPTS = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


class _Term(NamedTuple):
    tensor: Tensor
    labels: Labels  # no two are equal

    def extents(self, labels: Sequence[str]) -> Shape:
        return tuple(self.tensor.shape[self.labels.index(label)] for label in labels)

    def arranged(self, labels: Sequence[str]) -> Tensor:
        return self.tensor.transpose(map(self.labels.index, labels))

    def keeping(self, kept: Collection[str]) -> "_Term":
        """Summed along the other axes."""
        summed = [axis for axis, label in enumerate(self.labels) if label not in kept]
        total = of_any_dtype(lambda x: x.sum(summed), self.tensor) if summed else self.tensor
        return _Term(total, [label for label in self.labels if label in kept])


def _labels(subscripts: str, unnamed: int) -> Labels:
    """`unnamed` is how many axes an ellipsis stands for."""
    if not (parts := _SUBSCRIPTS.fullmatch(subscripts)):
        raise ir.ShapeError(f"{subscripts!r:.100} must be letters, with at most one ellipsis")
    dots = [f".{distance}" for distance in reversed(range(unnamed))] if parts[2] else []
    return [*parts[1], *dots, *parts[3]]


def parse(equation: str, shapes: Sequence[Shape]) -> tuple[list[Labels], Labels]:
    """The labels of each operand, and of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    listed = left.split(",")
    if len(listed) != len(shapes):
        raise ir.ShapeError(f"the equation {equation!r:.100} takes {len(listed)} inputs, not {len(shapes)}")
    inputs, unnamed = [], 0
    for subscripts, shape in zip(listed, shapes, strict=True):
        spare = len(shape) - len(subscripts.replace(".", ""))
        inputs.append(_labels(subscripts, spare))
        if len(inputs[-1]) != len(shape):
            raise ir.ShapeError(f"{subscripts!r:.100} does not fit the shape {shape}")
        unnamed = max(unnamed, spare)
    uses = Counter(itertools.chain(*inputs))
    single = sorted(label for label, count in uses.items() if count == 1 and label.isalpha())
    output = _labels(right if arrow else "..." + "".join(single), unnamed)
    if len(set(output)) < len(output) or not uses.keys() >= set(output):
        raise ir.ShapeError(f"the result {right!r:.100} must name axes of the inputs, each at most once")
    return inputs, output


def _on_diagonals(tensor: Tensor, labels: Labels) -> _Term:
    """With one axis for each label that repeats."""
    for second, label in enumerate(labels):
        if (first := labels.index(label)) < second:
            extent = tensor.shape[first]
            if tensor.shape[second] != extent:
                raise ir.ShapeError(f"the axes {label!r} of {tensor.shape} differ")
            diagonal = formulas.gather(tensor, formulas.along(ir.iota(extent), first, tensor.ndim), second)
            return _on_diagonals(diagonal.squeeze(second), labels[:second] + labels[second + 1 :])
    return _Term(tensor, labels)


def _without_broadcast_axes(term: _Term, extents: Mapping[str, int]) -> _Term:
    return term.keeping([x for x, extent in zip(term.labels, term.tensor.shape, strict=True) if extent == extents[x]])


def _summed_product(a: Tensor, b: Tensor, axes: Sequence[int]) -> Tensor:
    wide = formulas.widened if a.dtype.kind == "f" else formulas.summable
    return (wide(a) * wide(b)).sum(axes).astype(a.dtype)


def _contract(a: _Term, b: _Term, kept: Labels) -> _Term:
    """The product, summed along the axes that are not `kept`. The order of those guides the result's."""
    a, b = a.keeping({*kept, *b.labels}), b.keeping({*kept, *a.labels})
    batch = [label for label in kept if label in a.labels and label in b.labels]
    rows, columns = ([label for label in kept if label in term.labels and label not in batch] for term in (a, b))
    if rows and columns and kept.index(rows[-1]) > kept.index(columns[-1]):
        a, b, rows, columns = b, a, columns, rows
    summed = [label for label in a.labels if label not in kept]
    if batch and summed and not (rows or columns):
        # As matrices, these would be 1 by 1, which leaves a product kernel nothing to use twice.
        axes = [at for at, label in enumerate(a.labels) if label in summed]
        total = of_any_dtype(lambda x, y: _summed_product(x, y, axes), a.tensor, b.arranged(a.labels))
        return _Term(total, [label for label in a.labels if label in batch])
    lead, height, depth, width = a.extents(batch), a.extents(rows), a.extents(summed), b.extents(columns)
    left = a.arranged(batch + rows + summed).reshape((*lead, math.prod(height), math.prod(depth)))
    right = b.arranged(batch + summed + columns).reshape((*lead, math.prod(depth), math.prod(width)))
    product = of_any_dtype(Tensor.__matmul__ if summed else Tensor.__mul__, left, right)
    return _Term(product.reshape(lead + height + width), batch + rows + columns)


def sum_of_products(operands: Sequence[Tensor], inputs: Sequence[Labels], output: Labels) -> Tensor:
    """The product of `operands`, whose axes have the labels `inputs`, summed along those that `output` lacks."""
    formulas.same_dtype(*operands)
    terms = list(map(_on_diagonals, operands, inputs))
    extents: dict[str, int] = {}
    for term in terms:
        for label, extent in zip(term.labels, term.tensor.shape, strict=True):
            (extents[label],) = ir.broadcast_shapes((extents.get(label, 1),), (extent,))
    terms = [_without_broadcast_axes(term, extents) for term in terms]
    hints = {label: ir.hint(extent) for label, extent in extents.items()}
    waiting: dict[frozenset[int], _Term] = {frozenset([at]): term for at, term in enumerate(terms)}
    for first, second in contraction_order([term.labels for term in terms], output, hints):
        a, b = waiting.pop(frozenset(first)), waiting.pop(frozenset(second))
        needed = set(output).union(*(term.labels for term in waiting.values()))
        # A partial product has its axes in the order of its factors', which then need no copy.
        kept = [label for label in dict.fromkeys(a.labels + b.labels) if label in needed] if waiting else output
        waiting[frozenset(first + second)] = _contract(a, b, kept)
    (product,) = waiting.values()
    return product.keeping(output).arranged(output)
