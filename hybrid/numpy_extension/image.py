"""Reading images, and the operators on them."""

import functools
from collections.abc import Callable
from typing import Any

from hybrid._array import cropping
from hybrid._array.cropping import (
    center_crop,
    fixed_crop,
    imresize,
    random_crop,
    random_size_crop,
    resize_short,
    scale_down,
)
from hybrid._numpy.namespace import populate
from hybrid._ops import OPERATORS

__all__ = [
    "center_crop",
    "fixed_crop",
    "imdecode",
    "imread",
    "imresize",
    "random_crop",
    "random_size_crop",
    "resize_short",
    "scale_down",
]


def _in_any_mode(read: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(read, assigned=["__name__", "__qualname__", "__doc__"])
    def function(*arguments: Any, **keywords: Any) -> Any:
        return read(*arguments, **keywords).as_np_ndarray()

    return function


imread, imdecode = _in_any_mode(cropping.imread), _in_any_mode(cropping.imdecode)
__all__[:], __getattr__, __dir__ = populate(
    globals(), {name.removeprefix("_image_"): name for name in OPERATORS if name.startswith("_image_")}
)
