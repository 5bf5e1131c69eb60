"""The order in which samples are read."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from hybrid._base.sampling import at_least, check_shard, one_of
from hybrid._exec import rng

__all__ = ["BatchSampler", "FilterSampler", "RandomSampler", "Sampler", "SequentialSampler", "ShardSampler"]


class Sampler:
    """Yields the indices of one epoch each time that it is iterated."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __len__(self) -> int:
        # A TypeError, which `list(sampler)` takes to mean that the length is unknown.
        raise TypeError(f"{type(self).__name__} does not define __len__")


class SequentialSampler(Sampler):
    """`length` indices in order, from `start`."""

    def __init__(self, length: int, start: int = 0) -> None:
        self._length, self._start = at_least(0, "length", length), start

    def __iter__(self) -> Iterator[int]:
        return iter(range(self._start, self._start + self._length))

    def __len__(self) -> int:
        return self._length


class RandomSampler(Sampler):
    """The indices below `length`, in a new order each epoch, drawn from the state that `random.seed` sets."""

    def __init__(self, length: int) -> None:
        self._length = at_least(0, "length", length)

    def __iter__(self) -> Iterator[int]:
        yield from rng.generator().permutation(self._length).tolist()

    def __len__(self) -> int:
        return self._length


class FilterSampler(Sampler):
    """The indices of the samples for which `fn` is true."""

    def __init__(self, fn: Callable[[Any], Any], dataset: Any) -> None:
        self._indices = [index for index in range(len(dataset)) if fn(dataset[index])]

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


class ShardSampler(Sampler):
    """The share of rank `index` in the indices below `length`. All `num_shards` ranks get equally many.

    The order depends on `seed` and the epoch alone, so the ranks agree on it. Each pass moves on to the next epoch.
    Where `length` does not divide, `remainder='pad'` repeats the first indices, and `'discard'` drops the last.
    """

    def __init__(
        self, length: int, num_shards: int, index: int, *, shuffle: bool = True, seed: int = 0, remainder: str = "pad"
    ) -> None:
        check_shard(num_shards, index)
        one_of(("pad", "discard"), "remainder", remainder)
        self._length, self._num_shards, self._index = at_least(0, "length", length), num_shards, index
        self._shuffle, self._seed, self._epoch = shuffle, at_least(0, "seed", seed), 0
        self._each = -(-length // num_shards) if remainder == "pad" else length // num_shards

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that of `epoch`, as a resumed run must."""
        self._epoch = at_least(0, "epoch", epoch)

    def __iter__(self) -> Iterator[int]:
        order = np.arange(self._length)
        if self._shuffle:
            np.random.default_rng([self._seed, self._epoch]).shuffle(order)
        self._epoch += 1
        yield from np.resize(order, self._each * self._num_shards)[self._index :: self._num_shards].tolist()

    def __len__(self) -> int:
        return self._each


class BatchSampler(Sampler):
    """Lists of `batch_size` indices. `last_batch` says whether to 'keep', 'discard' or 'rollover' a short last one."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, last_batch: str = "keep") -> None:
        one_of(("keep", "discard", "rollover"), "last_batch", last_batch)
        self._sampler: Any = sampler
        self._batch_size, self._last_batch = at_least(1, "batch_size", batch_size), last_batch
        self._prev: list[Any] = []

    def __iter__(self) -> Iterator[list[Any]]:
        batch, self._prev = self._prev, []
        for index in self._sampler:
            batch.append(index)
            if len(batch) == self._batch_size:
                yield batch
                batch = []
        if self._last_batch == "rollover":
            self._prev = batch
        elif batch and self._last_batch == "keep":
            yield batch

    def __len__(self) -> int:
        extra = self._batch_size - 1 if self._last_batch == "keep" else len(self._prev)
        return (len(self._sampler) + extra) // self._batch_size
