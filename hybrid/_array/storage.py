"""What an array shares with its views: the knowledge of when their memory changed."""

import weakref
from collections.abc import Sequence
from typing import Any, Protocol

from hybrid._exec import memory
from hybrid_ir import Array, forks


class Watcher(Protocol):
    def expire(self) -> None: ...


class Version:
    """Stands for a storage's content until its next write."""

    def __init__(self) -> None:
        self.watchers: weakref.WeakSet[Watcher] = weakref.WeakSet()


# Over all keepers and watchers: threads may write and record different rows of one array.
_lock = forks.new_lock()

# By an array's id: that array, its copy and the copy's storage.
_Copies = dict[int, tuple[Array, Array, "Storage"]]


class Storage:
    """Every array makes one, so the fields have class defaults and there is no constructor to run."""

    version: Version | None = None  # made when it is first watched
    # How many holders outside this package can write the memory unnoticed. With any, it always counts as changed.
    loans = 0
    holds_gradient = False
    # The last binding of an operator to these weights. It lives here so that it dies with them.
    binding: Any = None
    # A list, since making a WeakSet would cost a small operator a tenth of its time.
    keepers: "list[weakref.ref[Kept]] | None" = None
    _sweep_at = 16

    def add_keeper(self, reference: "weakref.ref[Kept]") -> None:
        if self.keepers is None:
            self.keepers = [reference]
            return
        self.keepers.append(reference)
        if len(self.keepers) > self._sweep_at:
            self.keepers = [other for other in self.keepers if other()]
            self._sweep_at = max(2 * len(self.keepers), Storage._sweep_at)

    def before_write(self) -> None:
        """Whoever still needs the present content gets a copy of it."""
        if self.keepers is not None:
            with _lock:
                copies: _Copies = {}
                for reference in self.keepers or ():
                    if keeper := reference():
                        keeper.move_out_of(self, copies)
                self.keepers = None

    def after_write(self) -> None:
        if self.version is not None:
            with _lock:
                ended, self.version, self.binding = self.version, None, None
                for watcher in list(ended.watchers) if ended else ():
                    watcher.expire()

    def watch(self, watcher: Watcher) -> Version | None:
        """Expire `watcher` at the next write. Lent memory has no version, and expires it at once."""
        with _lock:
            if self.loans:
                watcher.expire()
                return None
            version = self.version = self.version or Version()
            version.watchers.add(watcher)
            return version

    def __enter__(self) -> None:
        """The memory may be written inside the `with` block."""
        self.before_write()

    def __exit__(self, *exception: object) -> None:
        self.after_write()

    def lend(self) -> None:
        with self:
            self.loans += 1

    def take_back(self) -> None:
        self.after_write()
        self.loans -= 1


class Kept:
    """Arrays as they are now, for a backward pass. Each is copied only when its memory is about to be written."""

    def __init__(self, values: Sequence[Array], storages: Sequence[Storage], read: Sequence[int]) -> None:
        """Only the arrays at the positions `read` are looked after."""
        self.values, self.storages = [*values], [*storages]
        if not read:
            return
        with _lock:
            for at in read:
                if (storage := storages[at]).loans:
                    self.move_out_of(storage, {})
                else:
                    storage.add_keeper(weakref.ref(self))

    def move_out_of(self, storage: Storage, copies: _Copies) -> None:
        for at, value in enumerate(self.values):
            if self.storages[at] is storage:
                if id(value) not in copies:
                    copies[id(value)] = value, memory.copy(value), Storage()
                _, self.values[at], self.storages[at] = copies[id(value)]
                # A `Function` may write to the copy in turn.
                self.storages[at].add_keeper(weakref.ref(self))
