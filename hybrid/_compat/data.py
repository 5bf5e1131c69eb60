"""MXNet's private names for datasets and loaders."""

import inspect
import pickle
from collections.abc import Callable, Iterable
from multiprocessing.pool import AsyncResult, Pool, ThreadPool
from multiprocessing.reduction import ForkingPickler
from typing import Any, Self

from hybrid import image
from hybrid._array.cropping import _get_interp_method
from hybrid._compat.adding import add, around
from hybrid._jit.nesting import map_values
from hybrid.context import Context, cpu_pinned
from hybrid.gluon.data import DataLoader, dataloader, dataset
from hybrid.ndarray import NDArray

Batchify = Callable[[list[Any]], Any]
# In a worker process of a pool.
_worker_dataset: Any = None


def _as_in_context(data: Any, ctx: Context) -> Any:
    return map_values(lambda item: item.as_in_context(ctx) if isinstance(item, NDArray) else item, data)


def _worker_initializer(dataset: Any) -> None:
    global _worker_dataset
    _worker_dataset = dataset


def _thread_worker_fn(samples: Iterable[int], batchify_fn: Batchify, dataset: Any) -> Any:
    return batchify_fn([dataset[index] for index in samples])


def _worker_fn(samples: Iterable[int], batchify_fn: Batchify, dataset: Any = None) -> bytes:
    return pickle.dumps(_thread_worker_fn(samples, batchify_fn, _worker_dataset))


class _MultiWorkerIter:
    """One epoch from a pool that the caller owns. Subclasses override `_push_next`, so the fields have MXNet's names.

    Threads are given the `dataset`, and return batches. Processes have it already, and return them pickled.
    """

    def __init__(
        self,
        worker_pool: Pool,
        batchify_fn: Batchify,
        batch_sampler: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        worker_fn: Callable[..., Any] = _worker_fn,
        prefetch: int = 0,
        dataset: Any = None,
        data_loader: Any = None,
        timeout: float | None = 120,
    ) -> None:
        self._worker_pool, self._worker_fn, self._timeout = worker_pool, worker_fn, timeout
        self._batchify_fn, self._dataset = batchify_fn, dataset
        self._batch_sampler, self._iter = batch_sampler, iter(batch_sampler)
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._data_loader = data_loader  # which ends the pool when it is collected
        self._data_buffer: dict[int, AsyncResult[Any]] = {}
        self._sent_idx = self._rcvd_idx = 0
        for _ in range(prefetch):
            self._push_next()

    def _push_next(self) -> None:
        if (samples := next(self._iter, None)) is not None:
            task = samples, self._batchify_fn, self._dataset
            self._data_buffer[self._sent_idx] = self._worker_pool.apply_async(self._worker_fn, task)
            self._sent_idx += 1

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self._push_next()
        if (pending := self._data_buffer.pop(self._rcvd_idx, None)) is None:
            raise StopIteration
        self._rcvd_idx += 1
        pending.wait(self._timeout)
        if not pending.ready():
            raise TimeoutError(f"a worker gave no batch in {self._timeout} s; if it died, num_workers=0 may show why")
        batch = pickle.loads(pending.get()) if self._dataset is None else pending.get()
        return _as_in_context(batch, cpu_pinned(self._pin_device_id)) if self._pin_memory else batch

    next = __next__


def _keep_hints(ours: Callable[..., None], loader: DataLoader, *args: Any, **kwargs: Any) -> None:
    """Subclasses read them."""
    ours(loader, *args, **kwargs)
    given = inspect.signature(ours).bind(loader, *args, **kwargs).arguments
    vars(loader).update({f"_{name}": given[name] for name in ("pin_memory", "pin_device_id") if name in given})


def install() -> None:
    add(dataloader, ForkingPickler=ForkingPickler, ThreadPool=ThreadPool, _as_in_context=_as_in_context)
    add(dataloader, _MultiWorkerIter=_MultiWorkerIter, _worker_initializer=_worker_initializer)
    add(dataloader, _worker_fn=_worker_fn, _thread_worker_fn=_thread_worker_fn)
    add(DataLoader, _pin_memory=False, _pin_device_id=0, _worker_pool=None)
    around(DataLoader, "__init__")(_keep_hints)
    add(dataset, _LazyTransformDataset=dataset._Transformed, _TransformFirstClosure=dataset._OnFirst)
    add(image.image, _get_interp_method=_get_interp_method)
