"""The built-in key-value store, in one process or over the ranks of an MPI job."""

import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from hybrid._array.sparse.arrays import RowSparseNDArray
from hybrid._array.sparse.forms import retained
from hybrid._base import modes
from hybrid._formats.files import PathLike
from hybrid.base import MXNetError
from hybrid.kvstore import _mpi
from hybrid.kvstore._sums import add_into, copy_into
from hybrid.kvstore.base import KVStoreBase
from hybrid.ndarray.ndarray import NDArray
from hybrid.optimizer import Optimizer, Updater
from hybrid.optimizer._base import like_gradient

__all__ = ["KVStore", "create"]

_Key = int | str
_Keys = _Key | Sequence[_Key]

# MXNet's names differ in where a GPU's arrays are summed.
_LOCAL_TYPES = ("local", "device", "nccl", "local_allreduce_cpu", "local_allreduce_device", "local_update_cpu")
_MPI_TYPES = ("mpi", "dist", "dist_sync", "dist_device", "dist_device_sync", "dist_sync_device")


def _paired(key: Any, value: Any, argument: str) -> list[tuple[_Key, NDArray]]:
    """Each array of `value` with its key. A key has an array or a list of them."""
    if isinstance(key, list | tuple):
        if not isinstance(value, list | tuple) or len(key) != len(value):
            raise ValueError(f"for {len(key)} keys, {argument} must be a list of that length")
        return [pair for one, its in zip(key, value, strict=True) for pair in _paired(one, its, argument)]
    if not isinstance(key, int | np.integer | str):
        raise TypeError(f"a key must be an integer or a string, not {key!r}")
    arrays = value if isinstance(value, list | tuple) else [value]
    if not arrays or not all(isinstance(array, NDArray) for array in arrays):
        raise TypeError(f"{argument} must be an NDArray or a list of them for the key {key!r}, not {value!r:.100}")
    return [(key if isinstance(key, str) else int(key), array) for array in arrays]


def _flattened(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _flattened(item)] if isinstance(value, list | tuple) else [value]


def _copy_of(array: NDArray) -> NDArray:
    if not array._is_sparse:
        return like_gradient(array, array.asnumpy())
    copy = array.detach().copy()
    if copy.stype == "row_sparse":
        copy._table()  # sums and updates go by its rows
    return copy


class KVStore(KVStoreBase):
    """Arrays by key, an integer or a string. Make one with `create`.

    Each method takes a key with an array or a list of arrays, or a list of keys with one of those for each. Under
    MPI, all ranks must `init` and `push` the same keys in the same order. `priority` is a hint that changes nothing.
    """

    def __init__(self, name: str = "local") -> None:
        self._type = name.lower()
        if self._type.startswith("dist") and "async" in self._type:
            raise ValueError(f"the kvstore {name!r} needs parameter servers, which hybrid lacks; use 'dist_sync'")
        if self._type not in (*_LOCAL_TYPES, *_MPI_TYPES):
            known = ", ".join(map(repr, ["local", "device", "mpi", "dist_sync", *self.kv_registry]))
            raise ValueError(f"kvstore must be one of {known}, not {name!r}")
        self._ranks = _mpi.join() if self._type in _MPI_TYPES else None
        self._values: dict[_Key, NDArray] = {}
        self._updater: Callable[[_Key, NDArray, NDArray], object] | None = None

    @property
    def type(self) -> str:
        return self._type

    @property
    def rank(self) -> int:
        return self._ranks.rank if self._ranks else 0

    @property
    def num_workers(self) -> int:
        return self._ranks.size if self._ranks else 1

    def is_capable(self, capability: str) -> bool:
        if capability.lower() != self.OPTIMIZER:
            raise ValueError(f"the only capability is {self.OPTIMIZER!r}, not {capability!r}")
        return True

    def init(self, key: _Keys, value: Any) -> None:
        """Store a copy of `value`, or of rank 0's, under a new key."""
        added: dict[_Key, NDArray] = {}
        for name, array in _paired(key, value, "value"):
            if name in self._values or name in added:
                raise MXNetError(f"the key {name!r} is initialized twice; it takes one array, once")
            added[name] = _copy_of(array)
        if self._ranks:
            for name, array in added.items():
                self._ranks.broadcast(f"the key {name!r}", array)
        self._values |= added

    def push(self, key: _Keys, value: Any, priority: int = 0) -> None:
        """Sum the arrays of each key, over all ranks. That replaces the stored value, or is its gradient."""
        totals: dict[_Key, NDArray] = {}
        for name, array in self._checked(key, value, "value"):
            if name in totals:
                add_into(totals[name], [array])
            else:
                totals[name] = _copy_of(array)
        if self._ranks:
            self._ranks.sum_gradients(list(totals.values()))
        with modes.Scope(False, None):
            for name, total in totals.items():
                if self._updater is None:
                    self._values[name] = total
                else:
                    self._updater(name, total, self._values[name])

    def pull(self, key: _Keys, out: Any = None, priority: int = 0, ignore_sparse: bool = True) -> None:
        """Copy the value of each key to its arrays in `out`. With `ignore_sparse`, sparse ones are left alone."""
        for name, array in self._checked(key, out, "out"):
            if ignore_sparse and array._is_sparse:
                message = f"pull skips the sparse out of the key {name!r}; use row_sparse_pull or ignore_sparse=False"
                warnings.warn(message, stacklevel=2)
            else:
                copy_into([array], self._values[name])

    def row_sparse_pull(self, key: _Keys, out: Any = None, priority: int = 0, row_ids: Any = None) -> None:
        """Make each row-sparse array in `out` hold the rows `row_ids` of its key's value, and no others.

        `row_ids` is one array for all of them, or has one for each. Its numbers may repeat, in any order.
        """
        targets = self._checked(key, out, "out")
        ids = _flattened(row_ids)
        if not all(isinstance(numbers, NDArray) for numbers in ids):
            raise TypeError(f"row_ids must be an NDArray or a list of them, not {row_ids!r:.100}")
        if len(ids) not in (1, len(targets)):
            raise ValueError(f"out has {len(targets)} arrays, but row_ids {len(ids)}")
        copies = []
        for (name, array), numbers in zip(targets, itertools.cycle(ids)):
            if not isinstance(array, RowSparseNDArray):
                raise MXNetError(f"out must be row-sparse for the key {name!r}, not {array.stype!r}; use pull")
            # A module's store holds the very weight that it trains, which must keep its other rows.
            if array._storage is not (value := self._values[name])._storage:
                copies.append((array, RowSparseNDArray(retained(value, numbers.asnumpy()))))
        with modes.Scope(False, None):
            for array, rows in copies:
                rows.copyto(array)

    def pushpull(self, key: _Keys, value: Any, out: Any = None, priority: int = 0) -> None:
        """`push`, and then `pull` into `out` or else into `value`."""
        out = value if out is None else out
        self._checked(key, out, "out")
        self.push(key, value)
        self.pull(key, out, ignore_sparse=False)

    def broadcast(self, key: _Keys, value: Any, out: Any, priority: int = 0) -> None:
        """`init`, and then `pull`."""
        self.init(key, value)
        self.pull(key, out, ignore_sparse=False)

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """Let `optimizer` update the stored values by what is pushed. Under MPI, each rank runs its own."""
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"optimizer must be an Optimizer, not a {optimizer.__class__.__name__}")
        self._set_updater(Updater(optimizer))

    def set_gradient_compression(self, compression_params: Mapping[str, Any]) -> None:
        """Refuses every type but 'none'."""
        if compression_params.get("type") != "none":
            raise MXNetError(f"gradients are never compressed, so compression_params cannot be {compression_params}")

    def save_optimizer_states(self, fname: PathLike, dump_optimizer: bool = False) -> None:
        """Write the optimizer's states, and with `dump_optimizer` its settings and progress."""
        self._optimizing()._save(fname, dump_optimizer)

    def load_optimizer_states(self, fname: PathLike) -> None:
        self._optimizing()._load(fname)

    def _set_updater(self, updater: Callable[[_Key, NDArray, NDArray], object]) -> None:
        """`updater(key, pushed, stored)` writes to `stored` at each push."""
        self._updater = updater

    def _barrier(self) -> None:
        if self._ranks:
            self._ranks.barrier()

    def _optimizing(self) -> Updater:
        if not isinstance(self._updater, Updater):
            raise MXNetError("the store has no optimizer, and so no states; call set_optimizer first")
        return self._updater

    def _checked(self, key: _Keys, value: Any, argument: str) -> list[tuple[_Key, NDArray]]:
        pairs = _paired(key, value, argument)
        for name, array in pairs:
            if name not in self._values:
                raise MXNetError(f"the store has no key {name!r}; call init first")
            if array.shape != (shape := self._values[name].shape):
                raise MXNetError(f"the key {name!r} has the shape {shape}, but {argument} {array.shape}")
        return pairs


def create(name: str = "local") -> KVStoreBase:
    """A new store: 'local' or 'device' for one process, 'dist_sync' or 'mpi' for an MPI job, or a registered one."""
    if not isinstance(name, str):
        raise TypeError(f"the name of a kvstore must be a string, not {name!r}")
    registered = KVStoreBase.kv_registry.get(name.lower())
    return registered() if registered else KVStore(name)


def _as_store(kvstore: str | KVStoreBase | None) -> KVStoreBase | None:
    """What a `kvstore` argument stands for."""
    if kvstore is None or isinstance(kvstore, KVStoreBase):
        return kvstore
    if not isinstance(kvstore, str):
        raise ValueError(f"kvstore must be a store, its name or None, not {kvstore!r}")
    return create(kvstore)
