"""Colour arithmetic on NumPy images of shape (height, width, 3), in RGB."""

import numpy as np

from hybrid_ir import Array

# ImageNet's statistics, on the scale of 0 to 255.
MEAN = (123.68, 116.28, 103.53)
STD = (58.395, 57.12, 57.375)
EIGENVALUES = np.array([55.46, 4.794, 1.148])
EIGENVECTORS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]])

_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]], np.float32)
_FROM_YIQ = np.array([[1.0, 0.956, 0.621], [1.0, -0.272, -0.647], [1.0, -1.107, 1.705]], np.float32)


def _luma(image: Array) -> Array:
    return image if image.shape[2] == 1 else image[..., :3] @ _TO_YIQ[0, :, None]


def brightness(image: Array, factor: float) -> Array:
    return image * factor


def contrast(image: Array, factor: float) -> Array:
    return image * factor + float(_luma(image).mean()) * (1 - factor)


def saturation(image: Array, factor: float) -> Array:
    return image * factor + _luma(image) * (1 - factor)


def hue(image: Array, half_turns: float) -> Array:
    cos, sin = np.cos(half_turns * np.pi), np.sin(half_turns * np.pi)
    rotation = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]], np.float32)
    return np.matmul(image, (_FROM_YIQ @ rotation @ _TO_YIQ).T)  # type: ignore[no-any-return]
