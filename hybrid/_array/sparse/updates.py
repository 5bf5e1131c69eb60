"""Lazy steps of the update operators: the dense operator, on the rows that a row-sparse gradient stores."""

from hybrid._array import eager
from hybrid._array.ndarray import NDArray
from hybrid._array.sparse.arrays import RowSparseNDArray
from hybrid._array.sparse.call import SparseCall, content_of, form
from hybrid_ir import Array


def _write_rows(array: NDArray, numbers: Array, values: Array) -> None:
    table = array._table()
    if array._rows:
        array._rows.overwrite(numbers, values)
    else:
        with array._storage:
            table[numbers] = values


def _step(call: SparseCall, is_lazy: bool) -> NDArray | None:
    if "csr" in call.stypes:
        return None
    weight, grad, *states = call.inputs
    # A weight and its states are about as large as their dense forms.
    for array in weight, *states:
        array._table()
    if not (is_lazy and isinstance(grad, RowSparseNDArray)):
        dense = grad._densified() if isinstance(grad, RowSparseNDArray) else grad
        return eager.invoke(NDArray, call.operator, [weight, dense, *states], call.attrs)[0]
    content = content_of(grad)
    numbers = content.indices
    rows, *state_rows = (array._data.take(numbers, 0) for array in (weight, *states))
    target = weight if call.out is weight else weight.detach().copy()
    _write_rows(target, numbers, call.on(rows, content.values, *state_rows))
    for state, values in zip(states, state_rows, strict=True):
        _write_rows(state, numbers, values)
    return target


@form("sgd_update", "sgd_mom_update", "mp_sgd_update", "mp_sgd_mom_update", "adam_update")
def _lazy_if_asked(call: SparseCall) -> NDArray | None:
    return _step(call, call.attrs["lazy_update"])


@form("_sparse_adagrad_update", "_contrib_group_adagrad_update")
def _always_lazy(call: SparseCall) -> NDArray | None:
    return _step(call, True)


@form("ftrl_update")
def _lazy_on_sparse_weights(call: SparseCall) -> NDArray | None:
    return _step(call, call.stypes[0] == "row_sparse")
