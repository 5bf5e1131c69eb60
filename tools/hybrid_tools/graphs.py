"""From a `-symbol.json` and `--input` options to IR."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import hybrid_ir as ir
from hybrid import symbol
from hybrid._graph.annotations import MAX_RANK
from hybrid._graph.infer import Solver, infer
from hybrid._graph.lower import lower_graph
from hybrid._graph.nodes import Entry, Node, variables
from hybrid.base import MXNetError
from hybrid_ir import DType, Shape, TensorType

_INPUT = re.compile(r"(.+):\(?(\d{1,18}(?:(?:, ?|x)\d{1,18})*),?\)?(?::([a-z]\w*))?", re.DOTALL | re.ASCII)


class Input(NamedTuple):
    shape: Shape
    dtype: DType | None  # None leaves it to the graph


def parse_inputs(options: Sequence[str]) -> list[dict[str, Input]]:
    """The inputs of each signature. A name's n-th mention is for the n-th signature, and a single one is for all."""
    dtypes = {dtype.name: dtype for dtype in ir.DTYPES}
    mentions: dict[str, list[Input]] = {}
    for option in options:
        if not (match := _INPUT.fullmatch(option)):
            raise MXNetError(f"--input must be like data:1,3,224,224 or tokens:35,8:int32, not {option!r:.200}")
        name, extents, dtype = match.groups()
        shape = tuple(map(int, re.findall(r"\d+", extents)))
        if dtype and dtype not in dtypes:
            raise MXNetError(f"--input {option}: the dtype must be one of {', '.join(dtypes)}")
        if 0 in shape or len(shape) > MAX_RANK:
            raise MXNetError(f"--input {option}: a shape has at most {MAX_RANK} extents, and none is 0")
        mentions.setdefault(name, []).append(Input(shape, dtypes.get(dtype)))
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


class Lowered(NamedTuple):
    graph: ir.Graph  # its inputs: the key if it draws, the given inputs, then the weights
    draws: int
    weights: dict[str, TensorType]  # the other variables that the graph reads; only training reads a loss's label
    solver: Solver


class GraphFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        loaded = symbol.load(path)
        self.heads: Sequence[Entry] = loaded._heads
        self.output_names: list[str] = loaded.list_outputs()
        self.variables: dict[str, list[Node]] = {}
        for node in variables(self.heads):
            self.variables.setdefault(node.name, []).append(node)

    def lower(self, inputs: Mapping[str, Input], weights: Mapping[str, TensorType], training: bool = False) -> Lowered:
        """The forward pass. The types of variables that are in neither mapping are inferred."""
        for name in inputs:
            if name not in self.variables:
                free = [known for known in self.variables if known not in weights]
                raise MXNetError(f"{self.path} has no input {name!r:.100}; it has {some(free)}")
        kinds: dict[str, Input | TensorType] = {**weights, **inputs}
        given = {node: kind for name, kind in kinds.items() for node in self.variables.get(name, ())}
        try:
            solver = infer(
                self.heads,
                {node: kind.shape for node, kind in given.items()},
                {node: kind.dtype for node, kind in given.items() if kind.dtype is not None},
            )
            solver.close()
            found = {name: solver.type_of(Entry(self.variables[name][0])) for name in (*inputs, *self.variables)}
            types = {name: kind for name, kind in found.items() if kind}
            if unknown := [name for name in found if name not in types]:
                raise MXNetError(f"the shape of {some(unknown)} is unknown; give --input {unknown[0]}:SHAPE")
            graph, draws = lower_graph(self.heads, [(self.variables[name], types[name]) for name in types], training)
        except (MXNetError, ir.ShapeError) as error:
            # The "user's line" that ends the message would be this one.
            reason = str(error).partition("\n  File ")[0].replace("\n  at node", ", at node")
            raise MXNetError(f"{self.path}: {reason}") from None
        if not training:  # simplifying drops the gradients that operators give by hand
            graph = ir.simplify(graph)
        edge = bool(draws) + len(inputs)
        used = {*graph.results, *(operand for node in graph.nodes for operand in node.operands)}
        used.update(graph.inputs[at] for at in graph.updates)
        others = zip(list(types)[len(inputs) :], graph.inputs[edge:], strict=True)
        read = {name: tensor for name, tensor in others if tensor in used}
        kept = [*graph.inputs[:edge], *read.values()]
        updates = {kept.index(graph.inputs[at]): value for at, value in graph.updates.items()}
        return Lowered(ir.Graph(kept, graph.outputs, updates), draws, {name: types[name] for name in read}, solver)


def some(names: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.100}" for name in names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")
