"""The traces and the compiled programs of one hybridized block."""

from __future__ import annotations

import itertools
import warnings
from collections import deque
from collections.abc import Sequence
from typing import Any, Protocol

from hybrid._array.ndarray import NDArray
from hybrid._array.program import Program
from hybrid._jit.op_hook import OpHook
from hybrid._jit.recording import Recording, Signature, Traced
from hybrid._jit.revision import clock

MAX_PROGRAMS = 32
# Each program packs its own copy of the weights, so a large model keeps fewer.
MAX_WEIGHT_BYTES = 1 << 30
MIN_PROGRAMS = 4
WARN_AFTER = 24

calls = itertools.count()


class Hybridized(Protocol):
    _op_hook: OpHook | None

    @property
    def _label(self) -> str: ...

    def _apply_own_shape_rule(self, args: Sequence[Any]) -> None: ...

    def _input_names(self, count: int) -> Sequence[str] | None: ...

    def _forward_symbols(self, *args: Any) -> Any: ...


class Compiled:
    """A block for one signature. `run` takes and returns flat lists of arrays."""

    __slots__ = ("called", "pattern", "run", "signature", "traced", "weight_bytes")

    def __init__(self, traced: Traced, signature: Signature, name: str) -> None:
        weights = [parameter.data() for parameter in traced.parameters]
        self.run = Program(NDArray, traced.graph, traced.draws, len(weights), name=name).with_weights(weights)
        self.traced, self.pattern, self.signature = traced, traced.pattern, signature
        self.weight_bytes = sum(weight._data.nbytes for weight in weights)
        self.called = next(calls)


class Cache:
    """`programs` can be used without a check or a lock while `ticks` is that of the clock."""

    def __init__(self) -> None:
        self.ticks = -1
        self.programs: dict[Any, Compiled] = {}
        self._recordings: deque[Recording] = deque(maxlen=MAX_PROGRAMS)
        self._dropped: Signature | None = None
        self._builds = 0

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a block compiles again, as native code cannot be copied."""
        return Cache, ()

    def find(self, block: Hybridized, key: Any, arguments: Sequence[Any]) -> Compiled:
        with clock.lock:
            self._refresh()
            if key not in self.programs:
                signature = Signature.of(arguments)
                block._apply_own_shape_rule(arguments)
                recording, hook = self.recording(block, signature), block._op_hook
                traced = (hook.widen(recording) if hook else recording).lower(signature)
                program = Compiled(traced, signature, block._label)
                if hook:
                    program.run = hook.report(recording, program.run)
                self._admit(key, program)
                self._builds += 1
                if self._builds == WARN_AFTER:
                    warnings.warn(
                        f"{block._label} has been compiled {WARN_AFTER} times, once for each new input shape, dtype "
                        "or plain argument. Pad inputs to a few shapes, pass changing numbers as arrays, or call "
                        "hybridize(False)",
                        stacklevel=4,
                    )
            return self.programs[key]

    def recording(self, block: Hybridized, signature: Signature) -> Recording:
        for recording in self._recordings:
            if recording.fits(signature):
                return recording
        self._recordings.append(
            Recording(signature, block._input_names(len(signature.types))).run(block._forward_symbols)
        )
        return self._recordings[-1]

    def latest(self) -> Signature | None:
        """The signature of the latest call."""
        self._refresh()
        return self._latest()

    def _latest(self) -> Signature | None:
        newest = max(self.programs.values(), key=lambda program: program.called, default=None)
        return newest.signature if newest else self._dropped

    def _refresh(self) -> None:
        """Drop whatever was built from something that has since changed."""
        ticks = clock.ticks
        if self.ticks != ticks:
            kept = [recording for recording in self._recordings if recording.blocks.is_current()]
            if not all(program.traced.is_current() for program in self.programs.values()):
                self._dropped, self.programs = self._latest(), {}
                # What the code read of a value may have followed from a parameter's dtype.
                kept = [recording for recording in kept if not recording.asked & {"dtype", "parameter"}]
            self._recordings, self.ticks = deque(kept, MAX_PROGRAMS), ticks

    def _admit(self, key: Any, program: Compiled) -> None:
        limit = min(MAX_PROGRAMS, max(MIN_PROGRAMS, MAX_WEIGHT_BYTES // max(program.weight_bytes, 1)))
        while len(self.programs) >= limit:
            del self.programs[min(self.programs, key=lambda key: self.programs[key].called)]
        self.programs[key] = program
