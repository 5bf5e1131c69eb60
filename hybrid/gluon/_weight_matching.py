"""Pairing foreign tensors with a block's parameters, and saying what does not fit."""

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from hybrid._formats.safetensors import Stored
from hybrid.gluon._parameter import Constant, Parameter, merged_shape
from hybrid.gluon._weight_rules import Weight

# What Gluon's norms and PReLU call PyTorch's `weight` and `bias`.
_SYNONYMS = {"weight": ("gamma", "alpha"), "bias": ("beta",)}
_SHOWN = 6
Item = TypeVar("Item")


class Matching:
    """A shared parameter has several names. Any of them will do, and reports give the first."""

    def __init__(
        self, parameters: Mapping[str, Parameter], weights: Sequence[Weight], stored: Iterable[Stored]
    ) -> None:
        self.parameters = parameters
        kept = {origin.name for weight in weights for origin in weight.origins}
        self._left_out = [x.name for x in stored if x.name not in kept]
        self.names: dict[Parameter, str] = {}
        for name, parameter in parameters.items():
            self.names.setdefault(parameter, name)
        self.found: dict[Parameter, list[Weight]] = {}
        self.unused: list[Weight] = []
        for weight in weights:
            stem, _, last = weight.name.rpartition(".")
            stem += "." if stem else ""
            spellings = [stem + word for word in (last, *_SYNONYMS.get(last, ()))]
            if known := [name for name in spellings if name in parameters]:
                self.found.setdefault(parameters[known[0]], []).append(weight)
            elif not (last == "num_batches_tracked" and f"{stem}running_mean" in parameters):
                self.unused.append(weight)
        self.missing = [name for x, name in self.names.items() if x not in self.found and not isinstance(x, Constant)]

    def faults(self, allow_missing: bool | str, ignore_extra: bool) -> Iterator[str]:
        """The lines of a message, or none if everything fits."""
        by_name = {weight.name: weight for weight in self.unused}
        if isinstance(allow_missing, str):
            missing = [name for name in self.missing if not re.search(allow_missing, name)]
        else:
            missing = [] if allow_missing else self.missing
        yield from _section(
            "Missing from the weights (rename a tensor, or pass allow_missing)",
            missing,
            lambda name: f"{name!r} {self.parameters[name].shape}{_nearest(name, by_name)}",
        )
        if missing:
            yield from _section("Left out by Ignore", self._left_out, lambda name: f"{name!r:.200}")
        yield from _section(
            "Unused by the block (rename or Ignore them, or pass ignore_extra=True)",
            [] if ignore_extra else self.unused,
            lambda x: f"{x} {x.shape}{_nearest(x.name, self.missing or self.parameters)}",
        )
        yield from self._misshapen()

    def _misshapen(self) -> Iterator[str]:
        pairs = [(parameter, weight) for parameter, weights in self.found.items() for weight in weights]
        wrong = [(parameter, weight) for parameter, weight in pairs if not _fits(parameter, weight.shape)]
        turned = [(parameter, weight) for parameter, weight in wrong if _fits(parameter, weight.shape[::-1])]

        def clash(pair: tuple[Parameter, Weight]) -> str:
            parameter, weight = pair
            shape = f"{weight.shape}{' after Transpose' * weight.transposed}"
            return f"{weight} is {shape}, but {self.names[parameter]!r} is {parameter.shape}"

        yield from _section("Transposed (add a Transpose rule, or mend one)", turned, clash)
        if any(not weight.transposed for _, weight in turned):
            squares = [x for _, x in pairs if len(x.shape) == 2 and x.shape[0] == x.shape[1] and not x.transposed]
            yield from _section("Square, so they may be transposed too, which no shape can show", squares, str)
        yield from _section("Of another shape", [pair for pair in wrong if pair not in turned], clash)


def _fits(parameter: Parameter, shape: Sequence[int]) -> bool:
    if parameter._is_scalar:
        return tuple(shape) == (1,)  # which is how the rules see a tensor without axes
    return all(shape) and merged_shape(parameter._shape, tuple(shape)) is not None


def _section(title: str, items: Sequence[Item], describe: Callable[[Item], str]) -> Iterator[str]:
    if items:
        yield f"{title}:"
        yield from (f"  {describe(item)}" for item in items[:_SHOWN])
        if items[_SHOWN:]:
            yield f"  and {len(items) - _SHOWN} more"


def _nearest(name: str, others: Collection[str]) -> str:
    close = difflib.get_close_matches(name[:200], [other[:200] for other in others], n=2, cutoff=0.4)
    return f"; nearest: {', '.join(map(repr, close))}" if close else ""
