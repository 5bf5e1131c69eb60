"""Whether this thread records, whether it trains, and whether it follows NumPy."""

import threading


class _Modes(threading.local):
    recording = False
    training = False
    # Whether `()` and 0 mean what they say in a shape, so that -1 is the unknown extent.
    np_shape = False
    # Whether new parameters and batches are `np.ndarray`s.
    np_array = False
    # Whether the running layer was given `np.ndarray`s, and works on classic views of them.
    in_classic_layer = False
    # Whether the innermost block that is being traced has a plain `forward`, and no `hybrid_forward`.
    in_traced_forward = False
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


class Setting:
    """Gives the mode of that name a value inside a `with` block."""

    def __init__(self, name: str, value: bool) -> None:
        self._name, self._value = name, value
        self._outer: list[bool] = []

    def __enter__(self) -> None:
        self._outer.append(getattr(current, self._name))
        setattr(current, self._name, self._value)

    def __exit__(self, *exception: object) -> None:
        setattr(current, self._name, self._outer.pop())
