"""One call of an operator that involves sparse storage, and the table of the forms that can serve it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import hybrid_ir as ir
from hybrid._array import eager, tape
from hybrid._array.ndarray import NDArray
from hybrid._array.sparse.arrays import BaseSparseNDArray, from_content
from hybrid._formats.compressed import Compressed
from hybrid._ops import OPERATORS, Attrs, OpContext, Operator
from hybrid_ir import Array


@dataclass(frozen=True)
class SparseCall:
    operator: Operator
    inputs: Sequence[NDArray]
    attrs: Attrs  # checked, and with the defaults
    out: Any
    result: ir.TensorType  # of the dense operator, which has accepted the inputs

    @classmethod
    def of(cls, operator: Operator, inputs: Sequence[NDArray], attrs: Attrs, out: Any) -> "SparseCall":
        attrs = operator.defaults | operator.check(attrs)
        types = [ir.TensorType(array.shape, np.dtype(array.dtype)) for array in inputs]
        return cls(operator, inputs, attrs, out, _result_type(operator, tuple(attrs.items()), *types))

    @property
    def stypes(self) -> tuple[str, ...]:
        return tuple(array.stype for array in self.inputs)

    @property
    def is_recorded(self) -> bool:
        return any(map(tape.is_recorded, self.inputs))

    def on(self, *values: Array) -> Array:
        """The dense operator, on other arrays than the inputs."""
        return eager.invoke(NDArray, self.operator, list(map(NDArray, values)), self.attrs)[0]._data

    def gives(self, result: Compressed | Array) -> NDArray:
        context = self.inputs[0]._context
        return from_content(result, context) if isinstance(result, Compressed) else NDArray(result, context)


def on_dense_copies(operator: Operator, inputs: Sequence[NDArray], attrs: Attrs, user: str | None) -> list[NDArray]:
    """`user` is named in a warning, if there is to be one."""
    dense = [x._densified(user) if isinstance(x, BaseSparseNDArray) else x for x in inputs]
    return eager.invoke(NDArray, operator, dense, attrs)


@functools.lru_cache(maxsize=1024)
def _result_type(operator: Operator, items: tuple[tuple[str, Any], ...], *types: ir.TensorType) -> ir.TensorType:
    return operator.apply([ir.placeholder(*each) for each in types], dict(items), OpContext(False))[0].type


def content_of(array: NDArray) -> Compressed:
    assert isinstance(array, BaseSparseNDArray)
    return array._content


# It gives None for storage types or attributes that it does not serve. Unless it records its result on the tape,
# the gradient is that of the dense operator.
Form = Callable[[SparseCall], NDArray | None]
FORMS: dict[Operator, Form] = {}


def form(*names: str) -> Callable[[Form], Form]:
    def register(function: Form) -> Form:
        FORMS.update(dict.fromkeys(map(OPERATORS.__getitem__, names), function))
        return function

    return register
