"""What a key-value store must offer to `Trainer`, and the registry of users' own."""

from __future__ import annotations

from typing import Any, ClassVar, TypeVar

from hybrid._formats.files import PathLike
from hybrid.kvstore._mpi import Ranks
from hybrid.optimizer import Optimizer

__all__ = ["KVStoreBase"]

_Subclass = TypeVar("_Subclass", bound="type[KVStoreBase]")


class KVStoreBase:
    """The base of a store of your own. `Trainer` calls its `broadcast` for each weight and `pushpull` at each step."""

    OPTIMIZER: ClassVar[str] = "optimizer"
    kv_registry: ClassVar[dict[str, type[KVStoreBase]]] = {}
    _ranks: Ranks | None = None  # the MPI job that it spans

    @staticmethod
    def register(klass: _Subclass) -> _Subclass:
        """A class decorator that lets `create` and `Trainer` find a store by its name, in any case."""
        if not isinstance(klass, type):
            raise TypeError(f"register takes a class, not {klass!r}")
        KVStoreBase.kv_registry[klass.__name__.lower()] = klass
        return klass

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Write rank 0's `value` to `out`, an array or a list of them, on every rank."""
        raise self._undefined("broadcast")

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Write the sum of the arrays of `value`, over all ranks, to `out` or else back to `value`."""
        raise self._undefined("pushpull")

    def is_capable(self, capability: str) -> bool:
        """Whether it has `capability`. The only one is `OPTIMIZER`, for `set_optimizer`."""
        raise self._undefined("is_capable")

    def set_optimizer(self, optimizer: Optimizer) -> None:
        raise self._undefined("set_optimizer")

    def save_optimizer_states(self, fname: PathLike, dump_optimizer: bool = False) -> None:
        raise self._undefined("save_optimizer_states")

    def load_optimizer_states(self, fname: PathLike) -> None:
        raise self._undefined("load_optimizer_states")

    @property
    def type(self) -> str:
        raise self._undefined("type")

    @property
    def rank(self) -> int:
        raise self._undefined("rank")

    @property
    def num_workers(self) -> int:
        raise self._undefined("num_workers")

    def _undefined(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{self.__class__.__name__} does not define {name}")
