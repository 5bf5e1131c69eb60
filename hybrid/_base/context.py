"""Device contexts. A GPU can be named, but data lives on the CPU only."""

from __future__ import annotations

import operator
import threading
from typing import ClassVar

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


def cpu(device_id: int = 0) -> Context:
    """The CPU. Every `device_id` stands for the same cores and the same memory."""
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    """Ordinary CPU memory, under the name that MXNet gives to memory set aside for a GPU."""
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    """The name of a GPU. Placing data there raises MXNetError."""
    return Context("gpu", device_id)


def num_gpus() -> int:
    """Always 0."""
    return 0


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """Always raises MXNetError, as there is no GPU."""
    raise _no_gpu(gpu(device_id))


def current_context() -> Context:
    """The context of this thread's innermost `with context:` block, or `cpu(0)`."""
    return _scopes.stack[-1]


def _no_gpu(context: Context) -> MXNetError:
    return MXNetError(f"cannot use {context}: hybrid is a CPU framework; use mx.cpu()")


def _resolve(context: Context | None) -> Context:
    """Where data goes, given a `ctx` argument."""
    context = _scopes.stack[-1] if context is None else context
    if not isinstance(context, Context):
        raise TypeError(f"ctx must be a Context such as mx.cpu(), not {context!r}")
    if context.device_type == "gpu":
        raise _no_gpu(context)
    return context
