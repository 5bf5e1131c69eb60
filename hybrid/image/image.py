"""Reading, resizing and cropping images of shape (height, width, channels). A `size` is (width, height).

`interp` is 0 for nearest, 1 bilinear, 2 bicubic, 3 area, 4 Lanczos, 9 to choose by the sizes, and 10 at random.
"""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hybrid import _pixels
from hybrid import ndarray as nd
from hybrid._engine import rng
from hybrid._files import PathLike
from hybrid._sampling import one_of
from hybrid.base import MXNetError
from hybrid.ndarray.ndarray import NDArray, wrap
from hybrid_ir import Array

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

_Rectangle = tuple[int, int, int, int]


def _view(src: Any) -> Array:
    pixels = src._data if isinstance(src, NDArray) else np.asarray(src)
    if pixels.ndim != 3 or not pixels.size:
        raise MXNetError(f"an image must have the shape (height, width, channels), not {pixels.shape}")
    return pixels


def _deliver(pixels: Array, out: NDArray | None) -> NDArray:
    return wrap(pixels) if out is None else wrap(pixels).copyto(out)


def imread(filename: PathLike, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """The uint8 image in a file: in colour if `flag` is 1, and grey if 0. Colours are BGR without `to_rgb`."""
    return _deliver(_pixels.decode(Path(filename).read_bytes(), flag, repr(os.fspath(filename)), to_rgb), out)


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """As `imread`, from bytes or from a uint8 array of them."""
    return _deliver(_pixels.decode(buf._data if isinstance(buf, NDArray) else buf, flag, "the buffer", to_rgb), out)


def imresize(src: NDArray, w: int, h: int, interp: int = 1, out: NDArray | None = None) -> NDArray:
    """Resize to width `w` and height `h`."""
    pixels = _view(src)
    return _deliver(_pixels.resize(pixels, w, h, _get_interp_method(interp, (*pixels.shape[:2], h, w))), out)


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
    padded = _pixels.opencv().copyMakeBorder(_view(src), top, bot, left, right, type, value=fill)
    return _deliver(np.atleast_3d(padded), out)


def _get_interp_method(interp: int, sizes: Sequence[int] = ()) -> int:
    """OpenCV's method for `interp`. `sizes` is (old height, old width, new height, new width)."""
    one_of((0, 1, 2, 3, 4, 9, 10), "interp", interp)
    if interp == 10:
        return int(rng.generator().integers(5))
    if interp != 9:
        return int(interp)
    if not sizes or (sizes[2] > sizes[0] and sizes[3] > sizes[1]):
        return 2
    return 3 if sizes[2] < sizes[0] and sizes[3] < sizes[1] else 1


def scale_down(src_size: Sequence[int], size: Sequence[int]) -> tuple[int, int]:
    """`size`, shrunk in proportion until it fits into `src_size`."""
    width: float = size[0]
    height: float = size[1]
    if height > src_size[1]:
        width, height = width * src_size[1] / height, src_size[1]
    if width > src_size[0]:
        width, height = src_size[0], height * src_size[0] / width
    return max(int(width), 1), max(int(height), 1)


def resize_short(src: NDArray, size: int, interp: int = 2) -> NDArray:
    """Resize in proportion, so that the shorter side is `size`."""
    height, width, _ = _view(src).shape
    shorter = min(height, width)
    return imresize(src, size * width // shorter, size * height // shorter, interp)


def fixed_crop(
    src: NDArray, x0: int, y0: int, w: int, h: int, size: Sequence[int] | None = None, interp: int = 2
) -> NDArray:
    """Cut out the rectangle whose top left corner is (`x0`, `y0`), and resize it if there is a `size`."""
    pixels = _view(src)
    if not (0 <= x0 < x0 + w <= pixels.shape[1] and 0 <= y0 < y0 + h <= pixels.shape[0]):
        raise MXNetError(f"the crop of {w}x{h} at ({x0}, {y0}) is not inside an image of shape {pixels.shape}")
    crop = wrap(pixels[y0 : y0 + h, x0 : x0 + w].copy())
    return crop if size is None or tuple(size) == (w, h) else imresize(crop, size[0], size[1], interp)


def _place(src: NDArray, width: int, height: int, random: "np.random.Generator | None") -> _Rectangle:
    """At random, or else in the middle."""
    room = src.shape[1] - width, src.shape[0] - height
    x, y = (int(random.integers(spare + 1)) if random else spare // 2 for spare in room)
    return x, y, width, height


def center_crop(src: NDArray, size: Sequence[int], interp: int = 2) -> tuple[NDArray, _Rectangle]:
    """The middle of the image, enlarged if need be, and its (x, y, width, height)."""
    where = _place(src, *scale_down(_view(src).shape[1::-1], size), None)
    return fixed_crop(src, *where, size, interp), where


def random_crop(src: NDArray, size: Sequence[int], interp: int = 2) -> tuple[NDArray, _Rectangle]:
    """As `center_crop`, at a random place."""
    where = _place(src, *scale_down(_view(src).shape[1::-1], size), rng.generator())
    return fixed_crop(src, *where, size, interp), where


def random_size_crop(
    src: NDArray,
    size: Sequence[int],
    area: Any,
    ratio: Sequence[float],
    interp: int = 2,
    *,
    min_area: float | None = None,
) -> tuple[NDArray, _Rectangle]:
    """A random rectangle resized to `size`, and its (x, y, width, height); after ten misses, `center_crop`.

    `area` (or `min_area`) is its least share of the image, or (least, most). `ratio` bounds width over height.
    """
    area = area if min_area is None else min_area
    least, most = area if np.iterable(area) else (area, 1.0)
    (rows, columns, _), random = _view(src).shape, rng.generator()
    for _ in range(10):
        pixels = random.uniform(least, most) * rows * columns
        aspect = math.exp(random.uniform(math.log(ratio[0]), math.log(ratio[1])))
        width, height = round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))
        if 0 < width <= columns and 0 < height <= rows:
            where = _place(src, width, height, random)
            return fixed_crop(src, *where, size, interp), where
    return center_crop(src, size, interp)


def color_normalize(src: Any, mean: Any, std: Any = None) -> Any:
    """`(src - mean) / std`, where either may be None. An integer image becomes float32."""
    result = src if np.issubdtype(src.dtype, np.floating) else src.astype("float32")
    convert: Any = nd.array if isinstance(src, NDArray) else np.asarray
    if mean is not None:
        result = result - convert(mean, dtype=result.dtype)
    return result if std is None else result / convert(std, dtype=result.dtype)


def imrotate(src: NDArray, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> NDArray:
    """Rotate a float32 image of shape (channels, height, width), or a batch by one angle or by one each.

    `zoom_in` enlarges it until no border shows, and `zoom_out` shrinks it until all of it shows.
    """
    if zoom_in and zoom_out:
        raise ValueError("zoom_in and zoom_out exclude each other")
    if src.dtype != np.float32:
        raise TypeError(f"only float32 images can be rotated, not {np.dtype(src.dtype)}; use ToTensor first")
    one_of((3, 4), "the number of axes of src", src.ndim)
    batch = src if src.ndim == 4 else src.expand_dims(0)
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
    rotated: NDArray = nd.BilinearSampler(
        batch, nd.array(np.broadcast_to(np.stack(grid, 1), (count, 2, height, width)))
    )
    return rotated.reshape(src.shape)


def random_rotate(
    src: NDArray, angle_limits: Sequence[float], zoom_in: bool = False, zoom_out: bool = False
) -> NDArray:
    """As `imrotate`, with an angle within `angle_limits` for each image."""
    angles = rng.generator().uniform(angle_limits[0], angle_limits[1], len(src) if src.ndim == 4 else 1)
    return imrotate(src, angles, zoom_in, zoom_out)
