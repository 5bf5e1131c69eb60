"""Blocks that transform an image: (height, width, channels) before `ToTensor`, (channels, height, width) after it.

A `size` is one number, or (width, height).
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from hybrid import image
from hybrid._array.ndarray import like_source
from hybrid._base.sampling import at_least, one_of
from hybrid._exec import rng
from hybrid._ops import OPERATORS
from hybrid.gluon import nn
from hybrid.gluon.block import Block, HybridBlock
from hybrid.gluon.data._batching import adopt, takes_batches
from hybrid.ndarray.ndarray import NDArray

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
    "Normalize",
    "Pad",
    "RandomApply",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomCrop",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "Resize",
    "Rotate",
    "ToTensor",
]

_Size = int | Sequence[int]


def _pair(size: Any) -> tuple[int, int]:
    extents = tuple(size) if np.iterable(size) else (size, size)
    if len(extents) != 2:
        raise ValueError(f"size must be one number or (width, height), not {size!r}")
    return at_least(1, "size", extents[0]), at_least(1, "size", extents[1])


def _numbers(values: Any) -> tuple[float, ...]:
    return tuple(np.asarray(values).ravel().tolist())


class Compose(nn.Sequential):
    """Transforms, or plain functions, one after another."""

    def __init__(self, transforms: Iterable[Callable[..., Any]] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add(*(step if isinstance(step, Block) else nn.Lambda(step) for step in transforms))

    def _takes_batches(self) -> bool:
        return all(map(takes_batches, self._children.values()))


class RandomApply(Compose):
    """A transform, or a list of them, with probability `p`."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__([transforms] if callable(transforms) else transforms)
        self.p = p

    def forward(self, x: Any) -> Any:
        return super().forward(x) if rng.generator().random() < self.p else x


class _Operator(HybridBlock):
    """One operator of `nd.image`."""

    def __init__(self, operator: str, **attributes: Any) -> None:
        super().__init__()
        self._operator, self._attributes = operator, attributes

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return getattr(F.image, self._operator)(x, **self._attributes)

    def _takes_batches(self) -> bool:
        # An image operator takes the context only to draw random numbers.
        return not OPERATORS[f"_image_{self._operator}"].takes_context


class Cast(HybridBlock):
    """Convert to `dtype`."""

    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.cast(x, dtype=self._dtype)

    def _takes_batches(self) -> bool:
        return True


class ToTensor(_Operator):
    """Move the channels first, and turn 0 to 255 into float32 from 0 to 1."""

    def __init__(self) -> None:
        super().__init__("to_tensor")


class Normalize(_Operator):
    """`(x - mean) / std` after `ToTensor`, with one number for all channels or one for each."""

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__("normalize", mean=_numbers(mean), std=_numbers(std))


class Resize(_Operator):
    """Resize to `size`. With `keep_ratio`, one number is the length of the shorter side."""

    def __init__(self, size: _Size, keep_ratio: bool = False, interpolation: int = 1) -> None:
        extents = _pair(size)[: 2 if np.iterable(size) else 1]
        super().__init__("resize", size=extents, keep_ratio=keep_ratio, interp=interpolation)


class CropResize(_Operator):
    """Cut out the rectangle whose top left corner is (`x`, `y`), and resize it if there is a `size`."""

    def __init__(
        self, x: int, y: int, width: int, height: int, size: _Size | None = None, interpolation: int | None = None
    ) -> None:
        super().__init__("crop", x=x, y=y, width=width, height=height)
        self._size = None if size is None else _pair(size)
        self._interpolation = 1 if interpolation is None else interpolation

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        x = super().hybrid_forward(F, x)
        return F.image.resize(x, size=self._size, interp=self._interpolation) if self._size else x

    def _takes_batches(self) -> bool:
        return True


class Pad(Block):
    """Add a border of `fill`. `padding` is one number, (left and right, top and bottom), or (left, top, right, bottom).

    It works before and after `ToTensor`. Without a `layout` ('HWC' or 'CHW'), the channels are on the outer axis that
    has at most four entries; if both or neither has, uint8 means 'HWC', and other dtypes need the layout.
    """

    def __init__(self, padding: _Size, fill: float = 0, layout: str | None = None) -> None:
        super().__init__()
        one_of((None, "HWC", "CHW"), "layout", layout)
        margins = [at_least(0, "padding", margin) for margin in np.ravel(padding)]
        one_of((1, 2, 4), "the number of values in padding", len(margins))
        self._margins, self._fill, self._layout = margins * (4 // len(margins)), fill, layout

    def forward(self, x: NDArray) -> NDArray:
        pixels = x._data if isinstance(x, NDArray) else np.asarray(x)
        one_of((3, 4), "the number of axes of Pad's input", pixels.ndim)
        left, top, right, bottom = self._margins
        rows = -3 if self._channels_last(pixels) else -2
        shape, inside = list(pixels.shape), [slice(None)] * pixels.ndim
        for axis, before, after in (rows, top, bottom), (rows + 1, left, right):
            inside[axis] = slice(before, before + shape[axis])
            shape[axis] += before + after
        padded = np.full(shape, self._fill, pixels.dtype)
        padded[tuple(inside)] = pixels
        return like_source(adopt(padded, x), x)

    def _channels_last(self, pixels: Any) -> bool:
        if self._layout:
            return self._layout == "HWC"
        first, last = pixels.shape[-3] <= 4, pixels.shape[-1] <= 4
        if first == last and pixels.dtype != np.uint8:
            raise ValueError(f"Pad cannot tell the channels of shape {pixels.shape[-3:]}; give layout='HWC' or 'CHW'")
        return bool(last or not first)

    def _takes_batches(self) -> bool:
        return True


class _Crop(Block):
    def __init__(self, crop: Callable[..., tuple[NDArray, Any]], size: _Size, *arguments: Any) -> None:
        super().__init__()
        self._crop, self._args = crop, (_pair(size), *arguments)

    def forward(self, x: NDArray) -> NDArray:
        return self._crop(x, *self._args)[0]


class CenterCrop(_Crop):
    """Cut `size` out of the middle. A smaller image is enlarged."""

    def __init__(self, size: _Size, interpolation: int = 1) -> None:
        super().__init__(image.center_crop, size, interpolation)


class RandomCrop(_Crop):
    """Cut out `size` at a random place, after adding the black border `pad`. A smaller image is enlarged."""

    def __init__(self, size: _Size, pad: _Size | None = None, interpolation: int = 1) -> None:
        super().__init__(image.random_crop, size, interpolation)
        self._pad = None if pad is None else Pad(pad, layout="HWC")

    def forward(self, x: NDArray) -> NDArray:
        return super().forward(x if self._pad is None else self._pad(x))


class RandomResizedCrop(_Crop):
    """Cut out a random share of the area within `scale`, of an aspect within `ratio`, and resize it to `size`."""

    def __init__(
        self,
        size: _Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: int = 1,
    ) -> None:
        super().__init__(image.random_size_crop, size, scale, ratio, interpolation)


class Rotate(Block):
    """Rotate a float32 image after `ToTensor`, as `image.imrotate` does."""

    def __init__(self, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> None:
        super().__init__()
        self._args = rotation_degrees, zoom_in, zoom_out

    def forward(self, x: NDArray) -> NDArray:
        return image.imrotate(x, *self._args)


class RandomRotation(Block):
    """With probability `rotate_with_proba`, rotate as `Rotate` does, by an angle within `angle_limits`."""

    def __init__(
        self,
        angle_limits: Sequence[float],
        zoom_in: bool = False,
        zoom_out: bool = False,
        rotate_with_proba: float = 1.0,
    ) -> None:
        super().__init__()
        if angle_limits[0] >= angle_limits[1]:
            raise ValueError(f"angle_limits must be in rising order, not {angle_limits}")
        if not 0 <= rotate_with_proba <= 1:
            raise ValueError(f"rotate_with_proba must be from 0 to 1, not {rotate_with_proba}")
        self._args, self._probability = (angle_limits, zoom_in, zoom_out), rotate_with_proba

    def forward(self, x: NDArray) -> NDArray:
        return image.random_rotate(x, *self._args) if rng.generator().random() < self._probability else x


class RandomFlipLeftRight(_Operator):
    """Mirror half of the images."""

    def __init__(self) -> None:
        super().__init__("random_flip_left_right")


class RandomFlipTopBottom(_Operator):
    """Turn half of the images upside down."""

    def __init__(self) -> None:
        super().__init__("random_flip_top_bottom")


class _Jitter(_Operator):
    def __init__(self, quality: str, amount: float) -> None:
        super().__init__(f"random_{quality}", min_factor=max(0, 1 - amount), max_factor=1 + amount)


class RandomBrightness(_Jitter):
    """Scale the brightness by a factor within `brightness` of 1."""

    def __init__(self, brightness: float) -> None:
        super().__init__("brightness", brightness)


class RandomContrast(_Jitter):
    """Scale the contrast by a factor within `contrast` of 1."""

    def __init__(self, contrast: float) -> None:
        super().__init__("contrast", contrast)


class RandomSaturation(_Jitter):
    """Scale the saturation by a factor within `saturation` of 1."""

    def __init__(self, saturation: float) -> None:
        super().__init__("saturation", saturation)


class RandomHue(_Jitter):
    """Shift the hue by up to `hue` of a full turn."""

    def __init__(self, hue: float) -> None:
        super().__init__("hue", hue)


class RandomColorJitter(_Operator):
    """Change brightness, contrast, saturation and hue at random, in a random order."""

    def __init__(self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0) -> None:
        super().__init__(
            "random_color_jitter", brightness=brightness, contrast=contrast, saturation=saturation, hue=hue
        )


class RandomLighting(_Operator):
    """Add noise of standard deviation `alpha` along the principal components of ImageNet's colours."""

    def __init__(self, alpha: float) -> None:
        super().__init__("random_lighting", alpha_std=alpha)
