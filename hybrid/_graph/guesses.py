"""Values to try for named sizes that nobody has given one, since a graph is always built around an example."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

# What a size is taken to be: a batch on the first axis, else a picture's side or a length.
BATCH, _SIDE, _LENGTH = 8, 224, 64
_PICTURE_RANK = 4
# For a graph that refuses those: the sides of other well-known pictures, and then one value for all sizes.
_OTHER_SIDES = (32, 28, 299)
_MAX_DOUBLED = 4
# How exporters of decoders name the length of the keys so far, and that length together with the new tokens.
_PAST = re.compile("past|cache", re.IGNORECASE)
_TOTAL = re.compile("total|past.*___", re.IGNORECASE)  # a plus between spaces is three underscores in an identifier


class Use(NamedTuple):
    """An axis that has a named size."""

    size: str
    rank: int
    axis: int


def guesses(uses: Sequence[Use], known: Mapping[str, int], batch: int = BATCH) -> Iterator[dict[str, int]]:
    """Values for the sizes that are not `known`, best first."""
    first_uses = {use.size: use for use in reversed(uses)}
    open_uses = [first_uses[size] for size in dict.fromkeys(use.size for use in uses) if size not in known]

    def guess(side: int | None) -> dict[str, int]:
        values = {use.size: batch if use.axis == 0 else side or _usual(use) for use in open_uses}
        lengths = {size: value for size, value in {**known, **values}.items() if first_uses[size].axis}
        return values | {size: total for size, total in _totals(lengths).items() if size in values}

    usual = guess(None)
    candidates = [usual, *map(guess, _OTHER_SIDES), guess(batch)]
    # One length may be the sum of two others, or the same as another that is known, whatever they are named.
    lengths = [use.size for use in open_uses if use.axis]
    candidates += [guess(_LENGTH) | {size: 2 * _LENGTH} for size in lengths[:_MAX_DOUBLED]]
    candidates += [guess(value) for size, value in known.items() if first_uses[size].axis][:_MAX_DOUBLED]
    candidates.append(dict.fromkeys(usual, 1))
    return (values for at, values in enumerate(candidates) if values not in candidates[:at])


def _usual(use: Use) -> int:
    return _SIDE if use.rank >= _PICTURE_RANK and not _PAST.search(use.size) else _LENGTH


def _totals(lengths: Mapping[str, int]) -> dict[str, int]:
    totals = [size for size in lengths if _TOTAL.search(size)]
    past = [value for size, value in lengths.items() if size not in totals and _PAST.search(size)]
    new = [value for size, value in lengths.items() if size not in totals and not _PAST.search(size)]
    return dict.fromkeys(totals, past[0] + new[0]) if past and new else {}
