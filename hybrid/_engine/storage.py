"""What an array shares with its views: the knowledge of when their memory changed."""

from typing import Any


class _Epoch:
    """Moves whenever a watched storage changes, so that one comparison vouches for any number of weights."""

    def __init__(self) -> None:
        self.value = 0


epoch = _Epoch()


class Storage:
    """Every array makes one, so the fields have class defaults and there is no constructor to run."""

    version = 0
    # How many holders outside this package can write the memory unnoticed. With any, it always counts as changed.
    loans = 0
    watched = False
    holds_gradient = False
    # The last binding of an operator to these weights. It lives here so that it dies with them.
    packed: Any = None

    def touch(self) -> None:
        """Call this after writing the memory."""
        self.version += 1
        if self.watched:
            self.packed = None
            epoch.value += 1

    def lend(self) -> None:
        self.loans += 1
        self.touch()

    def take_back(self) -> None:
        self.touch()
        self.loans -= 1
