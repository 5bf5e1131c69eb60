"""`NumpyOp` and `NDArrayOp`, the operators in Python that came before `CustomOp`, and that run as one here."""

import itertools
from collections.abc import Sequence
from typing import Any

from hybrid import operator, symbol
from hybrid._compat.adding import add
from hybrid.ndarray import NDArray
from hybrid.operator import Arrays, CustomOp, CustomOpProp

_numbers = itertools.count()


class PythonOp:
    """One object describes the operator and computes it, for every node that calling it makes."""

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def need_top_grad(self) -> bool:
        return self.need_top_grad_

    def list_arguments(self) -> Sequence[str]:
        return ["data"]

    def list_outputs(self) -> Sequence[str]:
        return ["output"]

    def infer_shape(self, in_shape: Sequence[Any]) -> tuple[Any, ...]:
        return in_shape, [in_shape[0]]

    def forward(self, in_data: Any, out_data: Any) -> None:
        out_data[0][:] = in_data[0]

    def backward(self, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any) -> None:
        in_grad[0][:] = 1

    def get_symbol(self, *args: Any, **kwargs: Any) -> Any:
        name = f"{type(self).__name__}_{next(_numbers)}"
        operator.register(name)(type(name, (_Description,), {"op": self}))
        return symbol.Custom(*args, op_type=name, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.get_symbol(*args, **kwargs)


class NumpyOp(PythonOp):
    """Its `forward` and `backward` get NumPy arrays."""


class NDArrayOp(PythonOp):
    """Its `forward` and `backward` get NDArrays."""


class _Description(CustomOpProp):
    op: PythonOp

    def __init__(self) -> None:
        super().__init__(self.op.need_top_grad())

    def list_arguments(self) -> Sequence[str]:
        return self.op.list_arguments()

    def list_outputs(self) -> Sequence[str]:
        return self.op.list_outputs()

    def infer_shape(self, in_shape: Sequence[Any]) -> tuple[Any, ...]:
        return self.op.infer_shape(in_shape)

    def create_operator(self, ctx: Any, in_shapes: Sequence[Any], in_dtypes: Sequence[Any]) -> CustomOp:
        return _Computation(self.op)


class _Computation(CustomOp):
    def __init__(self, op: PythonOp) -> None:
        self._op = op

    def _given(self, **groups: Sequence[NDArray]) -> dict[str, list[Any]]:
        return {
            name: [x._data if isinstance(self._op, NumpyOp) else x for x in group] for name, group in groups.items()
        }

    def forward(self, is_train: bool, req: Sequence[str], in_data: Arrays, out_data: Arrays, aux: Arrays) -> None:
        self._op.forward(**self._given(in_data=in_data, out_data=out_data))

    def backward(
        self, req: Sequence[str], out_grad: Arrays, in_data: Arrays, out_data: Arrays, in_grad: Arrays, aux: Arrays
    ) -> None:
        self._op.backward(**self._given(out_grad=out_grad, in_data=in_data, out_data=out_data, in_grad=in_grad))


def install() -> None:
    add(operator, PythonOp=PythonOp, NumpyOp=NumpyOp, NDArrayOp=NDArrayOp)
