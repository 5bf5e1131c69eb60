"""Batches of augmented images and their objects from a RecordIO file."""

import dataclasses
from typing import Any

import numpy as np

from hybrid._base.sampling import one_of
from hybrid.base import MXNetError
from hybrid.io._base import DataDesc
from hybrid.io._box_augmentation import BoxAugmentation
from hybrid.io._records import _ENGINE_HINTS, ImageRecordIter
from hybrid.io._sources import checked_label
from hybrid_ir import Array

_OWN = {field.name for field in dataclasses.fields(BoxAugmentation)}
_AS_FOR_CLASSES = {
    *("path_imgrec", "path_imgidx", "path_imglist", "data_shape", "batch_size", "data_name", "label_name", "dtype"),
    *("shuffle", "seed", "num_parts", "part_index", "round_batch", "preprocess_threads", "mean_img", "scale"),
    *(f"{statistic}_{channel}" for statistic in ("mean", "std") for channel in "rgba"),
    *_ENGINE_HINTS,
}
# Each row of labels starts with the image's channels, height and width, and the label's length.
_SIZES = 4


class ImageDetRecordIter(ImageRecordIter):
    """As `ImageRecordIter`, with MXNet's augmentations for detection (`rand_crop_prob`, `rand_pad_prob` ...).

    A record's label is the length of its header, the length of an object, the header's other values, and the objects.
    A batch's row has the image's channels, height and width, the label's length, the label, and `label_pad_value` up
    to `label_pad_width`, which by default is that of the longest label. With `resize_mode` "shrink" or "fit", the image
    lies at the top left of a black one.
    """

    def __init__(
        self,
        *,
        label_width: int = -1,
        label_pad_width: int = 0,
        label_pad_value: float = -1,
        aug_seq: str = "det_aug_default",
        **options: Any,
    ) -> None:
        one_of(("det_aug_default",), "aug_seq", aug_seq)
        for name in options:
            one_of(sorted(_OWN | _AS_FOR_CLASSES), "an option of ImageDetRecordIter", name)
        self._augment_boxes = BoxAugmentation(**{name: options.pop(name) for name in _OWN & options.keys()})
        self._exact_width, self._pad_value = label_width, label_pad_value
        # A deviation of 0 is MXNet's default here, and divides by nothing.
        super().__init__(**{name: value for name, value in options.items() if not name.startswith("std_") or value})
        width = label_pad_width if label_pad_width > 0 else label_width
        if width <= 0:
            width = max((self._source.read(index)[0].size for index in range(len(self._source))), default=0)
        self.provide_label = [DataDesc(self.provide_label[0].name, (self.batch_size, _SIZES + width))]

    def _augmented(self, image: Array, label: Array, name: str) -> tuple[Array, Array]:
        if self._exact_width > 0:
            checked_label(label, self._exact_width, name)
        header, length = map(int, np.nan_to_num(label[:2])) if label.size >= 2 else (0, 0)
        if not 2 <= header <= label.size or length < 5 or (label.size - header) % length:
            raise MXNetError(
                f"the label of {name} must be the length of its header, that of an object (5 or more), and whole "
                f"objects after the header, but has {label.size} values and starts with {label[:2].tolist()}"
            )
        _, height, width = self._shape
        image, objects = self._augment_boxes(image, label[header:].reshape(-1, length), (width, height))
        rows, columns, channels = image.shape
        row = np.concatenate([(channels, rows, columns, header + objects.size), label[:header], objects.ravel()])
        return np.pad(image, [(0, height - rows), (0, width - columns), (0, 0)]), row

    def _sample(self, index: int, seed: int) -> tuple[Array, Array, int]:
        image, row, identity = super()._sample(index, seed)
        if (spare := self.provide_label[0].shape[1] - row.size) < 0:
            raise MXNetError(f"record {identity} has {row.size - _SIZES} labels, which is more than label_pad_width")
        return image, np.pad(row, (0, spare), constant_values=self._pad_value), identity
