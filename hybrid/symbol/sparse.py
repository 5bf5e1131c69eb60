"""The operators that have a form for CSR or row-sparse arrays."""

from hybrid._array.namespace import populate
from hybrid._jit.symbol import frontend as _frontend
from hybrid.ndarray import sparse as _eager

__all__, __getattr__, __dir__ = populate(globals(), _frontend, "sparse", eager=_eager.__all__)
