"""Device contexts. A GPU can be named, but data lives on the CPU only."""

from __future__ import annotations

import operator
import os
import threading
from typing import ClassVar, NamedTuple

from hybrid._base.errors import MXNetError


class Context:
    """A device, such as `cpu(0)`. In a `with` block it is where this thread's new arrays go."""

    devtype2str: ClassVar[dict[int, str]] = {1: "cpu", 2: "gpu", 3: "cpu_pinned", 5: "cpu_shared"}
    devstr2type: ClassVar[dict[str, int]] = {name: code for code, name in devtype2str.items()}

    def __init__(self, device_type: str | Context, device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_id, device_type = device_type.device_id, device_type.device_type
        if device_type not in self.devstr2type:
            raise ValueError(f"device_type must be one of {', '.join(self.devstr2type)}, not {device_type!r}")
        self.device_typeid: int = self.devstr2type[device_type]
        self.device_id: int = operator.index(device_id)

    @property
    def device_type(self) -> str:
        return self.devtype2str[self.device_typeid]

    def __hash__(self) -> int:
        return hash((self.device_typeid, self.device_id))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Context):
            return False
        return self.device_id == other.device_id and self.device_typeid == other.device_typeid

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> Context:
        _scopes.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.stack.pop()

    def empty_cache(self) -> None:
        """Release the memory that a GPU keeps for reuse. A CPU context has none."""


_CPU = Context("cpu")


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack = [_CPU]


_scopes = _Scopes()


class _Gpus(NamedTuple):
    """The GPUs that the CPU stands in for."""

    counted: int  # by `num_gpus`
    usable: int


_gpus = _Gpus(0, 0)
# A script that takes all the GPUs that there are runs fastest on one. A script that names them may name those of a
# large machine, and one that tries each in turn must come to an end.
_ANY_MACHINE = _Gpus(counted=1, usable=8)


def _stand_in_for_gpus(count: bool | int) -> None:
    global _gpus
    _gpus = _ANY_MACHINE if count is True else _Gpus(count, count)


def cpu(device_id: int = 0) -> Context:
    """The CPU. Every `device_id` stands for the same cores and the same memory."""
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    """Ordinary CPU memory, under the name that MXNet gives to memory set aside for a GPU."""
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    """The name of a GPU. Placing data there raises MXNetError, unless `gpu_as_cpu` lets the CPU stand in for it."""
    return Context("gpu", device_id)


def num_gpus() -> int:
    """0, unless `gpu_as_cpu` lets the CPU stand in for some."""
    return _gpus.counted


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """The free and the total bytes of a GPU. Under `gpu_as_cpu` they are the machine's, and otherwise it raises."""
    _resolve(gpu(device_id))
    page = os.sysconf("SC_PAGE_SIZE")
    return page * os.sysconf("SC_AVPHYS_PAGES"), page * os.sysconf("SC_PHYS_PAGES")


def current_context() -> Context:
    """The context of this thread's innermost `with context:` block, or `cpu(0)`."""
    return _scopes.stack[-1]


def _no_gpu(context: Context) -> MXNetError:
    if _gpus.usable:
        return MXNetError(
            f"cannot use {context}: the CPU stands in for GPUs up to {gpu(_gpus.usable - 1)}; "
            "for more, give --num-gpus N or gpu_as_cpu=N"
        )
    return MXNetError(
        f"cannot use {context}: hybrid is a CPU framework; use mx.cpu(), or let the CPU stand in for GPUs with "
        "`hybrid-tools run --gpu-as-cpu` or hybrid.compat.install(gpu_as_cpu=True)"
    )


def _is_missing(context: Context) -> bool:
    return context.device_type == "gpu" and not 0 <= context.device_id < _gpus.usable


def _resolve(context: Context | None) -> Context:
    """Where data goes, given a `ctx` argument."""
    context = _scopes.stack[-1] if context is None else context
    if not isinstance(context, Context):
        raise TypeError(f"ctx must be a Context such as mx.cpu(), not {context!r}")
    if context is not _CPU and _is_missing(context):
        raise _no_gpu(context)
    return context
