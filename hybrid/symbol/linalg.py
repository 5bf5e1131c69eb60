"""The operators of `nd.linalg`, on symbols."""

from hybrid._array.namespace import populate
from hybrid._jit.symbol import frontend as _frontend

__all__, __getattr__, __dir__ = populate(globals(), _frontend, "linalg")
