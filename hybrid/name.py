"""Automatic names for symbols and blocks."""

from hybrid._base.names import NameManager, Prefix
from hybrid._base.publishing import publish

__all__ = ["NameManager", "Prefix"]
publish(globals())
