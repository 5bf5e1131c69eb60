"""Rules that turn another framework's tensors into a block's. They work on names and shapes, and read nothing."""

import itertools
import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from hybrid._formats.safetensors import Stored
from hybrid_ir import Array, Shape, ShapeError, normalize_axis, with_extent


@dataclass(frozen=True, eq=False)
class Weight:
    """A tensor on its way from the files to a parameter."""

    name: str
    shape: Shape
    read: Callable[[], Array]
    origins: tuple[Stored, ...]
    transposed: bool = False

    def __str__(self) -> str:
        origins = " and ".join(f"{origin.name!r:.200}" for origin in self.origins)
        sources = " and ".join(dict.fromkeys(os.path.basename(origin.source) for origin in self.origins))
        renamed = [origin.name for origin in self.origins] != [self.name]
        return f"{origins} in {sources}" + (f", renamed {self.name!r:.200}" if renamed else "")


class RuleError(Exception):
    """A rule does not fit the tensors that it matches."""


class Rule:
    # Whether it is a mistake to match nothing. Names that stay wrong show later, but a square left unturned would not.
    _must_match: ClassVar[bool] = False
    pattern: str

    def __post_init__(self) -> None:
        self._check(self.pattern)

    def _check(self, pattern: str, *replacements: str) -> None:
        if not all(isinstance(text, str) for text in (pattern, *replacements)):
            raise TypeError(f"the patterns and replacements of {self} must be strings")
        try:
            for replacement in replacements or [""]:
                re.sub(pattern, replacement, "")
        except (re.error, IndexError) as error:
            raise ValueError(f"{self} is not valid: {error}") from None

    def _matches(self, name: str) -> bool:
        return re.search(self.pattern, name) is not None

    def _apply(self, weights: Sequence[Weight]) -> Iterator[Weight]:
        """What takes the place of the tensors that it matches."""
        for weight in weights:
            try:
                yield from self._results(weight)
            except ShapeError as error:
                raise RuleError(f"{self} does not fit {weight}, of shape {weight.shape}: {error}") from None

    def _results(self, weight: Weight) -> Iterable[Weight]:
        raise NotImplementedError


def _several(rule: Rule, texts: Sequence[str]) -> Sequence[str]:
    if isinstance(texts, str) or len(texts) < 2:
        raise TypeError(f"{rule} needs a list of at least two strings, not {texts!r}")
    return texts


@dataclass(frozen=True)
class Rename(Rule):
    """`re.sub(pattern, replacement, name)`. A plain pair among the rules means the same."""

    pattern: str
    replacement: str

    def __post_init__(self) -> None:
        self._check(self.pattern, self.replacement)

    def _results(self, weight: Weight) -> Iterable[Weight]:
        return [replace(weight, name=re.sub(self.pattern, self.replacement, weight.name))]


@dataclass(frozen=True)
class Copy(Rename):
    """As `Rename`, but the tensor keeps its old name too: for weights that are tied there and separate here."""

    def _results(self, weight: Weight) -> Iterable[Weight]:
        return [weight, *super()._results(weight)]


@dataclass(frozen=True)
class Ignore(Rule):
    """Leave out the tensors that match, such as buffers and heads that the block does not have."""

    pattern: str

    def _results(self, weight: Weight) -> Iterable[Weight]:
        return []


@dataclass(frozen=True)
class Transpose(Rule):
    """Transpose the matrices that match, or with `axes` reorder the axes of larger tensors. Vectors pass unchanged."""

    _must_match = True
    pattern: str
    axes: Sequence[int] = (1, 0)

    def __post_init__(self) -> None:
        self._check(self.pattern)
        if sorted(self.axes) != list(range(len(self.axes))):
            raise ValueError(f"the axes of {self} must be the numbers from 0 on, each once")

    def _results(self, weight: Weight) -> Iterable[Weight]:
        if len(weight.shape) < 2:
            return [weight]
        if len(weight.shape) != len(self.axes):
            raise ShapeError(f"give axes for all {len(weight.shape)}")
        shape = tuple(weight.shape[axis] for axis in self.axes)
        return [replace(weight, shape=shape, read=lambda: weight.read().transpose(self.axes), transposed=True)]


@dataclass(frozen=True)
class Split(Rule):
    """Cut each tensor that matches along `axis`, into one part for each of `replacements`: equal, or of `sizes`."""

    pattern: str
    replacements: Sequence[str]
    axis: int = 0
    sizes: Sequence[int] | None = None

    def __post_init__(self) -> None:
        self._check(self.pattern, *_several(self, self.replacements))
        if self.sizes is not None and (
            len(self.sizes) != len(self.replacements) or min(map(operator.index, self.sizes)) < 1
        ):
            raise ValueError(f"{self} needs one positive size for each replacement")

    def _results(self, weight: Weight) -> Iterable[Weight]:
        axis, count = normalize_axis(self.axis, len(weight.shape)), len(self.replacements)
        sizes = [weight.shape[axis] // count] * count if self.sizes is None else self.sizes
        if sum(sizes) != weight.shape[axis]:
            raise ShapeError(f"axis {axis} does not divide into these {count} parts")

        def part(replacement: str, size: int, end: int) -> Weight:
            name, key = re.sub(self.pattern, replacement, weight.name), (*[slice(None)] * axis, slice(end - size, end))
            shape = with_extent(weight.shape, axis, size)
            return replace(weight, name=name, shape=shape, read=lambda: weight.read()[key])

        return map(part, self.replacements, sizes, itertools.accumulate(sizes))


@dataclass(frozen=True)
class Join(Rule):
    """Join along `axis` one tensor for each of `patterns`, in their order: those that `replacement` gives one name."""

    patterns: Sequence[str]
    replacement: str
    axis: int = 0

    def __post_init__(self) -> None:
        for pattern in _several(self, self.patterns):
            self._check(pattern, self.replacement)

    def _matches(self, name: str) -> bool:
        return any(re.search(pattern, name) for pattern in self.patterns)

    def _apply(self, weights: Sequence[Weight]) -> Iterator[Weight]:
        groups: dict[str, list[list[Weight]]] = {}
        for weight, (at, pattern) in itertools.product(weights, enumerate(self.patterns)):
            if re.search(pattern, weight.name):
                name = re.sub(pattern, self.replacement, weight.name)
                groups.setdefault(name, [[] for _ in self.patterns])[at].append(weight)
        for name, found in groups.items():
            try:
                yield self._joined(name, found)
            except ShapeError as error:
                parts = "; ".join(f"{x}, of shape {x.shape}" for x in itertools.chain(*found))
                raise RuleError(f"{self} cannot make {name!r:.200} from {parts:.2000}: {error}") from None

    def _joined(self, name: str, found: Sequence[Sequence[Weight]]) -> Weight:
        for pattern, matches in zip(self.patterns, found, strict=True):
            if len(matches) != 1:
                raise ShapeError(f"it needs one tensor for {pattern!r}, and has {len(matches)}")
        parts = [matches[0] for matches in found]
        axis = normalize_axis(self.axis, len(parts[0].shape))
        if len({(len(x.shape), with_extent(x.shape, axis, 1)) for x in parts}) > 1:
            raise ShapeError(f"their shapes may differ only on axis {axis}")

        def read() -> Array:
            arrays = [x.read() for x in parts]
            if len({array.dtype.kind == "f" for array in arrays}) > 1:
                raise RuleError(f"{self} cannot join floats and integers")
            return np.concatenate(arrays, axis)

        shape = with_extent(parts[0].shape, axis, sum(x.shape[axis] for x in parts))
        origins = tuple(origin for x in parts for origin in x.origins)
        return Weight(name, shape, read, origins, any(x.transposed for x in parts))


def as_rule(given: object) -> Rule:
    match given:
        case Rule():
            return given
        case [str(pattern), str(replacement)]:
            return Rename(pattern, replacement)
    raise TypeError(
        "rules must be a list of pairs (pattern, replacement), Copy, Ignore, Join, Split and Transpose, "
        f"but it holds {given!r:.200}"
    )


def apply(rules: Sequence[Rule], stored: Iterable[Stored]) -> tuple[list[Weight], list[Rule]]:
    """What the rules make of the tensors, one after the other, and those rules that matched nothing."""
    weights, idle = [Weight(x.name, x.shape or (1,), x.read, (x,)) for x in stored], []
    for rule in rules:
        if matched := [x for x in weights if rule._matches(x.name)]:
            weights = [*(x for x in weights if not rule._matches(x.name)), *rule._apply(matched)]
        else:
            idle.append(rule)
    return weights, idle
