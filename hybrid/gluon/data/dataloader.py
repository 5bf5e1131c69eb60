"""Batches from a dataset."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hybrid._array.sparse.arrays import CSRNDArray
from hybrid._base.sampling import at_least
from hybrid._exec import rng
from hybrid.gluon.data._batching import adopt, read_batch
from hybrid.gluon.data.dataset import IterableDataset
from hybrid.gluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from hybrid.ndarray.ndarray import NDArray

__all__ = ["DataLoader", "default_batchify_fn", "default_mp_batchify_fn"]


def default_batchify_fn(data: Sequence[Any]) -> Any:
    """Stack samples into an NDArray of their dtype. Tuples give a list with one for each field, and dicts a dict.

    The rows of CSR matrices give a CSR matrix.
    """
    first = data[0]
    if isinstance(first, tuple):
        if len({len(sample) for sample in data}) > 1:
            raise ValueError("cannot make a batch of samples with different numbers of fields")
        return [default_batchify_fn(field) for field in zip(*data, strict=True)]
    if isinstance(first, Mapping):
        return {key: default_batchify_fn([sample[key] for sample in data]) for key in first}
    if isinstance(first, CSRNDArray) and all(sample.stype == "csr" and len(sample) == 1 for sample in data):
        return NDArray._frontend.call("Concat", *data, dim=0)
    values = [sample._data if isinstance(sample, NDArray) else sample for sample in data]
    try:
        return adopt(np.array(values), first)
    except ValueError:
        shapes = sorted({np.shape(value) for value in values})
        raise ValueError(
            f"cannot stack samples of shapes {shapes[:4]}; resize them, or give the loader a batchify_fn that pads"
        ) from None


default_mp_batchify_fn = default_batchify_fn


class DataLoader:
    """Iterates over the batches of a dataset, one epoch a pass.

    Give `batch_size`, with `last_batch` and either `shuffle` or a `sampler`; or give a `batch_sampler` alone.
    `num_workers` processes (threads, with `thread_pool`) work `prefetch` batches ahead, by default two each, and may
    take `timeout` seconds for one. With `auto_reload` they start on an epoch before it is asked for.
    `pin_memory` and `pin_device_id` are hints for copying to a GPU, and change nothing.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Iterable[Any] | None = None,
        last_batch: str | None = None,
        batch_sampler: Iterable[Any] | None = None,
        batchify_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float | None = 120,
        auto_reload: bool = False,
    ) -> None:
        self._dataset, self._batchify_fn = dataset, batchify_fn or default_batchify_fn
        self._num_workers, self._thread_pool, self._timeout = max(num_workers, 0), thread_pool, timeout
        self._prefetch = 2 * self._num_workers if prefetch is None else at_least(0, "prefetch", prefetch)
        if timeout is not None and timeout <= 0:
            raise ValueError(f"timeout must be positive or None, not {timeout}")
        self._finish: Callable[[Any], Any] | None = None
        if isinstance(dataset, IterableDataset):
            if shuffle or sampler is not None or batch_sampler is not None:
                raise ValueError("an IterableDataset has no indices to shuffle or sample; give it a shuffle_buffer")
            sampler, self._finish = dataset._split()
        elif not hasattr(dataset, "__getitem__"):
            raise TypeError(f"a {type(dataset).__name__} has no __getitem__; wrap a stream in an IterableDataset")
        if batch_sampler is None:
            if batch_size is None:
                raise ValueError("DataLoader needs a batch_size or a batch_sampler")
            if sampler is None:
                sampler = RandomSampler(len(dataset)) if shuffle else SequentialSampler(len(dataset))
            elif shuffle:
                raise ValueError("shuffle cannot be combined with a sampler, which sets the order itself")
            batch_sampler = BatchSampler(sampler, batch_size, last_batch or "keep")
        elif shuffle or (batch_size, sampler, last_batch) != (None, None, None):
            raise ValueError("batch_size, shuffle, sampler and last_batch cannot be combined with a batch_sampler")
        self._batch_sampler: Any = batch_sampler
        self._auto_reload = auto_reload
        self._ready: Generator[Any, None, None] | None = None
        if auto_reload:
            self.refresh()

    def __len__(self) -> int:
        return len(self._dataset if self._finish and not hasattr(self._dataset, "__len__") else self._batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        epoch = self._ready or self._start()
        self._ready = None
        return self._then_refresh(epoch) if self._auto_reload else epoch

    def _then_refresh(self, epoch: Iterator[Any]) -> Iterator[Any]:
        yield from epoch
        self.refresh()

    def refresh(self) -> None:
        """Start loading the next epoch now, in place of one that was started ahead."""
        self.clean()
        if self._num_workers:
            self._ready = self._start()

    def clean(self) -> None:
        """Stop the workers that were started ahead."""
        if self._ready is not None:
            self._ready.close()
            self._ready = None

    def _start(self) -> Generator[Any, None, None]:
        epoch = self._epoch()
        next(epoch)
        return epoch

    def _epoch(self) -> Generator[Any, None, None]:
        """Yields None once the workers are busy, and then the batches."""
        # A seed for each batch, not for each worker: what is drawn does not depend on who loads it, or when.
        order_seed, first_seed = rng.generator().integers(2**62, size=2).tolist()
        tasks = zip(itertools.count(first_seed), self._draw_order(order_seed))
        if not self._num_workers:
            yield None
            yield from itertools.starmap(self._load, tasks)
            return
        from hybrid.gluon.data._workers import Processes, Threads

        workers = (Threads if self._thread_pool else Processes)(self._load, self._num_workers)
        with contextlib.closing(workers):
            pending = 0
            for task in itertools.islice(tasks, self._prefetch):
                workers.submit(*task)
                pending += 1
            yield None
            for task in tasks:
                workers.submit(*task)
                yield workers.collect(self._timeout)
            for _ in range(pending):
                yield workers.collect(self._timeout)

    def _draw_order(self, seed: int) -> Iterator[Any]:
        """Samplers run ahead of the training loop, so they draw from a stream that it does not share."""
        stream = rng.Stream(seed)
        with stream:
            batches = iter(self._batch_sampler)
        while True:
            with stream:
                items = next(batches, None)
            if items is None:
                return
            yield items

    def _load(self, seed: int, items: Any) -> Any:
        with rng.Stream(seed):
            if self._finish is not None:
                return self._batchify_fn([self._finish(item) for item in items])
            if self._batchify_fn is default_batchify_fn and (batch := read_batch(self._dataset, items)) is not None:
                return batch
            return self._batchify_fn([self._dataset[index] for index in items])
