"""Object detection data in COCO's format."""

import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hybrid._array.ndarray import NDArray, in_mode, wrap
from hybrid._formats.files import PathLike, parse_json
from hybrid._images import pixels
from hybrid._numpy.array import ndarray
from hybrid.base import MXNetError
from hybrid.gluon.data._batching import adopt
from hybrid.gluon.data.dataloader import default_batchify_fn
from hybrid.gluon.data.dataset import Dataset
from hybrid.gluon.data.vision.datasets import _sample, _Transform
from hybrid_ir import Array


class COCODetection(Dataset):
    """The images in the folder `root`, each with its boxes from the JSON file `annotations`.

    Boxes are a float32 NumPy array with rows (xmin, ymin, xmax, ymax, class), in pixels. A class is a position in
    `classes` (the names) and `category_ids`; `image_ids` has the id of each sample. Boxes without area are left out
    with a warning. So are, without one, crowds unless `use_crowd`, and images without boxes if `skip_empty`.

    A photograph is turned upright by its EXIF orientation, unless `upright` is false. Where the file gives its width
    and height, and they fit only the other way, that one is taken. An image that fits neither way is refused.
    """

    def __init__(
        self,
        root: PathLike,
        annotations: PathLike,
        transform: _Transform = None,
        *,
        skip_empty: bool = False,
        use_crowd: bool = False,
        upright: bool = True,
    ) -> None:
        self._root, self._transform, self._upright = os.path.expanduser(root), transform, upright
        failure = f"cannot read {os.fspath(annotations)!r} as COCO annotations"
        try:
            document = parse_json(Path(annotations).expanduser().read_bytes())
        except ValueError as error:
            raise MXNetError(f"{failure}: the file is {error}") from None
        try:
            self._parse(document, skip_empty, use_crowd)
        except (ValueError, TypeError, OverflowError) as error:
            raise MXNetError(f"{failure}: {error}") from None

    def _parse(self, document: Any, skip_empty: bool, use_crowd: bool) -> None:
        names, files = _by_id(document, "categories", "name"), _by_id(document, "images", "file_name")
        if not files:
            raise ValueError("its list of images is empty")
        self.category_ids = sorted(names)
        self.classes = [names[key] for key in self.category_ids]
        labels = {key: label for label, key in enumerate(self.category_ids)}
        boxes: dict[Any, list[list[float]]] = {key: [] for key in files}
        without_area = []
        # The files of test sets have no annotations.
        for number, entry in enumerate(_field(document, "annotations", list, "the file", [])):
            where = f"annotations[{number}]"
            image, category = (_field(entry, key, int | float | str, where) for key in ("image_id", "category_id"))
            if image not in files or category not in labels:
                raise ValueError(f"{where} needs image {image!r} and category {category!r}, but both must be listed")
            box = _field(entry, "bbox", list, where)
            if len(box) != 4 or not all(type(value) in (int, float) and math.fabs(value) < 1e30 for value in box):
                raise ValueError(f"{where}: bbox must be the numbers [x, y, width, height], not {box!r:.80}")
            x, y, width, height = box
            if width <= 0 or height <= 0:
                without_area.append(where)
            elif use_crowd or not _field(entry, "iscrowd", int | float, where, 0):
                boxes[image].append([x, y, x + width, y + height, labels[category]])
        self.image_ids = [key for key in files if boxes[key] or not skip_empty]
        self._files = [files[key].replace("\\", "/") for key in self.image_ids]
        self._boxes = [np.array(boxes[key], np.float32).reshape(-1, 5) for key in self.image_ids]
        sizes = {entry["id"]: _declared_size(entry) for entry in document["images"]}
        self._sizes = [sizes[key] for key in self.image_ids]
        for name in self._files:
            if os.path.isabs(name) or ".." in name.split("/"):
                raise ValueError(f"the file_name {name!r} must be relative to root, and stay inside it")
        if without_area:
            warnings.warn(f"left out {len(without_area)} boxes without area, such as {without_area[0]}", stacklevel=3)

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, idx: int) -> Any:
        return _sample(self._transform, in_mode(wrap(self._image(idx))), self._boxes[idx].copy())

    def _image(self, idx: int) -> Array:
        path, size = os.path.join(self._root, self._files[idx]), self._sizes[idx]
        content = Path(path).read_bytes()
        for upright in self._upright, not self._upright:
            image = pixels.decode(content, 1, repr(path), upright=upright)
            height, width, _ = image.shape
            if size in (None, (width, height)):
                return image
        raise MXNetError(f"{path!r} has the size {(width, height)}, but its boxes refer to the size {size}")


def _declared_size(entry: dict[str, Any]) -> tuple[int, int] | None:
    """The width and height of an image. Converters that do not know them leave them out, or write 0 or -1."""
    where = f"image {entry['id']!r}"
    width, height = (int(float(_field(entry, key, int | float | str, where, 0) or 0)) for key in ("width", "height"))
    return (width, height) if width > 0 and height > 0 else None


def _field(entry: Any, key: str, kind: Any, where: str, default: Any = None) -> Any:
    value = entry.get(key) if isinstance(entry, dict) else None
    value = default if value is None else value
    if value is None:
        raise ValueError(f"{where} must be an object with {key!r}")
    if not isinstance(value, kind):
        raise ValueError(f"{where}: {key!r} must be of type {getattr(kind, '__name__', kind)}, not {value!r:.80}")
    return value


def _by_id(document: Any, section: str, key: str) -> dict[Any, str]:
    found: dict[Any, str] = {}
    for number, entry in enumerate(_field(document, section, list, "the file")):
        where = f"{section}[{number}]"
        identity = _field(entry, "id", int | float | str, where)
        if identity in found:
            raise ValueError(f"{where} repeats the id {identity!r}")
        found[identity] = _field(entry, key, str, where)
    return found


def detection_batchify_fn(data: Sequence[tuple[Any, ...]]) -> list[Any]:
    """Stack (image, boxes, ...) samples. Images are padded with 0 below and to the right, and boxes with rows of -1."""
    images, boxes, *rest = zip(*data, strict=True)
    return [_stack_padded(images, 0), _stack_padded(boxes, -1), *map(default_batchify_fn, rest)]


def _stack_padded(samples: Sequence[Any], fill: int) -> NDArray:
    arrays = [np.asarray(sample) for sample in samples]
    # At least one row, since operators refuse empty arrays.
    shape = [max(1, *extents) for extents in zip(*(array.shape for array in arrays), strict=True)]
    batch = np.full((len(arrays), *shape), fill, np.result_type(np.min_scalar_type(fill), *{a.dtype for a in arrays}))
    for target, array in zip(batch, arrays, strict=True):
        target[tuple(map(slice, array.shape))] = array
    return adopt(batch, samples[0] if isinstance(samples[0], ndarray) else None)
