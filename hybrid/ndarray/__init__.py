"""Arrays, and the operators as functions that run at once. Also known as `nd`."""

from hybrid import numpy as np
from hybrid import numpy_extension as npx
from hybrid._array.borrowing import from_dlpack, from_numpy
from hybrid._array.creation import (
    arange,
    array,
    concatenate,
    empty,
    eye,
    full,
    histogram,
    linspace,
    moveaxis,
    onehot_encode,
    ones,
    waitall,
    zeros,
)
from hybrid._array.dlpack import to_dlpack_for_read, to_dlpack_for_write
from hybrid._array.namespace import populate
from hybrid._base.publishing import publish
from hybrid.ndarray import _internal as _internal
from hybrid.ndarray import contrib, image, linalg, op, random, sparse
from hybrid.ndarray.ndarray import NDArray
from hybrid.ndarray.utils import load, load_frombuffer, save

__all__ = [
    "NDArray",
    "arange",
    "array",
    "concatenate",
    "contrib",
    "empty",
    "eye",
    "from_dlpack",
    "from_numpy",
    "full",
    "histogram",
    "image",
    "linalg",
    "linspace",
    "load",
    "load_frombuffer",
    "moveaxis",
    "onehot_encode",
    "ones",
    "op",
    "random",
    "save",
    "sparse",
    "to_dlpack_for_read",
    "to_dlpack_for_write",
    "waitall",
    "zeros",
]
numpy, numpy_extension = np, npx
publish(globals())
__all__[:], __getattr__, __dir__ = populate(globals(), NDArray._frontend, "", own=__all__)
