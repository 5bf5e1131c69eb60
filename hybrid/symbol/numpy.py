"""`mx.np` for symbols: a function that takes no array, such as `zeros`, gives a symbol too. Also known as `sym.np`."""

from hybrid import numpy as _eager
from hybrid._numpy.mirror import mirrored as _mirrored
from hybrid._numpy.symbol import NumpySymbol

NumpySymbol.__module__ = __name__
_Symbol = NumpySymbol  # MXNet's name for it
__all__, __getattr__, __dir__ = _mirrored(_eager, globals())
