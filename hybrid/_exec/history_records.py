"""Histories of versions as plain data, for checkpoints and pickles. docs/training.md has the format."""

from collections.abc import Mapping
from typing import Any

from hybrid._exec.versions import MAX_VERSIONS, Family, History, NamedSize, Recipe, Shapes
from hybrid_ir.types import MAX_ELEMENTS


def damaged() -> ValueError:
    return ValueError("its list of program versions is damaged")


def encode(family: Family, history: History) -> dict[str, Any]:
    def listed(rows: Any) -> list[list[int]]:
        return list(map(list, rows))

    recipes = [
        {
            "shapes": listed(recipe.shapes),
            "sizes": [[size.name, size.hint, listed(size.axes)] for size in recipe.named],
            "refusal": recipe.refusal,
        }
        for recipe in history.recipes
    ]
    return {"family": family.digest, "largest": listed(history.largest), "recipes": recipes}


def encode_table(table: Mapping[Family, History]) -> list[Any]:
    return [encode(family, history) for family, history in list(table.items()) if history.recipes]


def decode_table(records: Any) -> dict[Family, History]:
    if not isinstance(records, list):
        raise damaged()
    return dict(map(decode, records))


def decode(record: Any) -> tuple[Family, History]:
    """Raises ValueError."""
    match record:
        case {"family": str(digest), "largest": rows, "recipes": list(recipes)} if len(recipes) <= MAX_VERSIONS:
            largest = _rows(rows)
            ranks = tuple(map(len, largest))
            return Family(digest, ranks), History([_recipe(recipe, ranks) for recipe in recipes], largest)
    raise damaged()


def _rows(rows: Any) -> Shapes:
    if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
        raise damaged()
    if not all(type(number) is int and 0 <= number <= MAX_ELEMENTS for row in rows for number in row):
        raise damaged()
    return tuple(map(tuple, rows))


def _size(record: Any) -> NamedSize:
    match record:
        case [str(name), int(hint), [_, *_] as axes] if name.isidentifier() and 0 < hint <= MAX_ELEMENTS:
            return NamedSize(name, hint, _rows(axes))  # type: ignore[arg-type]
    raise damaged()


def _recipe(record: Any, ranks: tuple[int, ...]) -> Recipe:
    match record:
        case {"shapes": rows, "sizes": list(sizes), "refusal": str(refusal)}:
            recipe = Recipe(_rows(rows), tuple(map(_size, sizes)), refusal)
            known = {(position, axis) for position, shape in enumerate(recipe.shapes) for axis in range(len(shape))}
            axes = [axis for size in recipe.named for axis in size.axes]
            are_distinct = len({size.name for size in recipe.named}) == len(sizes) and len(set(axes)) == len(axes)
            fits = tuple(map(len, recipe.shapes)) == ranks and known.issuperset(axes)
            if are_distinct and fits and recipe.values(recipe.shapes) is not None:
                return recipe
    raise damaged()
