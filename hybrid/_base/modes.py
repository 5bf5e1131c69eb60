"""Whether this thread records, and whether it trains."""

import threading


class _Modes(threading.local):
    recording = False
    training = False
    # While a block is traced, what its code asked about: the trace holds only for the answers that it got.
    asked: set[str] | None = None


current = _Modes()


class Scope:
    """Sets the modes inside a `with` block. None leaves one as it is."""

    def __init__(self, recording: bool | None, training: bool | None) -> None:
        self._recording, self._training = recording, training
        self._outer: list[tuple[bool, bool]] = []

    def __enter__(self) -> None:
        self._outer.append((current.recording, current.training))
        if self._recording is not None:
            current.recording = bool(self._recording)
        if self._training is not None:
            current.training = bool(self._training)

    def __exit__(self, *exception: object) -> None:
        current.recording, current.training = self._outer.pop()
