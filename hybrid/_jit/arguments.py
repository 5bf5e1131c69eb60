"""The arguments of a call as one tuple, which is the same however the call was spelled.

All that can go by position does. The rest is the tuple's last item, a `Keywords`.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from hybrid._base.errors import MXNetError, printable
from hybrid._jit import naming, nesting
from hybrid._jit.nesting import Keywords, Pattern

Arguments = tuple[Any, ...]


def joined(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    return (*args, Keywords(kwargs)) if kwargs else tuple(args)


def split(arguments: Sequence[Any]) -> tuple[Sequence[Any], Mapping[str, Any]]:
    return (arguments[:-1], arguments[-1]) if arguments and type(arguments[-1]) is Keywords else (arguments, {})


def call_with(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    args, kwargs = split(arguments)
    return function(*args, **kwargs)


class _Declared(NamedTuple):
    positional: tuple[str, ...] = ()
    named: tuple[str, ...] = ()  # those that a keyword can give
    required: tuple[str, ...] = ()
    plain_defaults: Mapping[str, Any] = {}
    takes_more: bool = False
    takes_any_keyword: bool = False


# Reading a signature takes longer than a call of a small block.
_known: weakref.WeakKeyDictionary[Callable[..., Any], dict[int, _Declared]] = weakref.WeakKeyDictionary()


def _declared(function: Callable[..., Any], skip: int) -> _Declared:
    if not inspect.isfunction(defined := getattr(function, "__func__", function)):
        return _read(function, skip)
    skip += defined is not function
    if skip not in (known := _known.get(defined) or _known.setdefault(defined, {})):
        known[skip] = _read(defined, skip)
    return known[skip]


def _read(function: Callable[..., Any], skip: int) -> _Declared:
    found = list(inspect.signature(function).parameters.values())
    positional = [x for x in found if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)][skip:]
    declared = positional + [x for x in found if x.kind is x.KEYWORD_ONLY]
    return _Declared(
        tuple(x.name for x in positional),
        tuple(x.name for x in declared if x.kind is not x.POSITIONAL_ONLY),
        tuple(x.name for x in declared if x.default is x.empty),
        {x.name: x.default for x in positional if x.default is not x.empty and nesting.is_plain(x.default)},
        any(x.kind is x.VAR_POSITIONAL for x in found),
        any(x.kind is x.VAR_KEYWORD for x in found),
    )


class Formals:
    """The arguments that `function` takes from a caller. Its block passes the first `skip`, and the `weights`."""

    def __init__(self, function: Callable[..., Any], label: str, skip: int = 0, weights: Collection[str] = ()) -> None:
        self._declared, self._label, self._weights = _declared(function, skip), label, weights

    @property
    def _positional(self) -> list[str]:
        return list(itertools.takewhile(lambda name: name not in self._weights, self._declared.positional))

    @property
    def _named(self) -> list[str]:
        return [name for name in self._declared.named if name not in self._weights]

    @property
    def least_by_position(self) -> int:
        """How many arguments a call without keywords needs."""
        return sum(name in self._declared.required for name in self._positional)

    @property
    def most_by_position(self) -> int | None:
        return None if self._declared.takes_more else len(self._positional)

    def takes(self, keyword: str) -> bool:
        return self._declared.takes_any_keyword or keyword in self._declared.named

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        if not kwargs:
            return tuple(args)
        self._check(args, kwargs)
        declared, positional, rest = self._declared, list(args), dict(kwargs)
        skipped: list[Any] = []
        for name in declared.positional[len(args) :]:
            if name in rest and name in declared.named:
                positional += *skipped, rest.pop(name)
                skipped = []
            elif name in declared.plain_defaults and name not in self._weights:
                skipped.append(declared.plain_defaults[name])
            else:
                break
        if not rest:
            return tuple(positional)
        ordered = {name: rest.pop(name) for name in declared.named if name in rest}
        return joined(positional, ordered | {name: rest[name] for name in sorted(rest)})

    def _check(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        given = self._declared.positional[: len(args)]
        for keyword in kwargs:
            if keyword in self._weights:
                raise self._refusal(f"got the keyword {keyword!r}, which is the name of one of its parameters")
            if not self.takes(keyword):
                raise self._refusal(f"takes no keyword {keyword!r}; it takes {', '.join(self._named) or 'none'}")
            if keyword in given and keyword in self._declared.named:
                raise self._refusal(f"got {keyword!r} both by position and by keyword")
        for name in self._declared.required:
            if name not in kwargs and name not in given and name not in self._weights:
                raise self._refusal(f"needs the argument {name!r}")

    def _refusal(self, reason: str) -> TypeError:
        return TypeError(printable(f"{self._label} {reason}"))

    def spread(self, batch: Any) -> tuple[Arguments, Mapping[str, Any]]:
        """What one value stands for: a tuple for arguments, and a dict for keywords if any of its keys is one."""
        if isinstance(batch, list | tuple):
            return tuple(batch), {}
        if isinstance(batch, Mapping):
            takes_whole = self._positional or self._declared.takes_more
            if not takes_whole or any(name in batch for name in self._named):
                return (), batch
        return (batch,), {}

    def input_names(self, pattern: Pattern, by_keyword: bool = False) -> Sequence[str]:
        """Those of a call's arrays. `by_keyword` says that one was given so, before it was bound to its position."""
        if by_keyword or naming.has_keys(pattern):
            return naming.distinct_names(naming.places(pattern, self._positional))
        return naming.numbered(nesting.count_leaves(pattern))

    def aliases(self, pattern: Pattern) -> Mapping[str, Sequence[int]]:
        """The positions of the arrays that `dynamic` may mean by a name. An argument that was left out has none."""
        return {**dict.fromkeys(self._named, ()), **naming.aliases(pattern, self._positional)}


class GraphInputs(Formals):
    """The variables of a graph. A keyword, or a key of a dict, finds its own by the name that `export` gives it."""

    def __init__(self, names: Sequence[str], label: str) -> None:
        self._declared, self._label, self._weights = _Declared(takes_any_keyword=True), label, ()
        self._names = tuple(names)

    @property
    def least_by_position(self) -> int:
        return len(self._names)

    @property
    def most_by_position(self) -> int:
        return len(self._names)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        if not kwargs:
            return tuple(args)
        for keyword, value in kwargs.items():
            if value is not None and nesting.is_plain(value):
                raise self._refusal(f"takes only arrays, but {keyword!r} is {value!r:.50}")
        leaves: list[Any] = []
        by_name = dict(zip(self.input_names(nesting.flatten(joined(args, kwargs), leaves)), leaves, strict=True))
        return tuple([by_name[name] for name in self._names])

    def input_names(self, pattern: Pattern, by_keyword: bool = False) -> Sequence[str]:
        return _matched(self._names, pattern, self._label)

    def aliases(self, pattern: Pattern) -> Mapping[str, Sequence[int]]:
        return {}


@functools.lru_cache(maxsize=256)
def _matched(inputs: tuple[str, ...], pattern: Pattern, label: str) -> Sequence[str]:
    """The input that each array of a call is for."""
    found, listed = naming.places(pattern, ()), ", ".join(inputs)
    names = [
        name if place.has_key or position >= len(inputs) else inputs[position]
        for position, (place, name) in enumerate(zip(found, naming.distinct_names(found), strict=True))
    ]
    if not any(place.has_key for place in found):
        if len(found) != len(inputs):
            raise MXNetError(printable(f"the graph takes the inputs ({listed}), but got {len(found)}"))
    elif sorted(names) != sorted(inputs):
        raise MXNetError(printable(f"{label} takes the inputs ({listed}), but got ({', '.join(names)})"))
    return names
