"""Augmenters: callables from one image to another."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybrid._array.cropping import _deliver, _view
from hybrid._exec import rng
from hybrid._images import colours
from hybrid.image import image
from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Array


class Describable:
    """Keeps its keyword arguments, as attributes and for `dumps`."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs
        vars(self).update(kwargs)

    def dumps(self) -> Any:
        """The name and the arguments, as JSON."""
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=lambda value: np.asarray(value).tolist())


class Augmenter(Describable):
    """Changes an image of shape (height, width, channels). A subclass defines `__call__`."""

    def __call__(self, src: NDArray) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class SequentialAug(Augmenter):
    """The augmenters `ts`, in order."""

    def __init__(self, ts: Sequence[Augmenter]) -> None:
        super().__init__()
        self.ts = ts

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [step.dumps() for step in self.ts]]

    def _order(self) -> Any:
        return range(len(self.ts))

    def __call__(self, src: NDArray) -> NDArray:
        for position in self._order():
            src = self.ts[position](src)
        return src


class RandomOrderAug(SequentialAug):
    """The augmenters `ts`, in a random order."""

    def _order(self) -> Any:
        return rng.generator().permutation(len(self.ts))


class _Sized(Augmenter):
    size: Any
    interp: int

    def __init__(self, size: Any, interp: int = 2) -> None:
        super().__init__(size=size, interp=interp)


class ResizeAug(_Sized):
    """`resize_short`."""

    def __call__(self, src: NDArray) -> NDArray:
        return image.resize_short(src, self.size, self.interp)


class ForceResizeAug(_Sized):
    """Resize to (width, height), whatever the proportions."""

    def __call__(self, src: NDArray) -> NDArray:
        return image.imresize(src, self.size[0], self.size[1], self.interp)


class RandomCropAug(_Sized):
    """`random_crop`."""

    def __call__(self, src: NDArray) -> NDArray:
        return image.random_crop(src, self.size, self.interp)[0]


class CenterCropAug(_Sized):
    """`center_crop`."""

    def __call__(self, src: NDArray) -> NDArray:
        return image.center_crop(src, self.size, self.interp)[0]


class RandomSizedCropAug(Augmenter):
    """`random_size_crop`."""

    def __init__(
        self, size: Sequence[int], area: Any, ratio: Sequence[float], interp: int = 2, *, min_area: float | None = None
    ) -> None:
        super().__init__(size=size, area=area if min_area is None else min_area, ratio=ratio, interp=interp)

    def __call__(self, src: NDArray) -> NDArray:
        return image.random_size_crop(src, **self._kwargs)[0]


def _floats(src: NDArray) -> Array:
    pixels = _view(src)
    return pixels if pixels.dtype.kind == "f" else pixels.astype(np.float32)


class _Jitter(Augmenter):
    def _jitter(self, src: NDArray, change: Callable[[Array, float], Array], centre: float) -> NDArray:
        amount = getattr(self, change.__name__)
        return _deliver(change(_floats(src), centre + rng.generator().uniform(-amount, amount)), src)


class BrightnessJitterAug(_Jitter):
    """Scale the brightness by a factor within `brightness` of 1."""

    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)

    def __call__(self, src: NDArray) -> NDArray:
        return self._jitter(src, colours.brightness, 1)


class ContrastJitterAug(_Jitter):
    """Scale the contrast by a factor within `contrast` of 1."""

    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)

    def __call__(self, src: NDArray) -> NDArray:
        return self._jitter(src, colours.contrast, 1)


class SaturationJitterAug(_Jitter):
    """Scale the saturation by a factor within `saturation` of 1."""

    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)

    def __call__(self, src: NDArray) -> NDArray:
        return self._jitter(src, colours.saturation, 1)


class HueJitterAug(_Jitter):
    """Shift the hue by up to `hue` half turns."""

    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)

    def __call__(self, src: NDArray) -> NDArray:
        return self._jitter(src, colours.hue, 0)


class ColorJitterAug(RandomOrderAug):
    """Jitter brightness, contrast and saturation, in a random order."""

    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        kinds: list[Callable[[float], Augmenter]] = [BrightnessJitterAug, ContrastJitterAug, SaturationJitterAug]
        amounts = brightness, contrast, saturation
        super().__init__([kind(amount) for kind, amount in zip(kinds, amounts, strict=True) if amount > 0])


class LightingAug(Augmenter):
    """Add noise of standard deviation `alphastd` along the principal components of the colours."""

    alphastd: float
    eigval: Any
    eigvec: Any

    def __init__(self, alphastd: float, eigval: Any, eigvec: Any) -> None:
        super().__init__(alphastd=alphastd, eigval=eigval, eigvec=eigvec)

    def __call__(self, src: NDArray) -> NDArray:
        shift = np.asarray(self.eigvec) * rng.generator().normal(0, self.alphastd, 3) @ np.asarray(self.eigval)
        return _deliver(_floats(src) + shift.astype(np.float32), src)


class ColorNormalizeAug(Augmenter):
    """`color_normalize`."""

    mean: Any
    std: Any

    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__(mean=mean, std=std)

    def __call__(self, src: NDArray) -> Any:
        return image.color_normalize(src, self.mean, self.std)


class Sometimes(Describable):
    p: float

    def __init__(self, p: float) -> None:
        super().__init__(p=p)

    def _now(self) -> bool:
        return rng.generator().random() < self.p


class RandomGrayAug(Sometimes, Augmenter):
    """Turn an image grey, in three channels, with probability `p`."""

    def __call__(self, src: NDArray) -> NDArray:
        weights = np.array([[0.21] * 3, [0.72] * 3, [0.07] * 3], np.float32)
        return _deliver(_floats(src) @ weights, src) if self._now() else src


class HorizontalFlipAug(Sometimes, Augmenter):
    """Mirror an image with probability `p`."""

    def __call__(self, src: NDArray) -> NDArray:
        return _deliver(_view(src)[:, ::-1].copy(), src) if self._now() else src


class CastAug(Augmenter):
    """Convert to the dtype `typ`."""

    def __init__(self, typ: Any = "float32") -> None:
        super().__init__(type=typ)
        self.typ = typ

    def __call__(self, src: NDArray) -> NDArray:
        return src.astype(self.typ)


def CreateAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Augmenter]:
    """The usual augmenters for classification. `mean=True` and `std=True` stand for ImageNet's."""
    size = data_shape[2], data_shape[1]
    steps: list[Augmenter] = [ResizeAug(resize, inter_method)] if resize > 0 else []
    if rand_resize and not rand_crop:
        raise ValueError("rand_resize needs rand_crop")
    if rand_resize:
        steps.append(RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method))
    else:
        steps.append((RandomCropAug if rand_crop else CenterCropAug)(size, inter_method))
    if rand_mirror:
        steps.append(HorizontalFlipAug(0.5))
    return steps + colour_steps(mean, std, brightness, contrast, saturation, hue, pca_noise, rand_gray)


def colour_steps(
    mean: Any,
    std: Any,
    brightness: float,
    contrast: float,
    saturation: float,
    hue: float,
    pca_noise: float,
    gray: float,
) -> list[Augmenter]:
    mean, std = colours.MEAN if mean is True else mean, colours.STD if std is True else std
    steps = [
        (True, CastAug()),
        (brightness or contrast or saturation, ColorJitterAug(brightness, contrast, saturation)),
        (hue, HueJitterAug(hue)),
        (pca_noise > 0, LightingAug(pca_noise, colours.EIGENVALUES, colours.EIGENVECTORS)),
        (gray > 0, RandomGrayAug(gray)),
        (mean is not None or std is not None, ColorNormalizeAug(mean, std)),
    ]
    return [step for wanted, step in steps if wanted]
