"""Calls that take or ask for sparse storage: by the operator's sparse form, or else on dense copies."""

from typing import Any

from hybrid._array import eager
from hybrid._array.base import UNTRACKED
from hybrid._array.ndarray import ArrayFrontend, NDArray
from hybrid._array.sparse import forms, products, updates  # noqa: F401 (they fill FORMS)
from hybrid._array.sparse.arrays import BaseSparseNDArray
from hybrid._array.sparse.call import FORMS, SparseCall, on_dense_copies
from hybrid._ops import Operator, sparse


def invoke(operator: Operator, inputs: list[NDArray], attrs: dict[str, Any], out: Any) -> list[NDArray]:
    call = SparseCall.of(operator, inputs, attrs, out) if operator in FORMS else None
    result = FORMS[operator](call) if call else None
    if call is None or result is None:
        if operator.takes_context:
            return _in_own_memory(operator, inputs, attrs)
        return on_dense_copies(operator, inputs, attrs, None if _is_beside_dense(operator, inputs) else operator.name)
    if call.is_recorded and result._port is UNTRACKED and result is not out:
        result._port = on_dense_copies(operator, inputs, attrs, f"the gradient of {operator.name}")[0]._port
    return [result._made_from(inputs) if isinstance(result, BaseSparseNDArray) else result]


def _is_beside_dense(operator: Operator, inputs: list[NDArray]) -> bool:
    largest = max(array.size for array in inputs)
    return operator.name in sparse.BESIDE_DENSE and any(x.size == largest and not x._is_sparse for x in inputs)


def _in_own_memory(operator: Operator, inputs: list[NDArray], attrs: dict[str, Any]) -> list[NDArray]:
    """An operator that may update its inputs must not get copies."""
    for array in inputs:
        if isinstance(array, BaseSparseNDArray):
            array._announce(operator.name)
            array._table()
    return eager.invoke(NDArray, operator, inputs, attrs)


ArrayFrontend.invoke_sparse = staticmethod(invoke)
