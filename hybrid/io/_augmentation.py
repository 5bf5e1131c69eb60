"""What `ImageRecordIter` does to each decoded image."""

import math
from dataclasses import dataclass

import numpy as np

from hybrid._array import cropping
from hybrid._exec import rng
from hybrid._images import colours, pixels
from hybrid.base import MXNetError
from hybrid.ndarray.ndarray import wrap
from hybrid_ir import Array


@dataclass(frozen=True)
class Augmentation:
    """MXNet's options, applied in this order: resize, warp, pad, crop, recolour."""

    resize: int = -1
    inter_method: int = 1
    rotate: int = -1
    max_rotate_angle: int = 0
    max_shear_ratio: float = 0
    min_random_scale: float = 1
    max_random_scale: float = 1
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0
    min_img_size: float = 0
    max_img_size: float = 1e10
    pad: int = 0
    fill_value: int = 255
    rand_crop: bool = False
    random_resized_crop: bool = False
    min_random_area: float = 1
    max_random_area: float = 1
    min_crop_size: int = -1
    max_crop_size: int = -1
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    pca_noise: float = 0

    def __call__(self, image: Array, size: tuple[int, int]) -> Array:
        random = rng.generator()
        if self.resize > 0:
            image = cropping.resize_short(wrap(image), self.resize, self.inter_method)._data
        image = self._warp(image, random)
        if self.pad > 0:
            image = np.pad(image, [(self.pad, self.pad)] * 2 + [(0, 0)], constant_values=self.fill_value)
        return self._recolour(self._crop(image, size, random), random)

    def _aspects(self) -> tuple[float, float]:
        if self.min_aspect_ratio is None:
            return 1 - self.max_aspect_ratio, 1 + self.max_aspect_ratio
        return self.min_aspect_ratio, self.max_aspect_ratio

    def _warp(self, image: Array, random: "np.random.Generator") -> Array:
        shear = random.uniform(-self.max_shear_ratio, self.max_shear_ratio)
        degrees = self.rotate if self.rotate > 0 else random.integers(-self.max_rotate_angle, self.max_rotate_angle + 1)
        scale = random.uniform(self.min_random_scale, self.max_random_scale)
        aspect = 1 if self.random_resized_crop else random.uniform(*self._aspects())
        stretch = np.array([aspect, 1]) * 2 * scale / (1 + aspect)
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        matrix = np.array([[1, shear], [0, 1]]) @ np.array([[cos, sin], [-sin, cos]]) * stretch[::-1, None]
        old = np.array(image.shape[1::-1])
        new = np.clip(scale * old, max(self.min_img_size, 1), self.max_img_size).astype(int)
        if (matrix == np.eye(2)).all() and (new == old).all():
            return image
        affine = np.column_stack([matrix, (new - matrix @ old) / 2])
        interp = cropping._get_interp_method(self.inter_method, (*old[::-1], *new[::-1]))
        fill = (self.fill_value,) * 4
        return np.atleast_3d(pixels.opencv().warpAffine(image, affine, new.tolist(), flags=interp, borderValue=fill))

    def _crop(self, image: Array, size: tuple[int, int], random: "np.random.Generator") -> Array:
        source, interp = wrap(image), self.inter_method
        if self.random_resized_crop:
            area = self.min_random_area, self.max_random_area
            if area != (1, 1) or self._aspects() != (1, 1):
                return cropping.random_size_crop(source, size, area, self._aspects(), interp)[0]._data
        width, height = size
        if self.max_crop_size != -1 or self.min_crop_size != -1:
            if not 0 < self.min_crop_size <= self.max_crop_size <= min(image.shape[:2]):
                raise MXNetError(f"min_crop_size and max_crop_size must rise, and fit an image of shape {image.shape}")
            width = height = int(random.integers(self.min_crop_size, self.max_crop_size + 1))
        if source.shape[0] < height:
            source = cropping.imresize(source, source.shape[1] * height // source.shape[0], height, interp)
        if source.shape[1] < width:
            source = cropping.imresize(source, width, source.shape[0] * width // source.shape[1], interp)
        where = cropping._place(source, width, height, random if self.rand_crop else None)
        return cropping.fixed_crop(source, *where, size, interp)._data

    def _recolour(self, image: Array, random: "np.random.Generator") -> Array:
        for name in random.permutation(["brightness", "contrast", "saturation"]):
            if amount := getattr(self, name):
                image = _saturate(getattr(colours, name)(image, 1 + random.uniform(-amount, amount)))
        limits = np.array([self.random_h, self.random_l, self.random_s])
        if limits.any():
            # MXNet's shifts favour small values.
            shift = np.trunc(((random.random(3) + 4 * random.random(3)) / 5 * 2 - 1) * limits)
            image = shift_hls(image, shift)
        if self.pca_noise:
            image = _saturate(image + colours.EIGENVECTORS * colours.EIGENVALUES @ random.normal(0, self.pca_noise, 3))
        return image


def shift_hls(image: Array, shift: Array) -> Array:
    """Add to the hue, the lightness and the saturation."""
    cv2 = pixels.opencv()
    shifted = np.clip(cv2.cvtColor(image, cv2.COLOR_RGB2HLS) + shift, 0, (180, 255, 255))
    return np.asarray(cv2.cvtColor(shifted.astype(np.uint8), cv2.COLOR_HLS2RGB))


def _saturate(image: Array) -> Array:
    return np.asarray(image.round().clip(0, 255), np.uint8)
