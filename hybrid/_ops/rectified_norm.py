"""`BatchNorm` and ReLU as one operator."""

import dataclasses
import functools
from typing import Any

from hybrid._ops import formulas
from hybrid._ops.normalization import batch_norm
from hybrid._ops.registry import OPERATORS, register
from hybrid_ir import Tensor


@functools.wraps(batch_norm, assigned=["__annotations__"])
def _batch_norm_with_relu(**arguments: Any) -> list[Tensor]:
    """`BatchNorm`, then ReLU."""
    result, *statistics = batch_norm(**arguments)
    return [formulas.relu(result), *statistics]


register(
    dataclasses.replace(
        OPERATORS["BatchNorm"],
        name="_contrib_BatchNormWithReLU",
        function=_batch_norm_with_relu,
        aliases=(),
        node_stem="",
    )
)
