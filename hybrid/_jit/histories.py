"""Each owner's histories of versions, and how those of a checkpoint find their owners in a resumed run.

A checkpoint is given a net and a trainer at most, but the weights also depend on owners that it is not given, such as a
hybridized loss, and those may be made only after the load. So a saved history waits until an owner like its own is
called, and of several alike, the first to be called gets the first.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hybrid._array import eager, trees
from hybrid._exec import history_records
from hybrid._exec.versions import Family, History, digest, history_in
from hybrid._formats.files import PathLike
from hybrid._jit.owners import Weight
from hybrid._jit.revision import Revision, clock
from hybrid_ir import Shape

# For "net" and "trainer", as far as a save or a load was given them: where each block or parameter lies in them.
Scope = Mapping[str, Mapping[Revision, str]]

_moments = itertools.count()
_everyone: weakref.WeakSet[Histories] = weakref.WeakSet()


class Identity(NamedTuple):
    """What an owner has in common with its like in another run."""

    kind: str
    name: str = ""  # automatic names depend on what else the process has made, so this only settles a tie
    parts: Sequence[Revision] = ()  # of itself and of its parameters
    shapes: Sequence[Shape] | None = None  # of its parameters, once they are all known

    @classmethod
    def of(cls, kind: str, name: str, revision: Revision | None, parameters: Sequence[Weight]) -> Identity:
        parts = [*([revision] if revision else []), *(parameter._revision for parameter in parameters)]
        are_known = all(parameter._has_shape for parameter in parameters)
        return cls(kind, name, parts, [parameter.shape or () for parameter in parameters] if are_known else None)

    def traits(self, scope: Scope) -> dict[str, str]:
        places = {key: next((found[x] for x in self.parts if x in found), "") for key, found in scope.items()}
        return {"kind": self.kind, **places, **({} if self.shapes is None else {"shapes": digest(self.shapes)})}

    def is_within(self, scope: Scope) -> bool:
        return any(part in found for found in scope.values() for part in self.parts)


@dataclass
class _Saved:
    name: str
    traits: dict[str, str]
    family: Family
    history: History
    # A bystander, such as the loss of an earlier run, must not take it from an owner of this run.
    taken_by: set[bool] = field(default_factory=set)


class _Resumption:
    """What the latest load has left for owners to take."""

    def __init__(self, saved: Sequence[_Saved] = (), scope: Scope | None = None) -> None:
        self.saved, self.scope = saved, scope or {}

    def take(self, family: Family, identity: Identity, is_bystander: bool) -> History | None:
        waiting = [x for x in self.saved if x.family == family and is_bystander not in x.taken_by]
        traits = identity.traits(self.scope) if waiting else {}
        alike = [x for x in waiting if all(traits.get(key, value) == value for key, value in x.traits.items())]
        if not alike:
            return None
        chosen = next((x for x in alike if x.name == identity.name), alike[0])
        chosen.taken_by.add(is_bystander)
        return History(chosen.history.recipes, chosen.history.largest)


_resumption = _Resumption()


class Histories:
    """Those of one owner, by family."""

    def __init__(self) -> None:
        self.identity = Identity("")
        self.born, self._used = next(_moments), -1
        self._table: dict[Family, History] = {}
        # When each was first called since the latest load. Until then, one that the load brought may take its place.
        self._first_called: weakref.WeakKeyDictionary[History, int] = weakref.WeakKeyDictionary()
        self._is_bystander = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Histories, (), history_records.encode_table(self._table)

    def __setstate__(self, state: Any) -> None:
        self._table = history_records.decode_table(state)

    def of(self, family: Family, identity: Identity) -> History:
        """For a call. Hold the clock's lock."""
        self.identity, self._used = identity, next(_moments)
        _everyone.add(self)
        history = history_in(self._table, family)
        if history not in self._first_called:
            history = self._table[family] = _resumption.take(family, identity, self._is_bystander) or history
            self._first_called[history] = self._used
        return history

    def _belongs(self, scope: Scope, run: Histories | None) -> bool:
        return self is run or self.identity.is_within(scope) or (run is not None and self._used > run.born)


def start_run() -> Histories:
    """Those of a new trainer. From now on it shows which owners are called, even on shapes that they know."""
    with clock.lock:
        clock.ticks += 1
        return Histories()


def snapshot(scope: Scope, run: Histories | None) -> dict[str, Any]:
    """As plain data: those of eager operators, of owners within `scope`, and of those called since `run` began."""
    with clock.lock:
        called = [
            (owner._first_called.get(history, -1), _Saved(owner.identity.name, traits, family, history))
            for owner in list(_everyone)
            if owner._belongs(scope, run) and (traits := owner.identity.traits(scope))
            for family, history in owner._table.items()
            if history.recipes
        ]
        saved = [entry for _, entry in sorted(called, key=lambda pair: pair[0])]
        if _resumption.scope and _overlap(_resumption.scope, scope):
            saved += [entry for entry in _resumption.saved if not entry.taken_by]
        owners = [{"name": x.name, "traits": x.traits, **history_records.encode(x.family, x.history)} for x in saved]
        return {"owners": owners, "operators": history_records.encode_table(eager.histories)}


def _overlap(one: Scope, other: Scope) -> bool:
    return any(not ours.keys().isdisjoint(theirs) for ours in one.values() for theirs in other.values())


def plan_restore(tree: Mapping[str, Any], scope: Scope, run: Histories | None, path: PathLike) -> Callable[[], None]:
    """Check the `snapshot` that a file holds under "versions", and return the function that restores it."""
    if "versions" not in tree:
        return lambda: None  # format 1
    try:
        match tree["versions"]:
            case {"owners": list(records), "operators": operators}:
                entries, table = list(map(_decode, records)), history_records.decode_table(operators)
            case _:
                raise history_records.damaged()
    except ValueError as error:
        raise trees.refusal(path, error) from None

    def commit() -> None:
        global _resumption
        with clock.lock:
            _resumption = _Resumption(entries, scope)
            for owner in list(_everyone):
                owner._first_called.clear()
                owner._is_bystander = not owner._belongs(scope, run)
                if not owner._is_bystander:
                    owner._table = {}
            eager.restore_histories(table)
            clock.ticks += 1

    return commit


def _decode(record: Any) -> _Saved:
    match record:
        case {"name": str(name), "traits": {"kind": _} as traits} if all(type(x) is str for x in traits.values()):
            return _Saved(name, dict(traits), *history_records.decode(record))
    raise history_records.damaged()
