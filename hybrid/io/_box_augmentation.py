"""What `ImageDetRecordIter` does to each decoded image and its objects.

An object is a row (class, xmin, ymin, xmax, ymax, ...). Its box, like a window, is in shares of the image.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid._array import cropping
from hybrid._base.sampling import one_of
from hybrid._exec import rng
from hybrid.io._augmentation import _saturate, shift_hls
from hybrid.ndarray.ndarray import wrap
from hybrid_ir import Array

_Sample = tuple[Array, Array]
_MEASURES = ("overlaps", "sample_coverages", "object_coverages")
_RANGES = [f"{end}_crop_{name}" for name in ("scales", "aspect_ratios", *_MEASURES) for end in ("min", "max")]


@dataclass(frozen=True)
class BoxAugmentation:
    """MXNet's options, applied in this order: resize, recolour, mirror, pad, crop, and resize to the batch's size.

    The ranges of a crop and `max_crop_trials` are one number, or one for each of `num_crop_sampler` samplers.
    """

    resize: int = -1
    inter_method: int = 1
    max_random_hue: int = 0
    random_hue_prob: float = 0
    max_random_illumination: int = 0
    random_illumination_prob: float = 0
    max_random_saturation: int = 0
    random_saturation_prob: float = 0
    max_random_contrast: float = 0
    random_contrast_prob: float = 0
    rand_mirror_prob: float = 0
    rand_pad_prob: float = 0
    max_pad_scale: float = 1
    fill_value: int = 127
    rand_crop_prob: float = 0
    num_crop_sampler: int = 1
    min_crop_scales: Any = 0
    max_crop_scales: Any = 1
    min_crop_aspect_ratios: Any = 1
    max_crop_aspect_ratios: Any = 1
    min_crop_overlaps: Any = 0
    max_crop_overlaps: Any = 1
    min_crop_sample_coverages: Any = 0
    max_crop_sample_coverages: Any = 1
    min_crop_object_coverages: Any = 0
    max_crop_object_coverages: Any = 1
    max_crop_trials: Any = 25
    crop_emit_mode: str = "center"
    emit_overlap_thresh: float = 0.3
    resize_mode: str = "force"

    def __post_init__(self) -> None:
        one_of(("center", "overlap"), "crop_emit_mode", self.crop_emit_mode)
        one_of(("force", "shrink", "fit"), "resize_mode", self.resize_mode)
        for name in *_RANGES, "max_crop_trials":
            one_of(sorted({1, self.num_crop_sampler}), f"the number of {name}", np.size(getattr(self, name)))

    def __call__(self, image: Array, objects: Array, size: tuple[int, int]) -> _Sample:
        random = rng.generator()
        if self.resize > 0:
            image = cropping.resize_short(wrap(image), self.resize, self.inter_method)._data
        image, objects = self._recolour(image, random), objects.copy()
        if random.random() < self.rand_mirror_prob:
            image, objects[:, [1, 3]] = image[:, ::-1], 1 - objects[:, [3, 1]]
        if random.random() < self.rand_pad_prob:
            image, objects = self._pad(image, objects, random)
        if random.random() < self.rand_crop_prob:
            image, objects = self._crop(image, objects, random)
        return self._fit(np.ascontiguousarray(image), size), objects

    def _recolour(self, image: Array, random: "np.random.Generator") -> Array:
        limits = self.max_random_hue, self.max_random_illumination, self.max_random_saturation, self.max_random_contrast
        odds = self.random_hue_prob, self.random_illumination_prob, self.random_saturation_prob
        changes = random.uniform(-1, 1, 4) * limits * (random.random(4) < (*odds, self.random_contrast_prob))
        if (shift := np.trunc(changes[:3])).any():
            image = shift_hls(image, shift)
        return _saturate(image * (1 + changes[3])) if changes[3] else image

    def _pad(self, image: Array, objects: Array, random: "np.random.Generator") -> _Sample:
        size = np.array(image.shape[1::-1])
        spare = (size * random.uniform(0, self.max_pad_scale - 1)).astype(int)
        before = random.integers(spare + 1)
        (left, top), (right, bottom) = before, spare - before
        padded = np.pad(image, [(top, bottom), (left, right), (0, 0)], constant_values=self.fill_value)
        return padded, _seen_through(np.concatenate([-before / size, 1 + (spare - before) / size]), objects)

    def _setting(self, name: str, sampler: int) -> float:
        return float(np.broadcast_to(getattr(self, name), self.num_crop_sampler)[sampler])

    def _range(self, name: str, sampler: int) -> tuple[float, float]:
        return self._setting(f"min_crop_{name}", sampler), self._setting(f"max_crop_{name}", sampler)

    def _crop(self, image: Array, objects: Array, random: "np.random.Generator") -> _Sample:
        """The first window that suits its sampler and keeps an object. The samplers try in a random order."""
        size = np.array(image.shape[1::-1])
        for sampler in random.permutation(self.num_crop_sampler).tolist():
            for _ in range(int(self._setting("max_crop_trials", sampler))):
                scale = random.uniform(*self._range("scales", sampler))
                aspect = random.uniform(*self._range("aspect_ratios", sampler)) * size[1] / size[0]
                stretch = np.clip(math.sqrt(aspect), scale, 1 / max(scale, 1e-9))
                extent = (size * scale * (stretch, 1 / stretch)).astype(int).clip(1, size)
                start = random.integers(size - extent + 1)
                window = np.concatenate([start / size, (start + extent) / size])
                if (kept := self._kept(window, objects[:, 1:5], sampler)).any() or not len(objects):
                    (x, y), (width, height) = start, extent
                    return image[y : y + height, x : x + width], _seen_through(window, objects[kept])
        return image, objects

    def _kept(self, window: Array, boxes: Array, sampler: int) -> Array:
        """Which boxes stay. None does, unless one of them is within all of the sampler's ranges."""
        areas = _area(boxes).clip(1e-12)
        shared = _area(np.hstack([np.maximum(boxes[:, :2], window[:2]), np.minimum(boxes[:, 2:], window[2:])]))
        measures = shared / (areas + _area(window) - shared), shared / _area(window), shared / areas
        lows, highs = np.transpose([self._range(name, sampler) for name in _MEASURES])
        suits = ((lows <= (values := np.transpose(measures).clip(0, 1))) & (values <= highs)).all(axis=1).any()
        if self.crop_emit_mode == "overlap":
            return np.asarray(suits & (shared / areas > self.emit_overlap_thresh))
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        return np.asarray(suits & ((window[:2] <= centres) & (centres < window[2:])).all(axis=1))

    def _fit(self, image: Array, size: tuple[int, int]) -> Array:
        if self.resize_mode != "force":
            rows, columns = image.shape[:2]
            ratio = min(size[0] / columns, size[1] / rows, 1 if self.resize_mode == "shrink" else math.inf)
            size = max(int(columns * ratio + 1e-6), 1), max(int(rows * ratio + 1e-6), 1)
        return cropping.imresize(wrap(image), *size, self.inter_method)._data


def _area(boxes: Array) -> Array:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1))


def _seen_through(window: Array, objects: Array) -> Array:
    moved = objects.copy()
    moved[:, 1:5] = ((objects[:, 1:5] - np.tile(window[:2], 2)) / np.tile(window[2:] - window[:2], 2)).clip(0, 1)
    return moved
