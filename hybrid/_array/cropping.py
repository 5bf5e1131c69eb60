"""Reading, resizing and cropping images, for `image`, `io` and `npx` alike. `hybrid.image.image` has the terms."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hybrid._array.ndarray import NDArray, like_source, wrap
from hybrid._base.errors import MXNetError
from hybrid._base.sampling import one_of
from hybrid._exec import rng
from hybrid._formats.files import PathLike
from hybrid._images.pixels import decode, resize
from hybrid_ir import Array

_Rectangle = tuple[int, int, int, int]


def _view(src: Any) -> Array:
    pixels = src._data if isinstance(src, NDArray) else np.asarray(src)
    if pixels.ndim != 3 or not pixels.size:
        raise MXNetError(f"an image must have the shape (height, width, channels), not {pixels.shape}")
    return pixels


def _deliver(pixels: Array, src: Any = None, out: NDArray | None = None) -> NDArray:
    """In `out`, or else as the kind of array that `src` is. Without either, the mode decides."""
    return like_source(wrap(pixels), src) if out is None else wrap(pixels).copyto(out)


def imread(filename: PathLike, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """The uint8 image in a file: in colour if `flag` is 1, and grey if 0. Colours are BGR without `to_rgb`."""
    return _deliver(decode(Path(filename).read_bytes(), flag, repr(os.fspath(filename)), to_rgb), out=out)


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """As `imread`, from bytes or from a uint8 array of them."""
    return _deliver(decode(buf._data if isinstance(buf, NDArray) else buf, flag, "the buffer", to_rgb), out=out)


def imresize(src: NDArray, w: int, h: int, interp: int = 1, out: NDArray | None = None) -> NDArray:
    """Resize to width `w` and height `h`."""
    pixels = _view(src)
    return _deliver(resize(pixels, w, h, _get_interp_method(interp, (*pixels.shape[:2], h, w))), src, out)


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
    crop = _deliver(pixels[y0 : y0 + h, x0 : x0 + w].copy(), src)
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
