"""MXNet's private names for datasets and loaders."""

from multiprocessing.pool import ThreadPool
from multiprocessing.reduction import ForkingPickler
from typing import Any

from hybrid._compat.adding import add
from hybrid._jit.nesting import map_values
from hybrid.context import Context
from hybrid.gluon.data import DataLoader, dataloader
from hybrid.ndarray import NDArray


def _as_in_context(data: Any, ctx: Context) -> Any:
    return map_values(lambda item: item.as_in_context(ctx) if isinstance(item, NDArray) else item, data)


def install() -> None:
    add(dataloader, ForkingPickler=ForkingPickler, ThreadPool=ThreadPool, _as_in_context=_as_in_context)
    # Subclasses read these, and our loader pins nothing.
    add(DataLoader, _pin_memory=False, _pin_device_id=0, _worker_pool=None)
