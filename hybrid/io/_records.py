"""Batches of augmented images from a RecordIO file."""

import dataclasses
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from hybrid import ndarray as nd
from hybrid._base.sampling import at_least, one_of
from hybrid._exec import rng
from hybrid._formats.files import PathLike
from hybrid._images import pixels
from hybrid.io._augmentation import Augmentation
from hybrid.io._base import DataBatch, DataDesc, IndexedIter
from hybrid.io._sources import ImageSource, checked_label, image_shape, label_shape
from hybrid_ir import Array

_ENGINE_HINTS = {"verbose", "prefetch_buffer", "ctx", "device_id", "shuffle_chunk_size", "shuffle_chunk_seed"}


class ImageRecordIter(IndexedIter):
    """Decodes and augments the images of `.rec` files on `preprocess_threads` threads.

    `path_imgrec` may be a folder, or several paths joined by semicolons. EXIF orientation is applied.
    `options` are MXNet's augmentations (`resize`, `rand_crop`, `max_rotate_angle` ...), and `mean_r`, `std_r` and
    their kin for g, b and a. A pixel becomes `(pixel - mean) * scale / std`, unless `dtype` is uint8. A missing
    `mean_img` file is computed and saved. Without `seed` and `seed_aug`, draws follow `random.seed`.
    With `round_batch`, the last batch is padded with the first samples of the next epoch, which then skips them.
    """

    def __init__(
        self,
        *,
        path_imgrec: PathLike,
        data_shape: Sequence[int],
        batch_size: int,
        path_imgidx: PathLike | None = None,
        path_imglist: PathLike | None = None,
        label_width: int = 1,
        shuffle: bool = False,
        seed: int | None = None,
        seed_aug: int | None = None,
        num_parts: int = 1,
        part_index: int = 0,
        round_batch: bool = True,
        preprocess_threads: int = 4,
        dtype: Any = None,
        mirror: bool = False,
        rand_mirror: bool = False,
        mean_img: PathLike | None = None,
        scale: float = 1,
        max_random_contrast: float = 0,
        max_random_illumination: float = 0,
        aug_seq: str = "aug_default",
        data_name: str = "data",
        label_name: str = "softmax_label",
        **options: Any,
    ) -> None:
        one_of(("aug_default",), "aug_seq", aug_seq)
        self._shape, self._dtype = image_shape(data_shape, (1, 3, 4)), np.dtype(dtype or "float32")
        one_of(("float32", "float64", "float16", "uint8"), "dtype", self._dtype.name)
        self._mean = np.array([options.pop(f"mean_{name}", 0) for name in "rgba"], np.float32)[: data_shape[0]]
        self._gain = scale / np.array([options.pop(f"std_{name}", 1) for name in "rgba"], np.float32)[: data_shape[0]]
        self._noise = max_random_contrast, max_random_illumination
        if self._dtype == np.uint8 and (mean_img or self._mean.any() or (self._gain != 1).any() or any(self._noise)):
            raise ValueError("uint8 images cannot be normalized; leave out the mean, std and scale, or the dtype")
        known = sorted({field.name for field in dataclasses.fields(Augmentation)} | _ENGINE_HINTS)
        for name in options:
            one_of(known, "a further option of ImageRecordIter", name)
        self._augment = Augmentation(**{name: options[name] for name in options.keys() - _ENGINE_HINTS})
        self._source = ImageSource(path_imgrec, path_imgidx, path_imglist, num_parts, part_index, label_width)
        self._label_width, self._round_batch = label_width, round_batch
        self._mirror = 0.5 if rand_mirror and not mirror else float(mirror)
        self._threads = at_least(1, "preprocess_threads", preprocess_threads)
        self._seeds, self._seed_aug = None if seed is None else np.random.default_rng(seed), seed_aug
        if mean_img:
            self._mean = self._mean_image(mean_img)
        self.provide_data = [DataDesc(data_name, (batch_size, *self._shape), self._dtype.type)]
        self.provide_label = [DataDesc(label_name, label_shape(batch_size, label_width))]
        super().__init__(len(self._source), batch_size, shuffle, "pad", lambda: self._seeds or rng.generator())

    def _mean_image(self, path: PathLike) -> Array:
        if not os.path.exists(path):
            total = sum(self._decode(index)[0].astype(np.float64) for index in range(len(self._source)))
            nd.save(path, {"mean_img": nd.array(np.transpose(total, (2, 0, 1)) / len(self._source))})
        loaded: Any = nd.load(path)
        arrays = list(loaded.values() if isinstance(loaded, dict) else loaded)
        if [array.shape for array in arrays] != [self._shape]:
            raise ValueError(f"mean_img {os.fspath(path)!r} must hold one array of shape {self._shape}")
        return np.transpose(arrays[0].asnumpy(), (1, 2, 0))

    def _decode(self, index: int) -> tuple[Array, Array, int]:
        label, content, identity, name = self._source.read(index)
        channels = self._shape[0]
        image = pixels.decode(content, {1: 0, 3: 1, 4: -1}[channels], name, upright=True)
        one_of((channels,), f"the number of channels of {name}", image.shape[2])
        return *self._augmented(image, label, name), identity

    def _augmented(self, image: Array, label: Array, name: str) -> tuple[Array, Array]:
        _, height, width = self._shape
        return self._augment(image, (width, height)), checked_label(label, self._label_width, name)

    def _sample(self, index: int, seed: int) -> tuple[Array, Array, int]:
        with rng.Stream(seed):
            (image, label, identity), random = self._decode(index), rng.generator()
        contrast, illumination = (random.uniform(-limit, limit) for limit in self._noise)
        image = ((image - self._mean) * (1 + contrast) + illumination) * self._gain
        return (image[:, ::-1] if random.random() < self._mirror else image).transpose(2, 0, 1), label, identity

    def _read(self, indices: Array, pad: int) -> DataBatch:
        # `seed_aug` ties the augmentation to the sample, the same in every epoch.
        seeds = (
            self._random().integers(2**62, size=len(indices))
            if self._seed_aug is None
            else indices + self._seed_aug * self.num_data
        )
        with ThreadPoolExecutor(self._threads) as pool:
            images, labels, identities = zip(*pool.map(self._sample, indices, seeds.tolist()), strict=True)
        label = nd.array(np.reshape(labels, self.provide_label[0].shape))
        return DataBatch([nd.array(images, dtype=self._dtype)], [label], pad, np.array(identities, np.uint64))
