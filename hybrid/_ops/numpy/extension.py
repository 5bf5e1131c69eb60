"""The operators of `mx.npx` that are not simply the classic ones."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import hybrid_ir as ir
from hybrid._ops import activations, unary  # noqa: F401 (they register the operators that are copied here)
from hybrid._ops.numpy import gaps
from hybrid._ops.numpy.defining import numpy_operator
from hybrid._ops.numpy.promotion import INT64, as_float
from hybrid._ops.registry import OPERATORS, Attrs, register
from hybrid_ir import Array, DType, Tensor


def _data_as_floats(attrs: Attrs, dtypes: Sequence[DType]) -> Sequence[DType]:
    return dtypes if attrs.get("act_type") == "relu" else [as_float(dtypes[0]), *dtypes[1:]]


def _is_relu_of_integers(attrs: Attrs, dtypes: Sequence[DType]) -> bool:
    return bool(attrs["act_type"] == "relu" and dtypes[0].kind != "f")


def _data_and_length(attrs: Attrs, dtypes: Sequence[DType]) -> Sequence[DType]:
    """MXNet refuses lengths that are floats."""
    return [as_float(dtypes[0]), *(x if x.kind == "i" else INT64 for x in dtypes[1:])]


def _define_twin(name: str, classic: str, **facts: Any) -> None:
    """The classic operator would truncate its results for integers. MXNet knows it by this name too."""
    facts = {"aliases": (), "node_stem": name, "is_numpy": True, "operand_dtypes": _data_as_floats, **facts}
    register(dataclasses.replace(OPERATORS[classic], name=f"_npx_{name}", **facts))


for _name in ("erf", "erfinv", "gamma", "gammaln", "log_softmax", "sigmoid", "smooth_l1"):
    _define_twin(_name, _name)
_define_twin("softmax", "softmax", operand_dtypes=_data_and_length)
_define_twin("activation", "Activation", respelled=_is_relu_of_integers)
_define_twin("leaky_relu", "LeakyReLU")
_define_twin("relu", "relu", operand_dtypes=None, respelled=gaps.on_booleans)


def _require(message: str, holds: Array) -> list[Array]:
    if not holds:
        raise ValueError(message)
    return [holds]


@numpy_operator("_npx_constraint_check", operand_dtypes=lambda attrs, dtypes: [np.dtype("bool")])
def constraint_check(input: Tensor, *, msg: str = "Constraint violated.") -> Tensor:
    """True, if all elements are. Otherwise a call into Python raises ValueError with `msg`."""
    holds = ir.equal(ir.where(input, 0, ir.constant(1, "int64")).sum(), 0)
    return ir.Callback(functools.partial(_require, msg), (holds.type,))(holds)
