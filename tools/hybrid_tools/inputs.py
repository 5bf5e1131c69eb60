"""The option `--input`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import hybrid_ir as ir
from hybrid._graph.annotations import MAX_RANK
from hybrid.base import MXNetError
from hybrid_ir import DType, Shape

_NUMBER = r"\d{1,18}"
_EXTENT = rf"(?:{_NUMBER}|[A-Za-z_]\w*(?:={_NUMBER})?)"
_INPUT = re.compile(
    rf"(.+?):\(?({_EXTENT}(?:(?:, ?|(?<=\d)x(?=\d)){_EXTENT})*),?\)?(?::([a-z]\w*))?", re.DOTALL | re.ASCII
)
_DTYPES = {dtype.name: dtype for dtype in ir.DTYPES}

# What a size is taken to be if it is given no value: a batch on the first axis, else a picture's side or a length.
_BATCH, _SIDE, _LENGTH = 8, 224, 64
_PICTURE_RANK = 4
# For a graph that refuses those: the sides of other well-known pictures, and then one value for all sizes.
_OTHER_SIDES = (32, 28, 299, _BATCH)


class Input(NamedTuple):
    shape: Shape  # with 0 for a named size that has no value yet
    dtype: DType | None  # None leaves it to the graph
    names: tuple[tuple[int, str], ...] = ()  # the axes that vary


def parse_inputs(options: Sequence[str]) -> list[dict[str, Input]]:
    """The inputs of each signature. A name's n-th mention is for the n-th signature, and a single one is for all."""
    mentions: dict[str, list[Input]] = {}
    for name, parsed in map(_parse, options):
        mentions.setdefault(name, []).append(parsed)
    count = max(map(len, mentions.values()), default=1)
    for name, given in mentions.items():
        if len(given) not in (1, count):
            raise MXNetError(f"--input {name} must be given once, or once for each of the {count} signatures")
    return [{name: given[number % len(given)] for name, given in mentions.items()} for number in range(count)]


def parse_one_signature(options: Sequence[str]) -> dict[str, Input]:
    inputs, *more = parse_inputs(options)
    if more:
        raise MXNetError("only `compile` takes several shapes for one input")
    return inputs


def parse_fixed_signature(options: Sequence[str]) -> dict[str, Input]:
    inputs = parse_one_signature(options)
    if named := [name for name, given in inputs.items() if given.names]:
        raise MXNetError(f"--input {named[0]}: only `compile`, `explain` and `profile` take names of sizes")
    return inputs


def _parse(option: str) -> tuple[str, Input]:
    if not (match := _INPUT.fullmatch(option)):
        forms = "data:1,3,224,224, data:batch,3,height=224,width or tokens:35,8:int32"
        raise MXNetError(f"--input must be like {forms}, not {option!r:.200}")
    name, extents, dtype = match.groups()
    if dtype and dtype not in _DTYPES:
        raise MXNetError(f"--input {option}: the dtype must be one of {', '.join(_DTYPES)}")
    axes = re.findall(r"(\d+)x?|(\w+)=?(\d*)x?", extents)
    values = [int(number or value) if number or value else None for number, _, value in axes]
    if 0 in values or len(values) > MAX_RANK:
        raise MXNetError(f"--input {option}: a shape has at most {MAX_RANK} extents, and none is 0")
    names = tuple((axis, size) for axis, (_, size, _) in enumerate(axes) if size)
    if any(size in _DTYPES for _, size in names):
        raise MXNetError(f"--input {option}: a dtype goes after the shape and a colon, as in tokens:35,8:int32")
    return name, Input(tuple(value or 0 for value in values), _DTYPES.get(dtype), names)


def examples(inputs: Mapping[str, Input]) -> Iterator[tuple[dict[str, int], dict[str, Input]]]:
    """Values to try for the sizes that have none, best first, each with the inputs that it completes."""
    places = [(size, given.shape, axis) for given in inputs.values() for axis, size in given.names]
    known = {size: shape[axis] for size, shape, axis in places if shape[axis]}
    for side in (None, *_OTHER_SIDES):
        guessed: dict[str, int] = {}
        for size, shape, axis in places:
            if size not in known:
                usual = _SIDE if len(shape) >= _PICTURE_RANK else _LENGTH
                guessed.setdefault(size, _BATCH if axis == 0 else side or usual)
        yield guessed, {name: _completed(given, known | guessed) for name, given in inputs.items()}
        if not guessed:
            return


def _completed(given: Input, values: Mapping[str, int]) -> Input:
    names = dict(given.names)
    return given._replace(shape=tuple(extent or values[names[axis]] for axis, extent in enumerate(given.shape)))
