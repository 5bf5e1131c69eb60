"""Einsum, as matrix products of two operands at a time."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import hybrid_ir as ir
from hybrid._onnx.operators import onnx_operator
from hybrid._ops import formulas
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
        return _Term(self.tensor.sum(summed), [label for label in self.labels if label in kept])


def _labels(subscripts: str, unnamed: int) -> Labels:
    """`unnamed` is how many axes an ellipsis stands for."""
    if not (parts := _SUBSCRIPTS.fullmatch(subscripts)):
        raise ir.ShapeError(f"{subscripts!r:.100} must be letters, with at most one ellipsis")
    dots = [f".{distance}" for distance in reversed(range(unnamed))] if parts[2] else []
    return [*parts[1], *dots, *parts[3]]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[Labels], Labels]:
    """The labels of each operand, and of the result."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    listed = left.split(",")
    if len(listed) != len(operands):
        raise ir.ShapeError(f"the equation {equation!r:.100} takes {len(listed)} inputs, not {len(operands)}")
    inputs, unnamed = [], 0
    for subscripts, operand in zip(listed, operands, strict=True):
        spare = operand.ndim - len(subscripts.replace(".", ""))
        inputs.append(_labels(subscripts, spare))
        if len(inputs[-1]) != operand.ndim:
            raise ir.ShapeError(f"{subscripts!r:.100} does not fit the shape {operand.shape}")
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


def _contract(a: _Term, b: _Term, kept: Labels) -> _Term:
    """The product, summed along the axes that are not `kept`. The order of those guides the result's."""
    a, b = a.keeping({*kept, *b.labels}), b.keeping({*kept, *a.labels})
    batch = [label for label in kept if label in a.labels and label in b.labels]
    rows, columns = ([label for label in kept if label in term.labels and label not in batch] for term in (a, b))
    if rows and columns and kept.index(rows[-1]) > kept.index(columns[-1]):
        a, b, rows, columns = b, a, columns, rows
    summed = [label for label in a.labels if label not in kept]
    lead, height, depth, width = a.extents(batch), a.extents(rows), a.extents(summed), b.extents(columns)
    left = a.arranged(batch + rows + summed).reshape((*lead, math.prod(height), math.prod(depth)))
    right = b.arranged(batch + summed + columns).reshape((*lead, math.prod(depth), math.prod(width)))
    return _Term((left @ right if summed else left * right).reshape(lead + height + width), batch + rows + columns)


def _contract_cheapest_pair(terms: list[_Term], output: Labels, extents: Mapping[str, int]) -> list[_Term]:
    def multiplications(pair: tuple[int, int]) -> int:
        return math.prod(ir.hint(extents[label]) for label in {label for at in pair for label in terms[at].labels})

    first, second = pair = min(itertools.combinations(range(len(terms)), 2), key=multiplications)
    others = [term for at, term in enumerate(terms) if at not in pair]
    kept = list(dict.fromkeys(itertools.chain(output, *(term.labels for term in others))))
    return [_contract(terms[first], terms[second], kept), *others]


@onnx_operator("Einsum")
def einsum(first: Tensor, *others: Tensor, equation: str) -> Tensor:
    operands = [first, *others]
    formulas.same_dtype(*operands)
    inputs, output = _parse(equation, operands)
    terms = list(map(_on_diagonals, operands, inputs))
    extents: dict[str, int] = {}
    for term in terms:
        for label, extent in zip(term.labels, term.tensor.shape, strict=True):
            (extents[label],) = ir.broadcast_shapes((extents.get(label, 1),), (extent,))
    terms = [_without_broadcast_axes(term, extents) for term in terms]
    while len(terms) > 1:
        terms = _contract_cheapest_pair(terms, output, extents)
    return terms[0].keeping(output).arranged(output)
