"""The storage types of a graph's values and gradients, as MXNet would infer them."""

from collections.abc import Mapping, Sequence
from typing import get_args

from hybrid._base.errors import MXNetError, printable
from hybrid._graph.infer import FLOAT32
from hybrid._graph.nodes import NodeEntry, SymbolNode, depth_first
from hybrid._ops import OPERATORS, Operator, sparse
from hybrid._ops.packed_csr import UNPACK

# On a variable: the position of its storage type in `StorageType`.
STORAGE_TYPE = "__storage_type__"
_STYPES: Sequence[str] = get_args(sparse.StorageType)


def _named(*names: str) -> set[Operator]:
    return set(map(OPERATORS.__getitem__, names))


_POINTWISE = _named(*sparse.POINTWISE)
_LIKE_FIRST = _named("BlockGrad", "zeros_like", "_sparse_retain", "_scatter_plus_scalar", "_scatter_minus_scalar")
_ADDING = _named("elemwise_add", "elemwise_sub", "broadcast_add", "broadcast_sub", "add_n")
_MULTIPLYING = _named("elemwise_mul", "broadcast_mul")
_DIVIDE, _DOT = OPERATORS["broadcast_div"], OPERATORS["dot"]
_SQUARE_SUM, _RETAIN = (OPERATORS[name] for name in ("_square_sum", "_sparse_retain"))
_EMBEDDING, _SPARSE_EMBEDDING = OPERATORS["Embedding"], OPERATORS["_contrib_SparseEmbedding"]


def for_storage_type(stype: str) -> dict[str, str]:
    return {STORAGE_TYPE: str(_STYPES.index(stype))}


def declared_stype(node: SymbolNode) -> str:
    code = node.annotations.get(STORAGE_TYPE, "0")
    if code not in ("-1", "0", "1", "2"):
        raise MXNetError(f"the variable {printable(node.name)} has the unknown storage type {code!r:.50}")
    return _STYPES[max(int(code), 0)]


def storage_types(heads: Sequence[NodeEntry], given: Mapping[str, str] | None = None) -> dict[SymbolNode, str]:
    """`given` holds those of variables by name, and overrides what they declare."""
    found: dict[SymbolNode, str] = {}
    for node in depth_first(heads):
        if node.op is None:
            found[node] = (given or {}).get(node.name) or declared_stype(node)
        else:
            found[node] = _of_result(node, node.op, [found[entry.node] for entry in node.inputs])
    return found


def _of_result(node: SymbolNode, operator: Operator, inputs: Sequence[str]) -> str:
    if asked := node.attrs.get(operator.result_storage):
        return str(asked)
    if operator is UNPACK:
        return "csr"
    if set(inputs) <= {"default"}:
        return "default"
    first, attrs = inputs[0], {**operator.defaults, **node.attrs}
    if operator is _DOT:
        flips_lhs, flips_rhs = attrs["transpose_a"], attrs["transpose_b"]
        if first == "csr" != inputs[1] and flips_lhs and not flips_rhs:
            return "row_sparse"
        return "csr" if list(inputs) == ["default", "csr"] and not flips_lhs else "default"
    keeps = (
        operator in _LIKE_FIRST
        or (operator in _POINTWISE and sparse.keeps_zeros(operator, attrs, FLOAT32))
        or (operator in _ADDING and len(set(inputs)) == 1)
        or (operator in _MULTIPLYING and inputs[1] in (first, "default"))
        or (operator is _DIVIDE and list(inputs) == ["csr", "default"])
        or (operator is _SQUARE_SUM and first == "row_sparse" and attrs["keepdims"] and attrs["axis"] == (1,))
    )
    return first if keeps else "default"


def row_sparse_gradients(stypes: Mapping[SymbolNode, str]) -> set[str]:
    """The variables whose every reader gives them a row-sparse gradient. `stypes` is from `storage_types`."""
    verdicts: dict[str, bool] = {}
    for node in stypes:
        for position, (source, _) in enumerate(node.inputs):
            if source.op is None:
                verdicts[source.name] = verdicts.get(source.name, True) and _gives_rows(node, position, stypes)
    return {name for name, is_sparse in verdicts.items() if is_sparse}


def _gives_rows(node: SymbolNode, position: int, stypes: Mapping[SymbolNode, str]) -> bool:
    first = stypes[node.inputs[0].node]
    if position == 0:
        return node.op is _RETAIN or (first == "row_sparse" and (node.op is _SQUARE_SUM or stypes[node] == first))
    if node.op is _DOT:
        return first == "csr" and not (node.attrs.get("transpose_a") or node.attrs.get("transpose_b"))
    return node.op is _SPARSE_EMBEDDING or (node.op is _EMBEDDING and bool(node.attrs.get("sparse_grad")))
