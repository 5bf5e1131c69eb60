"""What the functions of `np.random` and `npx.random` share: their parameters may be numbers or arrays."""

from typing import Any

import numpy as np

from hybrid._array.ndarray import NDArray
from hybrid._base.context import Context
from hybrid._jit.symbol import Symbol
from hybrid._numpy.attributes import as_numbers
from hybrid._numpy.calls import call
from hybrid._ops.numpy.distributions import PARAMETERS, Domain


def is_plain(value: Any) -> bool:
    """Whether it can be an attribute."""
    return isinstance(value, int | float | np.number)


def known(value: Any) -> Any:
    """Its elements for NumPy, or None for a symbol."""
    if isinstance(value, Symbol):
        return None
    return value._data if isinstance(value, NDArray) else value if is_plain(value) else np.asarray(value)


def require(name: str, value: Any, domain: Domain | None) -> None:
    """A symbol has no elements to check. Its samples are NaN where it leaves the domain."""
    if domain and (elements := known(value)) is not None and np.any(domain.excludes(elements)):
        raise ValueError(f"{name} {domain.wording}, but is {value!r:.100}")


def sample(name: str, *parameters: Any, size: Any, ctx: Context | None, out: Any = None, **attrs: Any) -> Any:
    """From one of the operators in `PARAMETERS`. Without a size, that of `out` is meant."""
    for (key, domain), value in zip(PARAMETERS[name].items(), parameters, strict=True):
        require(key, value, domain)
        attrs[key] = value if is_plain(value) else None
    if "dtype" in attrs:
        attrs["dtype"] = float_dtype(attrs["dtype"], out)
    arrays = [value for value in parameters if not is_plain(value)]
    return call(name, *arrays, size=size_for(size, out), ctx=ctx, out=out, **attrs)


def size_for(size: Any, out: Any) -> Any:
    return out.shape if size is None and isinstance(out, NDArray) else as_numbers(size)


def float_dtype(dtype: Any, out: Any = None) -> Any:
    if dtype is not None:
        return dtype
    return out.dtype if isinstance(out, NDArray) else "float32"
