"""Linear algebra on the last two axes."""

from hybrid._array.namespace import populate
from hybrid.ndarray.ndarray import NDArray

__all__, __getattr__, __dir__ = populate(globals(), NDArray._frontend, "linalg")
