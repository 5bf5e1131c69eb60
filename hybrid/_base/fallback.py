"""Nothing sparse becomes dense unasked without a warning, and nothing large at all."""

import math
import os
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from hybrid._base.errors import MXNetError
from hybrid._base.stack import user_stacklevel

MAX_FALLBACK_BYTES = 1 << 30


def announce_fallback(
    user: str,
    stype: str,
    shape: Sequence[int],
    dtype: DTypeLike,
    advice: str = "call tostype('default') first",
    is_limited: bool = True,
) -> None:
    """`user`, such as an operator, is about to make a sparse array dense."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    problem = f"{user} has no sparse form here, so a {stype} array of shape {tuple(shape)}"
    if is_limited and nbytes > MAX_FALLBACK_BYTES:
        raise MXNetError(
            f"{problem} would become dense. That takes {nbytes / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_FALLBACK_BYTES >> 30} GiB; {advice} if you mean it"
        )
    if os.environ.get("MXNET_STORAGE_FALLBACK_LOG_VERBOSE") != "0":
        warnings.warn(f"{problem} becomes dense; {advice} if you mean it", stacklevel=user_stacklevel())
