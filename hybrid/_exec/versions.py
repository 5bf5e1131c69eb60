"""Which program serves a call, of those for one family: the calls to an owner that differ in their shapes alone.

Programs group their sums in different ways, so the choice shows in the last bits. It follows from a `History` and from
nothing else, and never from what happens to be compiled.
"""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypeVar

import hybrid_ir as ir
from hybrid_ir import Shape, forks

# Past this, a shape that no version admits gets a static program, which needs no record.
MAX_VERSIONS = 256
MAX_FAMILIES = 4096

Shapes = tuple[Shape, ...]
Axis = tuple[int, int]  # the position of an input, and an axis of it
Declared = Mapping[str, Sequence[Axis]]

_lock = forks.new_lock()


def hint(largest: int) -> int:
    """What cost models take a size to be, given the largest value that it has had."""
    return max(largest, 1)


class NamedSize(NamedTuple):
    name: str
    hint: int
    axes: tuple[Axis, ...]


@dataclass(frozen=True)
class Recipe:
    """All that a version is built from: the shapes of the call that caused it, and the axes that may differ."""

    shapes: Shapes
    named: tuple[NamedSize, ...] = ()
    # Of a static recipe that stands in for one with names: why that could not be built.
    refusal: str = field(default="", compare=False)

    @forks.cached_property
    def sources(self) -> list[Axis]:
        """Where a call gives the value of each size."""
        return [size.axes[0] for size in self.named]

    def open(self, where: Callable[[], object] = lambda: None) -> tuple[ir.Sizes, Shapes]:
        """New sizes without guards, and the shapes in terms of them."""
        values = (self.shapes[position][axis] for position, axis in self.sources)
        sizes = ir.Sizes((ir.Size(x.name, value, x.hint) for x, value in zip(self.named, values, strict=True)), where)
        shapes = [list(shape) for shape in self.shapes]
        for size in self.named:
            for position, axis in size.axes:
                shapes[position][axis] = sizes[size.name]
        return sizes, tuple(map(tuple, shapes))

    def shapes_at(self, values: Sequence[int]) -> Shapes:
        shapes = [list(shape) for shape in self.shapes]
        for size, value in zip(self.named, values, strict=True):
            for position, axis in size.axes:
                shapes[position][axis] = value
        return tuple(map(tuple, shapes))

    def values(self, shapes: Shapes) -> tuple[int, ...] | None:
        """Those of its sizes in a call with these shapes. None if the call differs along another axis."""
        if not self.named:
            return () if shapes == self.shapes else None
        values = tuple([shapes[position][axis] for position, axis in self.sources])
        return values if self.shapes_at(values) == shapes else None


class Version(Protocol):
    @property
    def sizes(self) -> ir.Sizes | None: ...


Built = TypeVar("Built", bound=Version)


class Choice(NamedTuple, Generic[Built]):
    recipe: Recipe
    version: Built
    values: tuple[int, ...] = ()
    missed: ir.Guard | None = None  # the last that kept an earlier version from serving the call


# The names of the inputs, and the sizes that were declared for them. Only a new version needs these.
Naming = Callable[[], tuple[Sequence[str], Declared]]


class History:
    """The recipes of one family, in order. A call runs the first that admits it, so a new one changes no answer."""

    def __init__(self, recipes: Sequence[Recipe] = (), largest: Shapes = ()) -> None:
        self.recipes = tuple(recipes)
        self.largest = largest  # along each axis, of all calls so far

    def choose(self, shapes: Shapes, build: Callable[[Recipe], Built], naming: Naming) -> Choice[Built]:
        """As `preview`, and the call counts as made."""
        while True:
            known = self.recipes
            choice, is_new = self._choose(shapes, build, naming)
            with _lock:
                if is_new and self.recipes is not known:
                    continue  # another thread has added one, which may serve
                if is_new and len(known) < MAX_VERSIONS:
                    self.recipes = (*known, choice.recipe)
                self.largest = self._largest_with(shapes)
                return choice

    def preview(self, shapes: Shapes, build: Callable[[Recipe], Built], naming: Naming) -> Choice[Built]:
        """The version for a call. `build` is asked for any whose guards decide, so it should keep what it builds."""
        return self._choose(shapes, build, naming)[0]

    def find(self, shapes: Shapes, build: Callable[[Recipe], Built]) -> Choice[Built] | ir.Guard | None:
        """The first version that admits a call or else, if there is one, the last guard that kept one from it."""
        missed = None
        for recipe in self.recipes:
            if (values := recipe.values(shapes)) is None:
                continue
            if not recipe.named:
                return Choice(recipe, build(recipe))
            try:
                version = build(recipe)
            except Exception:
                continue  # the code has changed since; if this call has the error too, its own version raises it
            assert version.sizes
            if (guard := version.sizes.failed_guard(values)) is None:
                return Choice(recipe, version, values, missed)
            missed = guard
        return missed

    def note(self, shapes: Shapes) -> None:
        """Count a call as made that runs what `find` gave."""
        with _lock:
            self.largest = self._largest_with(shapes)

    def _choose(self, shapes: Shapes, build: Callable[[Recipe], Built], naming: Naming) -> tuple[Choice[Built], bool]:
        """The choice, and whether it is new."""
        if isinstance(missed := self.find(shapes, build), Choice):
            return missed, False
        recipe = self.next_recipe(shapes, *naming()) if len(self.recipes) < MAX_VERSIONS else Recipe(shapes)
        if recipe.named:
            try:
                return Choice(recipe, build(recipe), recipe.values(shapes) or (), missed), True
            except Exception as error:
                recipe = Recipe(shapes, refusal=describe(error))
        return Choice(recipe, build(recipe), (), missed), True

    def next_recipe(self, shapes: Shapes, input_names: Sequence[str], declared: Declared) -> Recipe:
        """It has the declared sizes, and a size for each other axis that has been seen to differ."""
        groups = {name: tuple(axes) for name, axes in declared.items()}
        taken = set(itertools.chain(*groups.values()))
        varied = {axis for recipe in self.recipes for size in recipe.named for axis in size.axes}
        for position, (shape, input_name) in enumerate(zip(shapes, input_names, strict=True)):
            for axis, extent in enumerate(shape):
                differs = (position, axis) in varied or any(x.shapes[position][axis] != extent for x in self.recipes)
                if differs and (position, axis) not in taken:
                    groups[axis_name(input_name, (position, axis), groups)] = ((position, axis),)
        largest = self._largest_with(shapes)
        named = (NamedSize(name, hint(largest[axes[0][0]][axes[0][1]]), axes) for name, axes in groups.items())
        return Recipe(shapes, tuple(named))

    def _largest_with(self, shapes: Shapes) -> Shapes:
        return tuple([tuple(map(max, old, new)) for old, new in zip(self.largest or shapes, shapes, strict=True)])


def axis_name(input_name: str, axis: Axis, taken: Declared) -> str:
    """The name of a size that nobody declared, such as `data_0`."""
    name = f"{input_name if input_name.isidentifier() else f'input{axis[0]}'}_{axis[1]}"
    while name in taken:
        name += "_"
    return name


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error!s:.1000}"


class Family(NamedTuple):
    """The name of a family, which is the same in every process."""

    digest: str
    ranks: tuple[int, ...]


def digest(facts: object) -> str:
    return hashlib.sha256(repr(facts).encode(errors="backslashreplace")).hexdigest()[:16]


def history_in(table: dict[Family, History], family: Family) -> History:
    """A new one if need be, in place of the oldest: a plain argument that keeps changing makes families without end."""
    with _lock:
        if family not in table:
            if len(table) >= MAX_FAMILIES:
                del table[next(iter(table))]
            table[family] = History()
        return table[family]
