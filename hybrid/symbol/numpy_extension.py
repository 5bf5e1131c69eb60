"""`mx.npx` for symbols. Also known as `sym.npx`."""

from hybrid import numpy_extension as _eager
from hybrid._numpy.mirror import mirrored as _mirrored

__all__, __getattr__, __dir__ = _mirrored(_eager, globals())
