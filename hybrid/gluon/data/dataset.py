"""Datasets. Any object with `__getitem__` and `__len__` is one; these add transforming, filtering and sharding."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from hybrid import recordio
from hybrid._base import modes
from hybrid._base.sampling import at_least, check_shard, share
from hybrid._exec import rng
from hybrid._formats.files import PathLike
from hybrid.gluon.data._batching import Batch, gather, read_batch, takes_batches
from hybrid.gluon.data.sampler import BatchSampler, FilterSampler
from hybrid.ndarray.ndarray import NDArray

__all__ = ["ArrayDataset", "Dataset", "IterableDataset", "RecordFileDataset", "SimpleDataset"]

_Function = Callable[..., Any]


class Dataset:
    """Samples by index. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def filter(self, fn: _Function) -> Dataset:
        """The samples for which `fn` is true."""
        return self.sample(FilterSampler(fn, self))

    def shard(self, num_shards: int, index: int) -> Dataset:
        """One of `num_shards` runs of samples, whose lengths may differ by one. `ShardSampler` gives equal ones."""
        check_shard(num_shards, index)
        return _Subset(self, share(len(self), num_shards, index))

    def take(self, count: int | None) -> Dataset:
        """The first `count` samples, or all for None."""
        return _Subset(self, range(len(self))[: None if count is None else at_least(0, "count", count)])

    def sample(self, sampler: Iterable[int]) -> Dataset:
        """The samples that one pass of `sampler` names."""
        return _Subset(self, list(sampler))

    def transform(self, fn: _Function, lazy: bool = True) -> Dataset:
        """Each sample through `fn`, which gets a tuple's fields as arguments: on each read if `lazy`, or else now."""
        transformed = _Transformed(self, fn)
        return transformed if lazy else SimpleDataset([transformed[index] for index in range(len(self))])

    def transform_first(self, fn: _Function, lazy: bool = True) -> Dataset:
        """As `transform`, for the first field alone: the image, and not its label."""
        return self.transform(_OnFirst(fn), lazy)


class SimpleDataset(Dataset):
    """The items of a list, an array or any other sequence."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]


class ArrayDataset(Dataset):
    """Sequences of one length, side by side: sample `i` is `(first[i], second[i], ...)`."""

    def __init__(self, *args: Any) -> None:
        lengths = [len(column) for column in args]
        if len(set(lengths)) != 1:
            raise ValueError(f"ArrayDataset needs one or more arrays of the same length, but got lengths {lengths}")
        self._length = lengths[0]
        self._data = [data.asnumpy() if _gives_numbers(data) else data for data in args]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, idx: Any) -> Any:
        fields = tuple(column[idx] for column in self._data)
        return fields if len(fields) > 1 else fields[0]

    def _read_batch(self, indices: Sequence[int]) -> Batch | None:
        return gather(self._data, indices)


def _gives_numbers(column: Any) -> bool:
    """Classic labels would gain an axis. Outside its mode, only an array of `mx.np` makes a batch of that kind."""
    return isinstance(column, NDArray) and column.ndim == 1 and (modes.current.np_array or not column._is_numpy)


class RecordFileDataset(Dataset):
    """The records of a `.rec` file, as bytes. Its `.idx` file must be beside it."""

    def __init__(self, filename: PathLike) -> None:
        self.filename = os.fspath(filename)
        self.idx_file = os.path.splitext(self.filename)[0] + ".idx"
        self._record = recordio.MXIndexedRecordIO(self.idx_file, self.filename, "r")
        self._record._check_index()

    def __len__(self) -> int:
        return len(self._record.keys)

    def __getitem__(self, idx: int) -> Any:
        # By line and not by key, since keys may repeat.
        return self._record._read_at(self._record._indexed_positions[idx])[0]


class IterableDataset:
    """Samples that come in a stream. `source` is an iterable, or a generator function, which each epoch calls anew.

    With `shuffle_buffer`, each sample is drawn at random from that many. A subclass may define `__iter__` instead.
    """

    def __init__(self, source: Any = None, shuffle_buffer: int = 0) -> None:
        self._source, self._shuffle_buffer = source, at_least(0, "shuffle_buffer", shuffle_buffer)
        self._started = False

    def __iter__(self) -> Iterator[Any]:
        if self._started and isinstance(self._source, Iterator):
            raise RuntimeError("a generator lasts for one epoch only; give IterableDataset the function that makes it")
        self._started = True
        samples = self._source if isinstance(self._source, Iterable) else self._source()
        yield from _shuffled(samples, self._shuffle_buffer) if self._shuffle_buffer > 1 else samples

    def filter(self, fn: _Function) -> IterableDataset:
        """The samples for which `fn` is true."""
        return IterableDataset(lambda: filter(fn, self))

    def shard(self, num_shards: int, index: int) -> IterableDataset:
        """Sample `index` of every `num_shards`. An incomplete last round is dropped, so all shards are equally long.

        Every rank must see the same stream, so it is the shard that passes through the shuffle buffer.
        """
        check_shard(num_shards, index)
        stream, buffer = copy.copy(self), getattr(self, "_shuffle_buffer", 0)
        stream._shuffle_buffer = 0
        return IterableDataset(lambda: (group[index] for group in BatchSampler(stream, num_shards, "discard")), buffer)

    def transform(self, fn: _Function) -> IterableDataset:
        """Each sample through `fn`, which gets a tuple's fields as arguments."""
        return _TransformedStream(self, fn)

    def transform_first(self, fn: _Function) -> IterableDataset:
        """As `transform`, for the first field alone."""
        return self.transform(_OnFirst(fn))

    def _split(self) -> tuple[Iterable[Any], _Function]:
        """The stream, which one reader must walk in order, and the work on each item, which workers can share."""
        return self, lambda sample: sample


class _TransformedStream(IterableDataset):
    def __init__(self, stream: IterableDataset, fn: _Function) -> None:
        self._stream, self._fn = stream, fn

    def __iter__(self) -> Iterator[Any]:
        return (_apply(self._fn, sample) for sample in self._stream)

    def shard(self, num_shards: int, index: int) -> IterableDataset:
        return self._stream.shard(num_shards, index).transform(self._fn)

    def _split(self) -> tuple[Iterable[Any], _Function]:
        items, finish = self._stream._split()
        return items, lambda item: _apply(self._fn, finish(item))


def _shuffled(samples: Iterable[Any], capacity: int) -> Iterator[Any]:
    random = rng.generator()
    buffer: list[Any] = []
    for sample in samples:
        if len(buffer) < capacity:
            buffer.append(sample)
        else:
            slot = random.integers(capacity)
            yield buffer[slot]
            buffer[slot] = sample
    yield from (buffer[slot] for slot in random.permutation(len(buffer)))


def _apply(fn: _Function, sample: Any) -> Any:
    return fn(*sample) if isinstance(sample, tuple) else fn(sample)


class _OnFirst:
    def __init__(self, fn: _Function) -> None:
        self.fn = fn

    def __call__(self, first: Any, *rest: Any) -> Any:
        return (self.fn(first), *rest) if rest else self.fn(first)


class _Transformed(Dataset):
    def __init__(self, dataset: Dataset, fn: _Function) -> None:
        self._data, self._fn = dataset, fn

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, idx: Any) -> Any:
        return _apply(self._fn, self._data[idx])

    def _read_batch(self, indices: Sequence[int]) -> Batch | None:
        if not isinstance(self._fn, _OnFirst) or not takes_batches(self._fn.fn):
            return None
        batch = read_batch(self._data, indices)
        if batch is None:
            return None
        images, *rest = batch if isinstance(batch, list) else [batch]
        if images.ndim != 4:
            return None
        images = self._fn.fn(images)
        return [images, *rest] if rest else images


class _Subset(Dataset):
    def __init__(self, dataset: Dataset, indices: Sequence[int]) -> None:
        self._dataset, self._indices = dataset, indices

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, idx: int) -> Any:
        return self._dataset[self._indices[idx]]

    def _read_batch(self, indices: Sequence[int]) -> Batch | None:
        return read_batch(self._dataset, [self._indices[index] for index in indices])
