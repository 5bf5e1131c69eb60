"""Iterators that pass images through augmenters written in Python."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from hybrid import ndarray as nd
from hybrid._array.cropping import _deliver
from hybrid._array.ndarray import in_mode
from hybrid._exec import rng
from hybrid._formats.files import PathLike
from hybrid._images import colours
from hybrid._images.pixels import opencv
from hybrid.base import MXNetError
from hybrid.image._augmenters import CreateAugmenter
from hybrid.image._detection import CreateDetAugmenter
from hybrid.image.image import imdecode
from hybrid.io._base import DataBatch, DataDesc, IndexedIter
from hybrid.io._sources import ImageSource, checked_label, image_shape, label_shape
from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Array


class ImageIter(IndexedIter):
    """Batches of images from a `.rec` file, a `.lst` file, or `imglist`, whose entries are [label, file name].

    Images pass through `aug_list`, or else `CreateAugmenter(data_shape, **kwargs)`. `dtype` is that of the labels.
    """

    _create_augmenters: ClassVar[Callable[..., Any]] = CreateAugmenter

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: PathLike | None = None,
        path_imglist: PathLike | None = None,
        path_root: PathLike | None = None,
        path_imgidx: PathLike | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: Sequence[Any] | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        self.check_data_shape(data_shape)
        if aug_list is not None and kwargs:
            raise TypeError(f"{', '.join(kwargs)} cannot be combined with aug_list")
        self.auglist = type(self)._create_augmenters(data_shape, **kwargs) if aug_list is None else aug_list
        self._source = ImageSource(
            path_imgrec,
            path_imgidx,
            path_imglist,
            num_parts,
            part_index,
            label_width,
            imglist,
            path_root,
            by_index=True,
        )
        self.data_shape, self.label_width, self.dtype = tuple(data_shape), label_width, dtype
        self.num_image = len(self._source)
        self.provide_data = [DataDesc(data_name, (batch_size, *data_shape))]
        self.provide_label = [DataDesc(label_name, label_shape(batch_size, label_width), np.dtype(dtype).type)]
        super().__init__(self.num_image, batch_size, shuffle, last_batch_handle)

    def check_data_shape(self, data_shape: Sequence[int]) -> None:
        """Raise unless it is (3, height, width)."""
        image_shape(data_shape, (3,))

    def next_sample(self) -> tuple[Any, bytes]:
        """The label and the encoded image of the next sample. Raises StopIteration at the end of the epoch."""
        if self._cursor >= len(self._order):
            raise StopIteration
        self._cursor += 1
        label, content, _, _ = self._source.read(self._order[self._cursor - 1])
        return label.item() if label.size == 1 else label, content

    def imdecode(self, s: bytes) -> NDArray:
        """Decode an image. A subclass may do it otherwise."""
        return imdecode(s)

    def augmentation_transform(self, data: NDArray) -> Any:
        """Apply the augmenters."""
        for augment in self.auglist:
            data = augment(data)
        return data

    def postprocess_data(self, datum: NDArray) -> NDArray:
        """Move the channels first."""
        return _deliver(datum.asnumpy().transpose(2, 0, 1), datum)

    def _augment(self, image: NDArray, label: Array, name: str) -> tuple[NDArray, Array]:
        return self.augmentation_transform(image), checked_label(label, self.label_width, name)

    def _sample(self, index: int) -> tuple[NDArray, Array, str]:
        label, content, _, name = self._source.read(index)
        try:
            return *self._augment(self.imdecode(content), label, name), name
        except MXNetError as error:
            raise MXNetError(str(error) if name in str(error) else f"{name}: {error}") from None

    def _fit(self, label: Array, name: str) -> Array:
        return label

    def _read(self, indices: Array, pad: int) -> DataBatch:
        data, labels = nd.empty(self.provide_data[0].shape), []
        for row, index in enumerate(indices):
            image, label, name = self._sample(index)
            image = self.postprocess_data(image)
            if image.shape != self.data_shape:
                raise MXNetError(f"the augmenters give {name} the shape {image.shape}, not {self.data_shape}")
            data._data[row] = image._data
            labels.append(self._fit(label, name))
        stacked = nd.array(np.reshape(labels, self.provide_label[0].shape), dtype=self.dtype)
        return DataBatch([in_mode(data)], [in_mode(stacked)], pad)


class ImageDetIter(ImageIter):
    """As `ImageIter`, with boxes and `CreateDetAugmenter`. Labels are padded to `label_shape` with rows of -1.

    A stored label is [header length, box length, rest of the header ..., boxes ...], and a box is
    [class, xmin, ymin, xmax, ymax, ...] in shares of the image.
    """

    _create_augmenters = CreateDetAugmenter

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        path_imgrec: PathLike | None = None,
        path_imglist: PathLike | None = None,
        path_root: PathLike | None = None,
        path_imgidx: PathLike | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Any] | None = None,
        imglist: Sequence[Any] | None = None,
        data_name: str = "data",
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        source = path_imgrec, path_imglist, path_root, path_imgidx, shuffle, part_index, num_parts, aug_list, imglist
        super().__init__(
            batch_size, data_shape, 1, *source, data_name, label_name, "float32", last_batch_handle, **kwargs
        )
        shapes = [_boxes(label, name).shape for label, _, _, name in map(self._source.read, range(self.num_image))]
        if len({width for _, width in shapes}) != 1:
            raise MXNetError("ImageDetIter needs images whose boxes all have one length")
        self.label_shape = max(1, max(shapes)[0]), shapes[0][1]
        self.reshape(label_shape=self.label_shape)

    def check_label_shape(self, label_shape: Sequence[int]) -> None:
        """Raise unless labels of this shape can hold the present ones."""
        if len(label_shape) != 2 or label_shape[0] < self.label_shape[0] or label_shape[1] != self.label_shape[1]:
            raise ValueError(f"label_shape must be {self.label_shape} or have more rows, not {label_shape}")

    def reshape(self, data_shape: Sequence[int] | None = None, label_shape: Sequence[int] | None = None) -> None:
        """Change the shape of a sample's image, which `auglist` must then give, or of its label."""
        if data_shape is not None:
            self.check_data_shape(data_shape)
            self.data_shape = tuple(data_shape)
        if label_shape is not None:
            self.check_label_shape(label_shape)
            self.label_shape = label_shape[0], label_shape[1]
        self.provide_data = [DataDesc(self.provide_data[0].name, (self.batch_size, *self.data_shape))]
        self.provide_label = [DataDesc(self.provide_label[0].name, (self.batch_size, *self.label_shape))]

    def sync_label_shape(self, it: "ImageDetIter", verbose: bool = False) -> "ImageDetIter":
        """Give this iterator and `it` the larger of their label shapes, and return `it`."""
        for iterator in self, it:
            iterator.reshape(label_shape=max(self.label_shape, it.label_shape))
        if verbose:
            print(f"label_shape is now {self.label_shape}")
        return it

    def augmentation_transform(self, data: NDArray, label: Any = None) -> Any:
        """Apply the augmenters to an image and its boxes."""
        for augment in self.auglist:
            data, label = augment(data, label)
        return data, label

    def draw_next(
        self,
        color: Sequence[int] | None = None,
        thickness: int = 2,
        mean: Any = None,
        std: Any = None,
        clip: bool = True,
        waitKey: None = None,
        window_name: str = "draw_next",
        id2labels: Mapping[int, str] | None = None,
    ) -> Iterator[Array]:
        """The rest of the epoch's images, as BGR, with their boxes drawn. `mean` and `std` undo a normalization."""
        if waitKey is not None:
            raise ValueError(f"waitKey cannot open the window {window_name!r}; show the yielded images instead")
        cv2, random = opencv(), rng.generator()
        mean, std = colours.MEAN if mean is True else mean, colours.STD if std is True else std
        while self._cursor < len(self._order):
            self._cursor += 1
            image, boxes, _ = self._sample(self._order[self._cursor - 1])
            pixels = image.asnumpy() * np.asarray(1 if std is None else std) + np.asarray(0 if mean is None else mean)
            canvas = np.ascontiguousarray((pixels.clip(0, 255) if clip else pixels)[..., ::-1], np.uint8)
            for box in boxes:
                x0, y0, x1, y1 = (box[1:5] * (canvas.shape[1::-1] * 2)).astype(int).tolist()
                pen = color or random.integers(256, size=3).tolist()
                cv2.rectangle(canvas, (x0, y0), (x1, y1), pen, thickness)
                if id2labels and int(box[0]) in id2labels:
                    cv2.putText(canvas, id2labels[int(box[0])], (x0 + 4, y0 + 16), cv2.FONT_HERSHEY_SIMPLEX, 0.5, pen)
            yield canvas

    def _augment(self, image: NDArray, label: Array, name: str) -> tuple[NDArray, Array]:
        image, label = self.augmentation_transform(image, _boxes(label, name))
        return image, label

    def _fit(self, label: Array, name: str) -> Array:
        if len(label) > self.label_shape[0]:
            raise MXNetError(f"the augmenters give {name} {len(label)} boxes; make room with reshape(label_shape=...)")
        return np.pad(label, [(0, self.label_shape[0] - len(label)), (0, 0)], constant_values=-1)


def _boxes(label: Array, name: str) -> Array:
    """Those that have an area."""
    size = label.size
    if size < 2 or not (2 <= label[0] <= size and 5 <= label[1] < 2**16) or (size - int(label[0])) % int(label[1]):
        raise MXNetError(f"{name} must have the label [header length, box length, ..., boxes ...], not {label[:8]}")
    boxes = label[int(label[0]) :].reshape(-1, int(label[1])).astype(np.float32)
    return np.compress((boxes[:, 3] > boxes[:, 1]) & (boxes[:, 4] > boxes[:, 2]), boxes, axis=0)
