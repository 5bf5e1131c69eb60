"""The traces and the compiled programs of one block, TrainStep or executor."""

import itertools
import warnings
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, Protocol, TypeVar

import hybrid_ir as ir
from hybrid._array.ndarray import NDArray
from hybrid._exec.versions import Choice, Declared, Family, History, Recipe, digest
from hybrid._graph.origin import user_stacklevel
from hybrid._jit import reasons
from hybrid._jit.dynamic import Dynamic
from hybrid._jit.histories import Histories, Identity
from hybrid._jit.revision import Snapshot, clock
from hybrid._jit.signature import CallSignature, Key
from hybrid._ops import mixed_precision
from hybrid_ir import collector

MAX_PROGRAMS = 512
MAX_CALLS = 1024
WARN_AFTER = 24

# It takes the arrays, and the values of the program's named sizes.
FlatCall = Callable[[Sequence[NDArray], Sequence[int]], list[NDArray]]
ticket = itertools.count()


class Specialization:
    """What an owner has built from one recipe. It is stale once one of `snapshots` is, or `contrib.amp` switches."""

    __slots__ = ("called", "has_run", "selection", "sizes", "snapshots")

    def __init__(self, sizes: ir.Sizes | None, snapshots: Sequence[Snapshot] = ()) -> None:
        self.sizes, self.snapshots, self.selection = sizes, snapshots, mixed_precision.selection
        self.called, self.has_run = next(ticket), False

    def is_current(self) -> bool:
        return self.selection == mixed_precision.selection and all(x.is_current() for x in self.snapshots)


class _Reusable(Protocol):
    """A trace. The class itself is built on Symbol, whose executors use this cache."""

    @property
    def is_tied(self) -> bool: ...

    def fits(self, signature: CallSignature, varies: bool) -> bool: ...

    def is_current(self) -> bool: ...


Built = TypeVar("Built", bound=Specialization)
Recorded = TypeVar("Recorded", bound=_Reusable)


class Call(Generic[Built]):
    """The program for one signature, and the values of its sizes there."""

    __slots__ = ("called", "key", "program", "sizes")

    def __init__(self, key: Key, program: Built, sizes: Sequence[int]) -> None:
        self.key, self.program, self.sizes, self.called = key, program, sizes, next(ticket)


class Builder(Generic[Built]):
    """What a cache needs of its owner for a call that it does not know."""

    label: str  # for warnings
    dynamic: Dynamic = None

    def identity(self) -> Identity:
        raise NotImplementedError

    def naming(self, signature: CallSignature) -> tuple[Sequence[str], Declared]:
        """The names of the inputs, and the sizes that were declared for them."""
        raise NotImplementedError

    def build(self, signature: CallSignature, recipe: Recipe) -> Built:
        """`signature` has the shapes of `recipe`."""
        raise NotImplementedError


class Cache(Generic[Built]):
    """The most recently used programs. `histories` say which of them serves a call, and outlast them all.

    `calls` can be read without a check or a lock while `ticks` is that of the clock. Its keys are those of signatures,
    each paired with its `variant` if there is one: whatever else of the owner's a program depends on.
    """

    def __init__(self, histories: Histories | None = None) -> None:
        self.histories = histories or Histories()
        self.ticks = -1
        self.calls: dict[Hashable, Call[Built]] = {}
        self.programs: dict[Hashable, Built] = {}
        self._families: dict[Hashable, History] = {}
        self._recordings: deque[Any] = deque(maxlen=MAX_PROGRAMS)
        self._latest: Key | None = None
        self._latest_called = self._called_by_keyword = -1
        self._compiles = 0

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the owner compiles the same versions again, as native code cannot be copied."""
        return Cache, (self.histories,)

    def get(self, key: Key, variant: Hashable = None) -> Call[Built] | None:
        if self.ticks != clock.ticks:
            self._refresh()
        if call := self.calls.get(key if variant is None else (key, variant)):
            call.called = next(ticket)
        return call

    def obtain(self, key: Key, builder: Builder[Built], variant: Hashable = None) -> Call[Built]:
        """What a call runs, built once even if several threads ask."""
        with clock.lock:
            if call := self.get(key, variant):
                return call
            with collector.paused():
                choice = self._choose(key, builder, variant, History.choose)
            if len(self.calls) >= MAX_CALLS:
                self._forget_calls()
            call = self.calls[key if variant is None else (key, variant)] = Call(key, choice.version, choice.values)
            if not call.program.has_run:
                call.program.has_run = True
                self._compiles += 1
                if self._compiles == WARN_AFTER:
                    advice = reasons.for_compiling_again(choice, builder.dynamic)
                    message = f"{builder.label} has been compiled {WARN_AFTER} times{advice}"
                    warnings.warn(message, stacklevel=user_stacklevel())
            return call

    def preview(self, key: Key, builder: Builder[Built]) -> Choice[Built]:
        """The version that a call would run. Looking changes what no later call runs."""
        with clock.lock:
            self._refresh()
            return self._choose(key, builder, None, History.preview)

    def _choose(
        self, key: Key, builder: Builder[Built], variant: Hashable, choose: Callable[..., Choice[Built]]
    ) -> Choice[Built]:
        shapes, others = CallSignature.split(key)

        def build(recipe: Recipe) -> Built:
            if (program := self.programs.get((others, variant, recipe))) is None:
                signature = CallSignature.from_key(key)
                if recipe.shapes != shapes and builder.identity().shapes is None:
                    builder.build(signature, Recipe(shapes))  # deferred parameters take their shapes from this call
                program = builder.build(signature.with_shapes(recipe.shapes), recipe)
                self._make_room()
                self.programs[others, variant, recipe] = program
                self.histories.identity = builder.identity()  # deferred parameters now have their shapes
            return program

        if builder.dynamic is False:
            return Choice(Recipe(shapes), build(Recipe(shapes)))
        family = others, *map(len, shapes)
        if (history := self._families.get(family)) is None:
            name = Family(digest((others, builder.dynamic)), tuple(map(len, shapes)))
            history = self._families[family] = self.histories.of(name, builder.identity())
        return choose(history, shapes, build, lambda: builder.naming(CallSignature.from_key(key)))

    def recording(self, signature: CallSignature, varies: bool, record: Callable[[], Recorded]) -> Recorded:
        """A kept trace that fits, or else a new one. Hold the clock's lock until it has been lowered."""
        self._refresh()
        kept: Recorded | None = next((x for x in self._recordings if x.fits(signature, varies)), None)
        if kept is None:
            kept = record()
            if not kept.is_tied:
                self._recordings.append(kept)
        return kept

    def latest(self) -> CallSignature | None:
        """The signature of the latest call, even if its program has gone stale."""
        with clock.lock:
            self._note_calls()
            return None if self._latest is None else CallSignature.from_key(self._latest)

    def note_keywords(self) -> None:
        """The call just made gave an array by keyword, which its signature does not show."""
        self._called_by_keyword = next(ticket)

    def latest_has_keywords(self) -> bool:
        with clock.lock:
            self._note_calls()
            return self._called_by_keyword > self._latest_called

    def _note_calls(self) -> None:
        """A call stamps its own entry only, so what follows from the stamps is worked out when it is needed."""
        for call in sorted(self.calls.values(), key=lambda call: call.called):
            call.program.called = self._latest_called = call.called
            self._latest = call.key

    def _forget_calls(self) -> None:
        self._note_calls()
        self.calls, self._families = {}, {}

    def _make_room(self) -> None:
        if len(self.programs) >= MAX_PROGRAMS:
            self._note_calls()
            oldest = self.programs.pop(min(self.programs, key=lambda key: self.programs[key].called))
            self.calls = {key: call for key, call in self.calls.items() if call.program is not oldest}

    def _refresh(self) -> None:
        """Drop whatever was built from something that has since changed. The programs of one owner go together."""
        with clock.lock:
            if self.ticks == clock.ticks:
                return
            self._forget_calls()  # a checkpoint may have brought other histories
            if not all(program.is_current() for program in self.programs.values()):
                self.programs = {}
            self._recordings = deque((x for x in self._recordings if x.is_current()), MAX_PROGRAMS)
            self.ticks = clock.ticks
