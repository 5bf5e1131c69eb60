"""Another name for `hybrid.symbol.contrib`."""

from typing import Any

from hybrid.symbol import contrib as _operators

__all__ = list(_operators.__all__)


def __getattr__(name: str) -> Any:
    return getattr(_operators, name)
