"""The alias in the processes that `multiprocessing` starts afresh, by "spawn" or "forkserver"."""

import multiprocessing.spawn
from collections.abc import Callable
from typing import Any


class _CallWhenUnpickled:
    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def pass_on(install: Callable[[], None]) -> None:
    """Have each such process call `install` before it imports the program."""
    describe_parent = multiprocessing.spawn.get_preparation_data

    def with_alias(name: str) -> dict[str, Any]:
        # A worker unpickles this before all else. It may need the parent's path to find hybrid.
        data = describe_parent(name)
        set_path = _CallWhenUnpickled(multiprocessing.spawn.prepare, {"sys_path": data["sys_path"]})
        return data | {"hybrid_alias": (set_path, _CallWhenUnpickled(install))}

    multiprocessing.spawn.get_preparation_data = with_alias
    # By default the server imports the program too, and nothing can run there before that.
    multiprocessing.set_forkserver_preload([])
