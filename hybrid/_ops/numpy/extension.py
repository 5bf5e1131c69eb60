"""The operators of `mx.npx` that are not simply the classic ones."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

import hybrid_ir as ir
from hybrid._ops import activations, unary  # noqa: F401 (they register the operators that are copied here)
from hybrid._ops.numpy.defining import numpy_operator
from hybrid._ops.numpy.promotion import as_float
from hybrid._ops.registry import OPERATORS, Attrs, DTypeRule, register
from hybrid_ir import Array, DType, Tensor


def _data_as_floats(attrs: Attrs, dtypes: Sequence[DType]) -> Sequence[DType]:
    return dtypes if attrs.get("act_type") == "relu" else [as_float(dtypes[0]), *dtypes[1:]]


def _define_twin(name: str, classic: str, dtypes: DTypeRule | None = _data_as_floats) -> None:
    """The classic operator would truncate its results for integers. MXNet knows it by this name too."""
    own = {"name": f"_npx_{name}", "aliases": (), "node_stem": name, "is_numpy": True, "operand_dtypes": dtypes}
    register(dataclasses.replace(OPERATORS[classic], **own))  # type: ignore[arg-type]


for _name in ("erf", "erfinv", "gamma", "gammaln", "log_softmax", "sigmoid", "smooth_l1", "softmax"):
    _define_twin(_name, _name)
_define_twin("activation", "Activation")
_define_twin("leaky_relu", "LeakyReLU")
_define_twin("relu", "relu", None)


def _require(message: str, holds: Array) -> list[Array]:
    if not holds:
        raise ValueError(message)
    return [holds]


@numpy_operator("_npx_constraint_check", operand_dtypes=lambda attrs, dtypes: [np.dtype("bool")])
def constraint_check(input: Tensor, *, msg: str = "Constraint violated.") -> Tensor:
    """True, if all elements are. Otherwise a call into Python raises ValueError with `msg`."""
    holds = ir.equal(ir.where(input, 0, ir.constant(1, "int64")).sum(), 0)
    return ir.Callback(functools.partial(_require, msg), (holds.type,))(holds)
