"""Reading, resizing and cropping images of shape (height, width, channels). A `size` is (width, height).

`interp` is 0 for nearest, 1 bilinear, 2 bicubic, 3 area, 4 Lanczos, 9 to choose by the sizes, and 10 at random.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hybrid import ndarray as nd
from hybrid._array.cropping import (
    _deliver,
    _view,
    center_crop,
    fixed_crop,
    imdecode,
    imread,
    imresize,
    random_crop,
    random_size_crop,
    resize_short,
    scale_down,
)
from hybrid._base.publishing import publish
from hybrid._base.sampling import one_of
from hybrid._exec import rng
from hybrid._images.pixels import opencv
from hybrid.ndarray.ndarray import NDArray

__all__ = [
    "center_crop",
    "color_normalize",
    "copyMakeBorder",
    "fixed_crop",
    "imdecode",
    "imread",
    "imresize",
    "imrotate",
    "random_crop",
    "random_rotate",
    "random_size_crop",
    "resize_short",
    "scale_down",
]
publish(globals())


def copyMakeBorder(
    src: NDArray,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: int = 0,
    value: float = 0,
    values: Sequence[float] = (),
    out: NDArray | None = None,
) -> NDArray:
    """Add a border of one of OpenCV's types. Type 0 fills it with `value`, or with `values`, one for each channel."""
    one_of(range(5), "type", type)
    if min(top, bot, left, right) < 0:
        raise ValueError(f"margins cannot be negative, as in {(top, bot, left, right)}")
    fill = tuple(map(float, values)) or (value,) * 4
    padded = opencv().copyMakeBorder(_view(src), top, bot, left, right, type, value=fill)
    return _deliver(np.atleast_3d(padded), src, out)


def color_normalize(src: Any, mean: Any, std: Any = None) -> Any:
    """`(src - mean) / std`, where either may be None. An integer image becomes float32."""
    result = src if np.issubdtype(src.dtype, np.floating) else src.astype("float32")

    def converted(values: Any) -> Any:
        if not isinstance(src, NDArray):
            return np.asarray(values, result.dtype)
        return nd.array(values, dtype=result.dtype)._as_kind_of(src)

    if mean is not None:
        result = result - converted(mean)
    return result if std is None else result / converted(std)


def imrotate(src: NDArray, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> NDArray:
    """Rotate a float32 image of shape (channels, height, width), or a batch by one angle or by one each.

    `zoom_in` enlarges it until no border shows, and `zoom_out` shrinks it until all of it shows.
    """
    if zoom_in and zoom_out:
        raise ValueError("zoom_in and zoom_out exclude each other")
    if src.dtype != np.float32:
        raise TypeError(f"only float32 images can be rotated, not {np.dtype(src.dtype)}; use ToTensor first")
    one_of((3, 4), "the number of axes of src", src.ndim)
    batch = src.as_nd_ndarray()._with_rank(4)
    count, _, height, width = batch.shape
    angles = np.radians(np.asarray(rotation_degrees, np.float64)).reshape(-1, 1, 1)
    if len(angles) not in (1, count):
        raise ValueError(f"rotation_degrees has {len(angles)} angles for {count} images")
    cos, sin = np.cos(angles), np.sin(angles)
    growth = np.maximum(abs(cos) + abs(sin) * height / width, abs(cos) + abs(sin) * width / height)
    zoom = growth if zoom_out else 1 / growth if zoom_in else 1
    x_radius, y_radius = (width - 1) / 2, (height - 1) / 2
    x, y = np.meshgrid(np.arange(width) - x_radius, np.arange(height) - y_radius)
    grid = [zoom * (x * cos - y * sin) / (x_radius or 1), zoom * (x * sin + y * cos) / (y_radius or 1)]
    places = nd.array(np.broadcast_to(np.stack(grid, 1), (count, 2, height, width)))
    rotated: NDArray = nd.BilinearSampler(batch, places).reshape(src.shape)._as_kind_of(src)
    return rotated


def random_rotate(
    src: NDArray, angle_limits: Sequence[float], zoom_in: bool = False, zoom_out: bool = False
) -> NDArray:
    """As `imrotate`, with an angle within `angle_limits` for each image."""
    angles = rng.generator().uniform(angle_limits[0], angle_limits[1], len(src) if src.ndim == 4 else 1)
    return imrotate(src, angles, zoom_in, zoom_out)
