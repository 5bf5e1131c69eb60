"""The argument `dynamic`, which names the axes of inputs that vary."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybrid._base.errors import MXNetError, printable
from hybrid._exec.versions import Axis, Declared, History, Recipe, Shapes

# None leaves it to the calls which axes vary, and False gives each shape a program of its own.
Dynamic = Mapping[str, Mapping[int, str]] | bool | None
_EXAMPLE = '{"data": {0: "batch"}}'


def checked(dynamic: Any) -> Dynamic:
    """A copy in which equal settings have one spelling."""
    if dynamic is None or isinstance(dynamic, bool):
        return False if dynamic is False else None
    if not isinstance(dynamic, Mapping):
        raise TypeError(f"dynamic must be True, False or a dict such as {_EXAMPLE}, not {dynamic!r:.100}")
    for name, axes in dynamic.items():
        if not isinstance(name, str) or not isinstance(axes, Mapping):
            raise TypeError(f"dynamic maps inputs' names to dicts, as in {_EXAMPLE}, not {name!r:.50} to {axes!r:.50}")
        for axis, size in axes.items():
            if isinstance(axis, bool) or not isinstance(axis, int | np.integer):
                raise TypeError(f"dynamic: an axis of {name!r} must be an integer, not {axis!r:.50}")
            if not (isinstance(size, str) and size.isidentifier()):
                raise ValueError(f"dynamic: the name of a size must be an identifier such as 'batch', not {size!r:.50}")
    return {name: {int(axis): axes[axis] for axis in sorted(axes)} for name, axes in sorted(dynamic.items())} or None


def declared_sizes(
    dynamic: Dynamic, input_names: Sequence[str], shapes: Shapes, aliases: Mapping[str, Sequence[int]] | None = None
) -> Declared:
    """The axes of each size, in the order of the inputs. `aliases` are other names for one input or for several."""
    inputs = {**(aliases or {}), **{name: [position] for position, name in enumerate(input_names)}}
    names: dict[Axis, str] = {}
    for input_name, axes in dynamic.items() if isinstance(dynamic, Mapping) else ():
        if input_name not in inputs:
            raise MXNetError(printable(f"dynamic: there is no input {input_name!r}; there are {', '.join(inputs)}"))
        for position in inputs[input_name]:
            rank = len(shapes[position])
            for axis, name in axes.items():
                if not -rank <= axis < rank:
                    raise MXNetError(f"dynamic: {input_name} has the shape {shapes[position]}, and so no axis {axis}")
                if (other := names.setdefault((position, axis % rank), name)) != name:
                    raise MXNetError(f"dynamic: axis {axis % rank} of {input_name} is named both {other} and {name}")
    declared: dict[str, list[Axis]] = {}
    for place, name in sorted(names.items()):
        declared.setdefault(name, []).append(place)
    for name, places in declared.items():
        if len({shapes[position][axis] for position, axis in places}) > 1:
            found = " and ".join(f"{shapes[at][axis]} on axis {axis} of {input_names[at]}" for at, axis in places)
            raise MXNetError(f"dynamic: {name} is one size, but it is {found}")
    return declared


def sizes_named_by(axes: Sequence[Mapping[int, str]], shapes: Shapes) -> Declared:
    """The same for the names that a file gives each input's axes. Files may give one name to sizes that differ."""
    groups: dict[tuple[str, int], list[Axis]] = {}
    for position, (names, shape) in enumerate(zip(axes, shapes, strict=True)):
        for axis, extent in enumerate(shape):
            if axis in names:
                groups.setdefault((names[axis], extent), []).append((position, axis))
    declared: dict[str, list[Axis]] = {}
    for (name, _), places in groups.items():
        while name in declared:
            name += "_"
        declared[name] = places
    return declared


def declared_recipe(
    dynamic: Any, input_names: Sequence[str], shapes: Shapes, aliases: Mapping[str, Sequence[int]] | None = None
) -> Recipe:
    """That of a first call with these shapes, in which just the axes that `dynamic` names vary."""
    return History().next_recipe(shapes, input_names, declared_sizes(checked(dynamic), input_names, shapes, aliases))
