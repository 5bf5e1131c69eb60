"""Lowering what follows from a CSR input by its entries, so that the dense matrix is never computed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import hybrid_ir as ir
from hybrid._base.fallback import announce_fallback
from hybrid._graph.nodes import NodeEntry, SymbolNode
from hybrid._ops import OPERATORS, Attrs, OpContext, Operator, formulas, reducing, sparse
from hybrid._ops.packed_csr import UNPACK, Entries
from hybrid_ir import Tensor

Read = Callable[[NodeEntry], Tensor]


@dataclass(frozen=True)
class _Step:
    """A node with a CSR input, which its dense operator has accepted."""

    node: SymbolNode
    attrs: Attrs
    operands: Sequence[Tensor]
    matrices: Sequence[Entries | None]
    result: Tensor
    read: Read

    def shaped(self, value: Tensor) -> Tensor:
        return value.reshape(self.result.shape).astype(self.result.dtype)


_Form = Callable[[_Step], Entries | Tensor | None]
_FORMS: dict[Operator | None, _Form] = {}
# The gradient of `make_loss` is the same for every element, used or not.
_POINTWISE = {OPERATORS[name] for name in sparse.POINTWISE if name != "make_loss"}
_BESIDE_DENSE = {OPERATORS[name] for name in sparse.BESIDE_DENSE}
_SUMS = {OPERATORS[name] for name in ("sum", "_square_sum")}


def _form(*names: str) -> Callable[[_Form], _Form]:
    def register(function: _Form) -> _Form:
        _FORMS.update(dict.fromkeys(map(OPERATORS.__getitem__, names), function))
        return function

    return register


class SparseValues:
    """The entries of each tensor that stands for a CSR matrix."""

    def __init__(self) -> None:
        self._entries: dict[Tensor, Entries] = {}

    def lowered(self, node: SymbolNode, operands: Sequence[Tensor], results: list[Tensor], read: Read) -> list[Tensor]:
        """In place of the `results` of the dense operator."""
        if node.op is UNPACK:
            self._entries[results[0]] = Entries.of(operands[0], **node.attrs)
        if not self._entries or self._entries.keys().isdisjoint(operands) or not results:
            return results
        assert node.op
        step = _Step(
            node, {**node.op.defaults, **node.attrs}, operands, [*map(self._entries.get, operands)], results[0], read
        )
        match _FORMS[node.op](step) if node.op in _FORMS else None:
            case Entries() as found:
                self._entries[dense := found.dense()] = found
                return [dense]
            case Tensor() as found:
                return [found]
        dense_sizes = [ir.hint(x.size) for x in operands if x not in self._entries]
        if node.op not in _BESIDE_DENSE or max(dense_sizes, default=0) < ir.hint(results[0].size):
            used = {operand for made in ir.ancestors(results, set(operands)) for operand in made.operands}
            self.announce(node.op.name, [x for x in operands if x in used or x in results])
        return results

    def announce(self, user: str, tensors: Sequence[Tensor]) -> None:
        for tensor in filter(self._entries.__contains__, tensors):
            announce_fallback(user, "csr", list(map(ir.hint, tensor.shape)), tensor.dtype)


def _apply(node: SymbolNode, *operands: Tensor) -> Tensor:
    assert node.op
    return node.op.apply(operands, node.attrs, OpContext(False))[0]


@_form(*sparse.POINTWISE, "BlockGrad")
def _pointwise(step: _Step) -> Entries | None:
    (matrix,) = step.matrices
    assert matrix and step.node.op
    if not sparse.keeps_zeros(step.node.op, step.attrs, matrix.values.dtype):
        return None
    return matrix._replace(values=_apply(step.node, matrix.values))


@_form("cast_storage")
def _cast_storage(step: _Step) -> Entries | Tensor | None:
    assert step.matrices[0]
    return step.matrices[0] if step.attrs["stype"] == "csr" else step.matrices[0].dense()


@_form("elemwise_mul", "broadcast_mul", "broadcast_div")
def _scaled(step: _Step) -> Entries | None:
    matrix, other = step.matrices
    if matrix is None or other or not all(map(ir.same, matrix.shape, step.result.shape)) or step.result.ndim != 2:
        return None
    dense = step.operands[1]
    height, width = (1, 1, *dense.shape)[-2:]
    places = matrix.rows * (0 if ir.same(height, 1) else width) + matrix.columns * int(not ir.same(width, 1))
    factors = ir.take(dense.reshape((dense.size,)), places, 0)
    return matrix._replace(values=_apply(step.node, matrix.values, ir.where(matrix.real, factors, 1)))


def _totals(step: _Step, term: Callable[[Tensor], Tensor]) -> Tensor:
    (matrix,) = step.matrices
    assert matrix
    axis = step.attrs["axis"]
    axes = reducing._axes(step.operands[0], (axis,) if type(axis) is int else axis, step.attrs.get("exclude", False))
    terms = term(formulas.summable(matrix.values))
    if len(axes) == 1:
        return (matrix if axes[0] else matrix.transposed).summed_by_row(terms)
    return ir.where(matrix.real, terms, 0).sum() if axes else matrix._replace(values=terms).dense()


@_form("sum")
def _sum(step: _Step) -> Tensor:
    return step.shaped(_totals(step, lambda x: x))


@_form("_square_sum")
def _square_sum(step: _Step) -> Tensor:
    return step.shaped(_totals(step, lambda x: x * x))


@_form("_contrib_getnnz")
def _stored_count(step: _Step) -> Tensor:
    return step.shaped(_totals(step, lambda x: ir.full(x.shape, 1, "int64")))


@_form("mean")
def _mean(step: _Step) -> Tensor | None:
    if step.result.dtype.kind != "f":
        return None
    totals = _totals(step, lambda x: x)
    return step.shaped(totals * ir.like(totals.size, totals) / ir.like(step.operands[0].size, totals))


def _rows_of(entry: NodeEntry, numbers: Tensor, read: Read) -> Tensor:
    """Rows of a matrix. What was computed from a table row by row is computed for these alone, as is its gradient."""
    node, table = entry.node, read(entry)
    if table.ndim == 2 and (node.op in _POINTWISE or node.op in _SUMS) and read(node.inputs[0]).ndim == 2:
        is_sum_of_rows = node.attrs.get("axis") in ((1,), (-1,)) and not node.attrs.get("exclude")
        if node.op in _POINTWISE or is_sum_of_rows:
            return _apply(node, _rows_of(node.inputs[0], numbers, read))
    return ir.look_up(table if table.ndim == 2 else formulas.rows(table, 1), numbers)


def _times(matrix: Entries, rows: Tensor) -> Tensor:
    """`rows` holds that of the other operand for each entry's column."""
    values = matrix.values.reshape((matrix.values.size, 1))
    return matrix.summed_by_row(formulas.summable(values) * formulas.summable(rows))


@_form("dot")
def _dot(step: _Step) -> Tensor | None:
    (left, right), (lhs, rhs) = step.matrices, step.operands
    flips_lhs, flips_rhs = step.attrs["transpose_a"], step.attrs["transpose_b"]
    if left and not right:
        left = left.transposed if flips_lhs else left
        if flips_rhs:
            return step.shaped(_times(left, ir.take(formulas.rows(rhs, -1), left.columns, 1).mT))
        return step.shaped(_times(left, _rows_of(step.node.inputs[1], left.columns, step.read)))
    if right and not left:
        right = right if flips_rhs else right.transposed
        table = formulas.rows(lhs, 1) if flips_lhs else formulas.rows(lhs, -1).mT
        return step.shaped(_times(right, ir.take(table, right.columns, 0)).mT)
    return None


@_form("FullyConnected")
def _fully_connected(step: _Step) -> Tensor | None:
    (data, *others), (_, weight, *bias) = step.matrices, step.operands
    if data is None or any(others):
        return None
    product = step.shaped(_times(data, ir.take(weight, data.columns, 1).mT))
    return product + bias[0].reshape((bias[0].size,)) if bias else product
