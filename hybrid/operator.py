"""Operators written in Python: subclass `CustomOp` and `CustomOpProp`, `register` the latter, and call `F.Custom`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from hybrid import autograd
from hybrid._array import eager
from hybrid._base import modes
from hybrid._numpy.array import ndarray
from hybrid._ops import OPERATORS
from hybrid._ops.custom import REGISTERED, Registration
from hybrid.context import Context, cpu, current_context
from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Array, TensorType

__all__ = ["CustomOp", "CustomOpProp", "get_all_registered_operators", "register"]

Arrays = Sequence[NDArray]
_Prop = TypeVar("_Prop", bound="type[CustomOpProp]")


class CustomOp:
    """The computation. `forward` may keep values in it for `backward`.

    An executor or a Module keeps one for each node. Elsewhere each forward call makes its own.
    After `set_np()` its arrays are those of `mx.np`.
    """

    def forward(self, is_train: bool, req: Sequence[str], in_data: Arrays, out_data: Arrays, aux: Arrays) -> None:
        """Fill `out_data` with `assign`."""
        raise NotImplementedError(f"{type(self).__name__} has no forward")

    def backward(
        self, req: Sequence[str], out_grad: Arrays, in_data: Arrays, out_data: Arrays, in_grad: Arrays, aux: Arrays
    ) -> None:
        """Fill `in_grad` with `assign`. A gradient that is left alone is zero."""

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        """Write `src` to `dst`, add it, or do nothing, as `req` says."""
        if req in ("write", "inplace"):
            dst[:] = src
        elif req == "add":
            dst[:] = dst + src
        elif req != "null":
            raise ValueError(f"req must be write, inplace, add or null, not {req!r}")


class CustomOpProp:
    """The names, shapes and dtypes of a custom operator's inputs and outputs."""

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> Sequence[str]:
        return ["data"]

    def list_outputs(self) -> Sequence[str]:
        return ["output"]

    def list_auxiliary_states(self) -> Sequence[str]:
        return []

    def infer_shape(self, in_shape: Sequence[Any]) -> tuple[Any, ...]:
        """The shapes of the arguments, the outputs and the states. By default, outputs are like the first input."""
        return in_shape, [in_shape[0]] * len(self.list_outputs()), []

    def infer_type(self, in_type: Sequence[Any]) -> tuple[Any, ...]:
        """As `infer_shape`, for dtypes."""
        return in_type, [in_type[0]] * len(self.list_outputs()), [in_type[0]] * len(self.list_auxiliary_states())

    def create_operator(self, ctx: Context, in_shapes: Sequence[Any], in_dtypes: Sequence[Any]) -> CustomOp:
        return CustomOp()


class _OnNumPy:
    """A new `CustomOp`, as a graph calls it."""

    def __init__(self, described: CustomOpProp, arguments: Sequence[TensorType], outputs: Sequence[TensorType]) -> None:
        shapes, dtypes = [list(x.shape) for x in arguments], [x.dtype.type for x in arguments]
        self._instance = described.create_operator(cpu(), shapes, dtypes)
        self._arguments, self._outputs, self._training = arguments, outputs, False
        self._kind = ndarray if modes.current.np_array else NDArray

    def forward(self, inputs: Sequence[Array], training: bool) -> list[Array]:
        count, self._training = len(self._arguments), training
        with autograd.pause(self._training):
            given = list(map(self._copy, inputs))
            outputs = list(map(self._zeros, self._outputs))
            self._instance.forward(self._training, ["write"] * len(outputs), given[:count], outputs, given[count:])
        return [array.asnumpy() for array in (*outputs, *given[count:])]

    def backward(self, values: Sequence[Array]) -> list[Array]:
        with autograd.pause(self._training):
            given = map(self._copy, values)
            seeds, outputs, inputs = ([next(given) for _ in x] for x in (self._outputs, self._outputs, self._arguments))
            grads, states = list(map(self._zeros, self._arguments)), list(given)
            self._instance.backward(["write"] * len(grads), seeds, inputs, outputs, grads, states)
        return [array.asnumpy() for array in (*grads, *states)]

    def _copy(self, value: Array) -> NDArray:
        return self._kind(np.array(value, order="C"), current_context())

    def _zeros(self, kind: TensorType) -> NDArray:
        return self._kind(np.zeros(*kind), current_context())


def register(reg_name: str) -> Callable[[_Prop], _Prop]:
    """A decorator for a subclass of `CustomOpProp`, which `F.Custom(..., op_type=reg_name)` then runs."""

    def decorate(prop: _Prop) -> _Prop:
        if reg_name in REGISTERED:
            eager.forget_traces()  # those traces call the class that had the name
        REGISTERED[reg_name] = Registration(prop, _OnNumPy)
        return prop

    return decorate


def get_all_registered_operators() -> list[str]:
    """The names of the built-in operators, as a `-symbol.json` spells them."""
    return sorted(OPERATORS)
