"""OpenCV on NumPy images of shape (height, width, channels). It is imported on first use, since that is slow."""

import importlib
from typing import Any

import numpy as np

from hybrid._base.errors import MXNetError
from hybrid._base.sampling import at_least, one_of
from hybrid._formats.files import identify
from hybrid_ir import Array


def opencv() -> Any:
    return importlib.import_module("cv2")


def decode_bgr(content: Any, flag: int, source: str) -> Array:
    """As OpenCV has it: a grey image has two axes."""
    cv2, encoded = opencv(), np.frombuffer(content, np.uint8)
    try:
        image: Array | None = cv2.imdecode(encoded, flag) if encoded.size else None
    except cv2.error as error:
        raise MXNetError(f"cannot decode {source}: OpenCV refused it ({error.err})") from None
    if image is None:
        raise MXNetError(f"cannot decode {source}: it is {identify(encoded[:512].tobytes()) or 'damaged or no image'}")
    return image


def decode(content: Any, flag: int, source: str, to_rgb: bool = True, upright: bool = False) -> Array:
    """Three channels if `flag` is 1, one if 0, and those stored if -1. `upright` applies EXIF orientation unless -1."""
    one_of((1, 0, -1), "flag", flag)
    cv2 = opencv()
    image = np.atleast_3d(decode_bgr(content, flag if upright else flag | cv2.IMREAD_IGNORE_ORIENTATION, source))
    if to_rgb and image.shape[2] > 1:
        image = cv2.cvtColor(image, cv2.COLOR_BGR2RGB if image.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)
    return (image >> 8).astype(np.uint8) if image.dtype == np.uint16 else image


def encode(image: Array, extension: str, quality: int) -> bytes:
    cv2 = opencv()
    jpeg = [cv2.IMWRITE_JPEG_QUALITY, quality]
    options = {".jpg": jpeg, ".jpeg": jpeg, ".png": [cv2.IMWRITE_PNG_COMPRESSION, min(quality, 9)]}
    try:
        done, encoded = cv2.imencode(extension, image, options.get(extension.lower(), []))
    except cv2.error:
        done = False
    if not done:
        raise MXNetError(f"cannot encode a {image.dtype} image of shape {image.shape} as {extension!r}")
    return bytes(encoded)


def resize(image: Array, width: int, height: int, interp: int) -> Array:
    cv2, size = opencv(), (at_least(1, "the width", width), at_least(1, "the height", height))
    # Intel's routines round differently from OpenCV's own, which MXNet uses. The switch is per thread.
    had_ipp = cv2.ipp.useIPP()
    cv2.ipp.setUseIPP(False)
    try:
        return np.atleast_3d(cv2.resize(image, size, interpolation=interp))
    except cv2.error as error:
        raise MXNetError(
            f"cannot resize a {image.dtype} image of shape {image.shape} with interp={interp}: {error.err}"
        ) from None
    finally:
        cv2.ipp.setUseIPP(had_ipp)
