"""The option `--input`."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

import hybrid_ir as ir
from hybrid._exec.versions import axis_name
from hybrid._graph.annotations import MAX_RANK, identifier
from hybrid._graph.guesses import BATCH, Use, guesses
from hybrid._onnx.model import Port
from hybrid.base import MXNetError
from hybrid_ir import DType, Shape

_NUMBER = r"\d{1,18}"
_EXTENT = rf"(?:{_NUMBER}|[A-Za-z_]\w*(?:={_NUMBER})?)"
_INPUT = re.compile(
    rf"(.+?):(?:\(\)|\(?({_EXTENT}(?:(?:, ?|(?<=\d)x(?=\d)){_EXTENT})*),?\)?)(?::([a-z]\w*))?", re.DOTALL | re.ASCII
)
_DTYPES = {dtype.name: dtype for dtype in ir.DTYPES}


class Input(NamedTuple):
    shape: Shape  # with 0 for a named size that has no value yet
    dtype: DType | None  # None leaves it to the graph
    names: tuple[tuple[int, str], ...] = ()  # the axes that vary
    fixed_names: tuple[tuple[int, str], ...] = ()  # those that a file names and that do not vary; guesses go by them

    def fixing(self, sizes: Container[str]) -> "Input":
        fixed = tuple(x for x in self.names if x[1] in sizes)
        return self._replace(names=tuple(x for x in self.names if x not in fixed), fixed_names=self.fixed_names + fixed)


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
    axes = re.findall(r"(\d+)x?|(\w+)=?(\d*)x?", extents or "")
    values = [int(number or value) if number or value else None for number, _, value in axes]
    if 0 in values or len(values) > MAX_RANK:
        raise MXNetError(f"--input {option}: a shape has at most {MAX_RANK} extents, and none is 0")
    names = tuple((axis, size) for axis, (_, size, _) in enumerate(axes) if size)
    if any(size in _DTYPES for _, size in names):
        raise MXNetError(f"--input {option}: a dtype goes after the shape and a colon, as in tokens:35,8:int32")
    return name, Input(tuple(value or 0 for value in values), _DTYPES.get(dtype), names)


def named_sizes(inputs: Mapping[str, Input]) -> set[str]:
    return {size for given in inputs.values() for _, size in given.names}


def declared_inputs(ports: Sequence[Port]) -> dict[str, Input]:
    """What an ONNX file says of its inputs. Every axis without a number varies, and an unknown rank has no axes."""
    taken = {identifier(x): () for port in ports for x in port.shape or () if isinstance(x, str)}
    inputs = {}
    for at, port in enumerate(ports):
        extents = () if port.shape is None else port.shape or (1,)
        names = tuple(
            (axis, identifier(extent) if extent else axis_name(port.name, (at, axis), taken))
            for axis, extent in enumerate(extents)
            if not isinstance(extent, int)
        )
        inputs[port.name] = Input(tuple(x if isinstance(x, int) else 0 for x in extents), port.dtype, names)
    return inputs


def overridden(declared: Mapping[str, Input], given: Mapping[str, Input]) -> dict[str, Input]:
    """What an option says of a named axis holds for the other inputs' axes of that name too."""
    changes: dict[str, tuple[int, str | None]] = {}
    for name, new in given.items():
        if name not in declared:
            raise MXNetError(f"there is no input {name!r:.100}; there are {', '.join(declared):.500}")
        for axis, size in declared[name].names if len(declared[name].shape) == len(new.shape) else ():
            changes.setdefault(size, (new.shape[axis], dict(new.names).get(axis)))

    def changed(name: str, old: Input) -> Input:
        shape, names = list(old.shape), dict[int, str | None]()
        for axis, size in old.names:
            shape[axis], names[axis] = changes.get(size, (0, size))
        new = given.get(name) or Input(tuple(shape), None, tuple((axis, size) for axis, size in names.items() if size))
        if not new.shape and old.shape == (1,):
            new = new._replace(shape=(1,))  # as an ONNX model's scalars are held
        if not new.shape:
            raise MXNetError(f"the file gives no shape for {name!r:.100}; give --input {name:.100}:SHAPE")
        fixed = tuple(x for x in old.names if x[0] < len(new.shape) and x[0] not in dict(new.names))
        return new._replace(dtype=old.dtype if new.dtype is None else new.dtype, fixed_names=fixed)

    return {name: changed(name, old) for name, old in declared.items()}


def examples(inputs: Mapping[str, Input], batch: int = BATCH) -> Iterator[tuple[dict[str, int], dict[str, Input]]]:
    """Values to try for the sizes that have none, best first, each with the inputs that it completes."""
    places = [(size, x.shape, axis) for x in inputs.values() for axis, size in (*x.names, *x.fixed_names)]
    known = {size: shape[axis] for size, shape, axis in places if shape[axis]}
    for guessed in guesses([Use(size, len(shape), axis) for size, shape, axis in places], known, batch):
        yield guessed, {name: _completed(given, known | guessed) for name, given in inputs.items()}


def _completed(given: Input, values: Mapping[str, int]) -> Input:
    found = {axis: values[size] for axis, size in given.names}
    return given._replace(shape=tuple(extent or found.get(axis, 0) for axis, extent in enumerate(given.shape)))


def spell_inputs(inputs: Mapping[str, Input]) -> str:
    """As the values of `--input`."""

    def extents(given: Input) -> str:
        names = dict(given.names)
        return ",".join(f"{names[at]}={x}" if at in names else str(x) for at, x in enumerate(given.shape)) or "()"

    return " ".join(f"{name}:{extents(given)}" for name, given in inputs.items())
