"""The array type."""

from hybrid._array.ndarray import NDArray, wrap
from hybrid._base.publishing import publish

__all__ = ["NDArray", "wrap"]
publish(globals())
