"""What the arrays of a call, and those of its result, are called in a file and in `dynamic`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hybrid._jit.nesting import Keyed, Keywords, Pattern, count_leaves, is_leaf, parts_of


class Place(NamedTuple):
    """Where an array lies."""

    argument: str
    steps: tuple[str, ...]  # the keys, fields and positions that lead to it from there
    is_dict: bool  # whether the argument is one
    has_key: bool  # whether it came by keyword, or its argument holds a dict

    @property
    def full_name(self) -> str:
        return "_".join((self.argument, *self.steps))

    @property
    def short_name(self) -> str:
        """A dict's keys are names enough."""
        return "_".join(self.steps) if self.is_dict else self.full_name


def numbered(count: int, stem: str = "data") -> list[str]:
    """MXNet's names for inputs."""
    return [stem] if count == 1 else [f"{stem}{number}" for number in range(count)]


def _is_dict(pattern: Pattern) -> bool:
    return isinstance(pattern, Keyed) and pattern.is_dict


def has_keys(pattern: Pattern) -> bool:
    """Whether an array lies in a dict, or goes by keyword."""
    return count_leaves(pattern) > 0 if _is_dict(pattern) else any(map(has_keys, parts_of(pattern)))


def _steps(pattern: Pattern) -> Iterator[tuple[str, ...]]:
    if is_leaf(pattern):
        yield ()
    parts = parts_of(pattern)
    for key, part in zip(pattern.plain_keys if isinstance(pattern, Keyed) else range(len(parts)), parts, strict=True):
        yield from ((str(key), *rest) for rest in _steps(part))


def places(pattern: Pattern, formals: Sequence[str], stem: str = "data") -> list[Place]:
    """One for each array of a call. `formals` name its first arguments, and the others are numbered."""
    parts, keywords = parts_of(pattern), list[tuple[str, Pattern]]()
    if parts and isinstance(last := parts[-1], Keyed) and last.kind is Keywords:
        parts, keywords = parts[:-1], list(zip(last.keys, last.parts, strict=True))
    names = [*formals, *numbered(len(parts), stem)[len(formals) :]]
    return [
        Place(name, steps, _is_dict(part), position >= len(parts) or has_keys(part))
        for position, (name, part) in enumerate([*zip(names, parts, strict=False), *keywords])
        for steps in _steps(part)
    ]


def distinct_names(found: Sequence[Place]) -> list[str]:
    counts, names = Counter(place.short_name for place in found), dict[str, None]()
    for place in found:
        name = place.short_name if place.short_name and counts[place.short_name] == 1 else place.full_name
        while name in names:
            name += "_"
        names[name] = None
    return list(names)


def result_names(pattern: Pattern) -> list[str] | None:
    """Those of a result that holds a dict. Any other has the names of the operators that made it."""
    if not has_keys(pattern):
        return None
    if _is_dict(pattern):
        return distinct_names(places((pattern,), (), "output"))
    return distinct_names(places(pattern, pattern.keys if isinstance(pattern, Keyed) else (), "output"))


def aliases(pattern: Pattern, formals: Sequence[str]) -> Mapping[str, Sequence[int]]:
    """The positions of the arrays that go by each name: their own, or that of anything that holds them."""
    found = places(pattern, formals)
    inner: dict[str, list[int]] = {}
    arguments: dict[str, list[int]] = {}
    for position, place in enumerate(found):
        if place.has_key or place.argument in formals:
            arguments.setdefault(place.argument, []).append(position)
            holders = [place._replace(steps=place.steps[:depth]) for depth in range(1, len(place.steps) + 1)]
            for name in dict.fromkeys(name for x in holders for name in (x.short_name, x.full_name)):
                inner.setdefault(name, []).append(position)
    return inner | arguments
