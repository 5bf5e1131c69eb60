"""Iterators over arrays in memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hybrid import ndarray as nd
from hybrid._base.sampling import check_shard, share
from hybrid._formats.files import PathLike
from hybrid._formats.idx import read_labelled_images
from hybrid.io._base import DataBatch, DataDesc, IndexedIter
from hybrid.ndarray.ndarray import NDArray, wrap
from hybrid_ir import Array

_Named = list[tuple[str, NDArray]]


def _named(arrays: Any, name: str) -> _Named:
    if not isinstance(arrays, Mapping):
        listed = [] if arrays is None else arrays if isinstance(arrays, list | tuple) else [arrays]
        arrays = {name if len(listed) == 1 else f"_{number}_{name}": array for number, array in enumerate(listed)}
    return [(key, arrays[key] if isinstance(arrays[key], NDArray) else nd.array(arrays[key])) for key in sorted(arrays)]


def _samples(array: NDArray, indices: Array) -> NDArray:
    return array[indices] if array.stype == "csr" else wrap(array._data[indices])._as_kind_of(array)


class NDArrayIter(IndexedIter):
    """Batches of an array, or of a list or dict of them. NumPy's arrays become classic float32 ones, and SciPy's CSR.

    `last_batch_handle` says whether to 'pad' a short last batch with the first samples, 'discard' it, or 'roll_over'
    its samples into the next epoch, whose first batch counts them in `pad`.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        self.data, self.label, self.layout = _named(data, data_name), _named(label, label_name), layout
        lengths = [len(array) for _, array in self.data + self.label]
        if not self.data or len(set(lengths)) > 1:
            raise ValueError(f"data must hold an array, and all arrays must be equally long; the lengths are {lengths}")
        super().__init__(lengths[0], batch_size, shuffle, last_batch_handle)

    @property
    def provide_data(self) -> list[DataDesc]:
        return self._describe(self.data, self.layout)

    @property
    def provide_label(self) -> list[DataDesc]:
        return self._describe(self.label, "NCHW")

    def _describe(self, arrays: _Named, layout: str) -> list[DataDesc]:
        return [DataDesc(name, (self.batch_size, *array.shape[1:]), array.dtype, layout) for name, array in arrays]

    def _read(self, indices: Array, pad: int) -> DataBatch:
        data, label = ([_samples(x, indices) for _, x in arrays] for arrays in (self.data, self.label))
        return DataBatch(data, label, pad or (self._rolled if self._cursor == self.batch_size else 0))


class MNISTIter(NDArrayIter):
    """Full batches of IDX files, with pixels divided by 256. `shuffle` draws one order, from `seed`, for all epochs.

    `silent`, `prefetch_buffer` and `ctx` are hints for MXNet's engine.
    """

    def __init__(
        self,
        *,
        image: PathLike = "./train-images-idx3-ubyte",
        label: PathLike = "./train-labels-idx1-ubyte",
        batch_size: int = 128,
        shuffle: bool = True,
        flat: bool = False,
        seed: int = 0,
        num_parts: int = 1,
        part_index: int = 0,
        dtype: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        silent: bool = False,
        prefetch_buffer: int = 4,
        ctx: str = "cpu",
    ) -> None:
        check_shard(num_parts, part_index, ("num_parts", "part_index"))
        images, labels = read_labelled_images(image, label)
        order = np.array(share(len(labels), num_parts, part_index), np.int64)
        if shuffle:
            np.random.default_rng(seed).shuffle(order)
        pixels = images[order, None] / np.float32(256)
        data = nd.array(pixels.reshape(len(order), -1) if flat else pixels, dtype=dtype)
        super().__init__(
            data, nd.array(labels[order], dtype=dtype), batch_size, False, "discard", data_name, label_name
        )
