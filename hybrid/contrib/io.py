"""A `DataLoader` as a `DataIter`."""

from typing import Any

import numpy as np

from hybrid import ndarray as nd
from hybrid.io._base import BatchIter, DataBatch, DataDesc

__all__ = ["DataLoaderIter"]


class DataLoaderIter(BatchIter):
    """The (data, label) batches of `loader` as `DataBatch`es of `dtype`. A short batch is padded with zeros."""

    def __init__(
        self, loader: Any, data_name: str = "data", label_name: str = "softmax_label", dtype: Any = "float32"
    ) -> None:
        data, label = next(iter(loader))
        super().__init__(len(data))
        self._loader, self.dtype = loader, dtype
        self.provide_data = [DataDesc(data_name, data.shape, dtype)]
        self.provide_label = [DataDesc(label_name, label.shape, dtype)]
        self.reset()

    def reset(self) -> None:
        self._batches = iter(self._loader)

    def _fetch(self) -> DataBatch | None:
        batch = next(self._batches, None)
        if batch is None:
            return None
        pad = self.batch_size - len(batch[0])
        padded = (np.pad(array.asnumpy(), [(0, pad)] + [(0, 0)] * (array.ndim - 1)) for array in batch)
        data, label = ([nd.array(array, dtype=self.dtype)._as_kind_of(batch[0])] for array in padded)
        return DataBatch(data, label, pad)
