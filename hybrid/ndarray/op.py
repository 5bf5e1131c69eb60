"""Every operator under its own name, without the functions of `nd` that hide some."""

from hybrid._array.namespace import populate
from hybrid.ndarray.ndarray import NDArray

__all__, __getattr__, __dir__ = populate(globals(), NDArray._frontend, "op")
