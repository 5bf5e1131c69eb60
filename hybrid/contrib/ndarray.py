"""Another name for `hybrid.ndarray.contrib`."""

from typing import Any

from hybrid.ndarray import contrib as _operators

__all__ = list(_operators.__all__)


def __getattr__(name: str) -> Any:
    return getattr(_operators, name)
