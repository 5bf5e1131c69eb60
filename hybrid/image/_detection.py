"""Augmenters of an image and its boxes. A box is (class, xmin, ymin, xmax, ymax, ...), in shares of the image."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from hybrid._array.cropping import _deliver, _view
from hybrid._exec import rng
from hybrid.image import image
from hybrid.image._augmenters import Augmenter, Describable, ForceResizeAug, ResizeAug, Sometimes, colour_steps
from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Array

_Sample = tuple[NDArray, Array]


class DetAugmenter(Describable):
    """Changes an image and its boxes together. A subclass defines `__call__`."""

    def __call__(self, src: NDArray, label: Array) -> _Sample:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class DetBorrowAug(DetAugmenter):
    """An `Augmenter` that leaves the boxes where they are."""

    def __init__(self, augmenter: Augmenter) -> None:
        if not isinstance(augmenter, Augmenter):
            raise TypeError(f"augmenter must be an Augmenter, not a {type(augmenter).__name__}")
        super().__init__()
        self.augmenter = augmenter

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), self.augmenter.dumps()]

    def __call__(self, src: NDArray, label: Array) -> _Sample:
        return self.augmenter(src), label


class DetRandomSelectAug(DetAugmenter):
    """One of `aug_list` at random, or none with probability `skip_prob`."""

    def __init__(self, aug_list: Any, skip_prob: float = 0) -> None:
        super().__init__()
        self.aug_list: list[DetAugmenter] = list(aug_list) if isinstance(aug_list, Sequence) else [aug_list]
        self.skip_prob = skip_prob

    def dumps(self) -> Any:
        return [type(self).__name__.lower(), [step.dumps() for step in self.aug_list]]

    def __call__(self, src: NDArray, label: Array) -> _Sample:
        random = rng.generator()
        if not self.aug_list or random.random() < self.skip_prob:
            return src, label
        return self.aug_list[int(random.integers(len(self.aug_list)))](src, label)


class DetHorizontalFlipAug(Sometimes, DetAugmenter):
    """Mirror with probability `p`."""

    def __call__(self, src: NDArray, label: Array) -> _Sample:
        if not self._now():
            return src, label
        label = label.copy()
        label[:, [1, 3]] = 1 - label[:, [3, 1]]
        return _deliver(_view(src)[:, ::-1].copy(), src), label


class _Window(DetAugmenter):
    aspect_ratio_range: Any
    area_range: Any
    max_attempts: int

    def _windows(self, src: NDArray, inside: bool) -> Iterator[tuple[int, int, int, int]]:
        """Random (x, y, width, height) that lie inside the image, or else around it."""
        random, (rows, columns, _) = rng.generator(), src.shape
        least, most = np.broadcast_to(self.area_range, 2) * rows * columns
        for _ in range(self.max_attempts):
            aspect = random.uniform(*np.broadcast_to(self.aspect_ratio_range, 2))
            low, high = math.sqrt(least / aspect), math.sqrt(most / aspect)
            if inside:
                high = min(high, rows, columns / aspect)
            else:
                low = max(low, rows, columns / aspect)
            if low <= high and (height := round(random.uniform(low, high))) and (width := round(height * aspect)):
                spare = columns - width, rows - height
                if min(spare) >= 0 if inside else max(spare) <= 0:
                    x, y = (int(random.integers(min(room, 0), max(room, 0) + 1)) for room in spare)
                    yield x, y, width, height


def _seen_through(label: Array, src: NDArray, x: int, y: int, width: int, height: int) -> Array:
    moved = label.copy()
    moved[:, 1:5] = ((label[:, 1:5] * (src.shape[1::-1] * 2) - (x, y, x, y)) / (width, height, width, height)).clip(
        0, 1
    )
    return moved


def _areas(label: Array) -> Array:
    return np.asarray((label[:, 3:5] - label[:, 1:3]).clip(0).prod(axis=1))


class DetRandomCropAug(_Window):
    """A random crop that shows more than `min_object_covered` of each box that it touches.

    Boxes of which no more than `min_eject_coverage` shows are dropped. After `max_attempts` misses nothing changes.
    """

    min_object_covered: float
    min_eject_coverage: float

    def __init__(
        self,
        min_object_covered: float = 0.1,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (0.05, 1.0),
        min_eject_coverage: float = 0.3,
        max_attempts: int = 50,
    ) -> None:
        super().__init__(
            min_object_covered=min_object_covered,
            aspect_ratio_range=aspect_ratio_range,
            area_range=area_range,
            min_eject_coverage=min_eject_coverage,
            max_attempts=max_attempts,
        )

    def __call__(self, src: NDArray, label: Array) -> _Sample:
        before = np.maximum(_areas(label) * src.shape[0] * src.shape[1], 1e-12)
        for window in self._windows(src, inside=True):
            moved = _seen_through(label, src, *window)
            shown = _areas(moved) * window[2] * window[3] / before
            kept = shown > self.min_eject_coverage
            if kept.any() and (shown[shown > 0] > self.min_object_covered).all():
                return image.fixed_crop(src, *window), moved[kept]
        return src, label


class DetRandomPadAug(_Window):
    """Put the image at a random place on a larger canvas of the colour `pad_val`."""

    pad_val: Any

    def __init__(
        self,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (1.0, 3.0),
        max_attempts: int = 50,
        pad_val: Any = (128, 128, 128),
    ) -> None:
        super().__init__(
            aspect_ratio_range=aspect_ratio_range, area_range=area_range, max_attempts=max_attempts, pad_val=pad_val
        )

    def __call__(self, src: NDArray, label: Array) -> _Sample:
        for x, y, width, height in self._windows(src, inside=False):
            margins = -y, height + y - src.shape[0], -x, width + x - src.shape[1]
            padded = image.copyMakeBorder(src, *margins, values=np.resize(self.pad_val, 4).tolist())
            return padded, _seen_through(label, src, x, y, width, height)
        return src, label


def CreateMultiRandCropAugmenter(
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 1.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    skip_prob: float = 0,
) -> DetRandomSelectAug:
    """A choice among `DetRandomCropAug`s. An argument that is a list has a value for each."""
    arguments = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
    columns = [value if isinstance(value, list) else [value] for value in arguments]
    count = max(map(len, columns))
    if any(len(column) not in (1, count) for column in columns):
        raise ValueError(f"the lists must be equally long, but have the lengths {list(map(len, columns))}")
    rows = zip(*(column * (count // len(column)) for column in columns), strict=True)
    return DetRandomSelectAug([DetRandomCropAug(*row) for row in rows], skip_prob)


def CreateDetAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: int = 50,
    pad_val: Any = (127, 127, 127),
) -> list[DetAugmenter]:
    """The usual augmenters for detection. `rand_crop`, `rand_pad` and `rand_gray` are probabilities."""
    steps: list[DetAugmenter] = [DetBorrowAug(ResizeAug(resize, inter_method))] if resize > 0 else []
    if rand_crop > 0:
        limits = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
        steps.append(CreateMultiRandCropAugmenter(*limits, 1 - rand_crop))
    if rand_mirror:
        steps.append(DetHorizontalFlipAug(0.5))
    if rand_pad > 0:
        pad = DetRandomPadAug(aspect_ratio_range, (1.0, area_range[1]), max_attempts, pad_val)
        steps.append(DetRandomSelectAug([pad], 1 - rand_pad))
    colours = colour_steps(mean, std, brightness, contrast, saturation, hue, pca_noise, rand_gray)
    return [*steps, *map(DetBorrowAug, [ForceResizeAug((data_shape[2], data_shape[1]), inter_method), *colours])]
