"""The operators whose names start with an underscore."""

from hybrid._array.namespace import populate
from hybrid.ndarray.ndarray import NDArray

__all__, __getattr__, __dir__ = populate(globals(), NDArray._frontend, "_internal")
