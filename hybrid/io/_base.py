"""The iterator protocol, and the iterators that wrap others."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple, Self

import numpy as np

from hybrid._base.sampling import at_least, one_of
from hybrid._exec import rng
from hybrid_ir import Array


class _NameAndShape(NamedTuple):
    name: str
    shape: tuple[int, ...]


class DataDesc(_NameAndShape):
    """The pair (name, shape) of one input, with its `dtype` and `layout` as attributes."""

    dtype: Any
    layout: str | None

    def __new__(cls, name: str, shape: tuple[int, ...], dtype: Any = np.float32, layout: str | None = "NCHW") -> Self:
        description = super().__new__(cls, name, shape)
        description.dtype, description.layout = dtype, layout
        return description

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """The position of 'N' in `layout`: -1 if it has none, and 0 without a layout."""
        return 0 if layout is None else layout.find("N")

    @staticmethod
    def get_list(shapes: Sequence[Any], types: Sequence[Any] | None) -> list[DataDesc]:
        """Descriptions from pairs (name, shape) and pairs (name, dtype)."""
        return [DataDesc(name, shape, np.float32 if types is None else dict(types)[name]) for name, shape in shapes]


class DataBatch:
    """A list of `data` arrays and one of `label` arrays. The last `pad` samples only fill the batch up."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        for name, arrays in ("data", data), ("label", label):
            if not isinstance(arrays, list | tuple | None):
                raise TypeError(f"{name} must be a list of NDArrays, not a {type(arrays).__name__}")
        self.data, self.label, self.pad, self.index = data, label, pad, index
        self.bucket_key, self.provide_data, self.provide_label = bucket_key, provide_data, provide_label

    def __str__(self) -> str:
        data, label = ([array.shape for array in arrays] if arrays else None for arrays in (self.data, self.label))
        return f"{type(self).__name__}: data shapes: {data} label shapes: {label}"


class DataIter:
    """Batches until the epoch ends, and again after `reset`. A subclass defines `next`, or `iter_next` and getters."""

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def reset(self) -> None:
        """Start a new epoch."""

    def next(self) -> DataBatch:
        """The next batch. Raises StopIteration at the end of the epoch."""
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def iter_next(self) -> bool:
        """Move to the next batch, and say whether there is one."""
        return False

    def getdata(self) -> Any:
        """The data of the current batch."""

    def getlabel(self) -> Any:
        """The labels of the current batch."""

    def getindex(self) -> Any:
        """The indices of the current batch's samples."""

    def getpad(self) -> Any:
        """How many samples of the current batch only fill it up."""


class BatchIter(DataIter):
    """Gives the whole protocol to a subclass that defines `_fetch`."""

    current_batch: DataBatch

    def _fetch(self) -> DataBatch | None:
        raise NotImplementedError

    def iter_next(self) -> bool:
        batch = self._fetch()
        if batch is not None:
            self.current_batch = batch
        return batch is not None

    def next(self) -> DataBatch:
        batch = super().next()
        for name in "bucket_key", "provide_data", "provide_label":
            setattr(batch, name, getattr(self.current_batch, name))
        return batch

    def getdata(self) -> Any:
        return self.current_batch.data

    def getlabel(self) -> Any:
        return self.current_batch.label

    def getindex(self) -> Any:
        return self.current_batch.index

    def getpad(self) -> Any:
        return self.current_batch.pad


class IndexedIter(BatchIter):
    """Walks over `count` samples in full batches, which a subclass reads in `_read`."""

    # Whether the last batch is padded from the next epoch, which then starts after those samples.
    _round_batch = False

    def __init__(
        self,
        count: int,
        batch_size: int,
        shuffle: bool,
        last_batch_handle: str,
        random: Callable[[], np.random.Generator] = rng.generator,
    ) -> None:
        super().__init__(at_least(1, "batch_size", batch_size))
        one_of(("pad", "discard", "roll_over"), "last_batch_handle", last_batch_handle)
        self.num_data, self.shuffle, self.last_batch_handle, self._random = count, shuffle, last_batch_handle, random
        self._order, self._cursor = np.arange(0), 0
        self._begun: tuple[Array, int] | None = None  # the next epoch's order and cursor
        self._restart()

    def _read(self, indices: Array, pad: int) -> DataBatch:
        raise NotImplementedError

    def reset(self) -> None:
        self._restart()

    def hard_reset(self) -> None:
        """Start a new epoch without the samples that would roll over, and without skipping any."""
        self._cursor, self._begun = len(self._order), None
        self._restart()

    def _restart(self) -> None:
        rest = self._order[self._cursor :]
        self._rolled = len(rest) if self.last_batch_handle == "roll_over" and len(rest) < self.batch_size else 0
        order, self._cursor = self._begun or (self._draw_order(), 0)
        self._order, self._begun = np.concatenate([rest[: self._rolled], order]), None

    def _draw_order(self) -> Array:
        return self._random().permutation(self.num_data) if self.shuffle else np.arange(self.num_data)

    def _fetch(self) -> DataBatch | None:
        indices = self._order[self._cursor : self._cursor + self.batch_size]
        pad = self.batch_size - len(indices)
        if not len(indices) or (pad and self.last_batch_handle != "pad"):
            return None
        self._cursor += self.batch_size
        if not pad:
            return self._read(indices.copy(), 0)
        padding = self._order
        if self._round_batch:
            padding = self._draw_order()
            self._begun = padding, pad % self.num_data
        return self._read(np.concatenate([indices, np.resize(padding[:pad], pad)]), pad)


class ResizeIter(BatchIter):
    """Epochs of `size` batches from `data_iter`, which restarts at its end, and at `reset` if `reset_internal`."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.size, self.reset_internal, self.cur = data_iter, size, reset_internal, 0
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label
        if hasattr(data_iter, "default_bucket_key"):
            self.default_bucket_key = data_iter.default_bucket_key

    def reset(self) -> None:
        self.cur = 0
        if self.reset_internal:
            self.data_iter.reset()

    def _fetch(self) -> DataBatch | None:
        if self.cur >= self.size:
            return None
        self.cur += 1
        if (batch := _next_or_none(self.data_iter)) is not None:
            return batch
        self.data_iter.reset()
        return _next_or_none(self.data_iter)


def _next_or_none(iterator: Any) -> DataBatch | None:
    try:
        batch: DataBatch = iterator.next()
    except StopIteration:
        return None
    return batch


class PrefetchingIter(BatchIter):
    """Reads iterators one batch ahead, each on a thread, and joins their batches.

    `rename_data` and `rename_label` hold a dict of new names for each iterator.
    """

    def __init__(
        self,
        iters: Any,
        rename_data: Sequence[Mapping[str, str]] | None = None,
        rename_label: Sequence[Mapping[str, str]] | None = None,
    ) -> None:
        self.iters = iters if isinstance(iters, list) else [iters]
        self.n_iter = at_least(1, "the number of iterators", len(self.iters))
        self.rename_data, self.rename_label = rename_data, rename_label
        super().__init__(self.provide_data[0].shape[0])
        self._pool = ThreadPoolExecutor(self.n_iter, "PrefetchingIter")
        self._start()

    @property
    def provide_data(self) -> list[DataDesc]:
        return _renamed([source.provide_data for source in self.iters], self.rename_data)

    @property
    def provide_label(self) -> list[DataDesc]:
        return _renamed([source.provide_label for source in self.iters], self.rename_label)

    def reset(self) -> None:
        wait(self._ahead)
        for source in self.iters:
            source.reset()
        self._start()

    def _start(self) -> None:
        self._streams = [rng.Stream(seed) for seed in rng.generator().integers(2**62, size=self.n_iter).tolist()]
        self._read_ahead()

    def _read_ahead(self) -> None:
        def read(source: Any, stream: rng.Stream) -> Any:
            with stream:
                return _next_or_none(source)

        self._ahead = [self._pool.submit(read, *pair) for pair in zip(self.iters, self._streams, strict=True)]

    def _fetch(self) -> DataBatch | None:
        batches = [future.result() for future in self._ahead]
        if not any(batches):
            return None
        if not all(batches) or len({batch.pad for batch in batches}) > 1:
            raise ValueError("the iterators of a PrefetchingIter must have equally many samples")
        self._read_ahead()
        data = [array for batch in batches for array in batch.data]
        label = [array for batch in batches for array in batch.label or ()]
        first = batches[0]
        return DataBatch(data, label, first.pad, first.index, first.bucket_key, self.provide_data, self.provide_label)


def _renamed(groups: Sequence[Any], names: Sequence[Mapping[str, str]] | None) -> list[DataDesc]:
    return [
        DataDesc(names[number][entry[0]] if names else entry[0], entry[1], **getattr(entry, "__dict__", {}))
        for number, group in enumerate(groups)
        for entry in group or ()
    ]
