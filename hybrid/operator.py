"""Operators written in Python: subclass `CustomOp` and `CustomOpProp`, `register` the latter, and call `F.Custom`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from hybrid._engine import eager
from hybrid._ops import OPERATORS
from hybrid._ops.custom import PROPERTIES
from hybrid.context import Context
from hybrid.ndarray.ndarray import NDArray

__all__ = ["CustomOp", "CustomOpProp", "get_all_registered_operators", "register"]

Arrays = Sequence[NDArray]
_Prop = TypeVar("_Prop", bound="type[CustomOpProp]")


class CustomOp:
    """The computation. One is made for each forward call, so `forward` may keep values in it for `backward`."""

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


def register(reg_name: str) -> Callable[[_Prop], _Prop]:
    """A decorator for a subclass of `CustomOpProp`, which `F.Custom(..., op_type=reg_name)` then runs."""

    def decorate(prop: _Prop) -> _Prop:
        if reg_name in PROPERTIES:
            eager._traced.cache_clear()  # those traces call the class that had the name
        PROPERTIES[reg_name] = prop
        return prop

    return decorate


def get_all_registered_operators() -> list[str]:
    """The names of the built-in operators, as a `-symbol.json` spells them."""
    return sorted(OPERATORS)
