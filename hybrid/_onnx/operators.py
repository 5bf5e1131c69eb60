"""How an ONNX operator is defined: as one function over primitives, like MXNet's, but under ONNX's conventions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import hybrid_ir as ir
from hybrid._graph.nodes import Body
from hybrid._ops import Attrs, OpContext
from hybrid._ops.registry import Definition
from hybrid._ops.weight_uses import AxisOrder, WeightUses
from hybrid_ir import Tensor

MICROSOFT = "com.microsoft"
# The nodes that a file implies: its inputs' checks, its outputs, and calls of functions.
OWN = "hybrid"
# Among the names of inputs, it stands for all of a variadic tail.
TAIL = "*"

# From a subgraph's inputs and a context to its outputs.
Function = Callable[[Sequence[Tensor], OpContext], list[Tensor]]


class Facts(NamedTuple):
    function: Callable[..., Any]
    settings: Sequence[str] = ()
    statistics: Sequence[str] = ()
    scale_output: int | None = None
    shape_only: Sequence[str] = ()
    attribute_aliases: Mapping[str, str] = {}
    takes_sequence: bool = False  # as its first input; see `sequences.py`
    gives_sequence: bool = False
    weight_uses: WeightUses | None = None
    axis_order: AxisOrder | None = None
    gains: Sequence[str] = ()
    # Given all the attributes: what is unsupported about them together, if anything.
    refuses: Callable[[Attrs], str] = lambda attrs: ""


DEFINED: dict[tuple[str, str], Facts] = {}


def onnx_operator(*names: str, domain: str = "", **facts: Any) -> Callable[[Definition], Definition]:
    """Define the operators of these `names` for all their versions from opset 9 on.

    The function takes inputs by position, where an optional one may be None, and attributes by keyword. It gives a
    tensor, or a list from which the node takes as many as it has outputs. Tensors may be 0-d, empty or boolean.

    - Annotations check the attributes when a file is loaded, as in `_ops/attributes.py`, and a node with any other
      attribute is refused. One annotated `ir.DType` takes ONNX's code of a type. `Any` takes a tensor as a NumPy array,
      and a graph as a `BoundBody`.
    - An attribute that later opsets made an input comes as a constant, if an input has its name and no keyword does.
    - The keywords `opset: int`, `outputs: int` (their count) and `context: OpContext` are given if it has them. So is
      `is_widened: bool`, which says that the file has the first input in one of the types of `narrow.py`.
    - `context.values` gives the elements of an input that decides a shape.

    Facts: `settings` names float inputs that configure it, such as scales and bounds, which are therefore not made
    parameters. `statistics` names those that are parameters without a gradient, as is whatever a node combines
    with the `scale_output`. The rest are as for `Operator`.
    """

    def decorate(function: Definition) -> Definition:
        for name in names:
            # A module runs again if Ctrl-C ended its import.
            if (domain, name) in DEFINED and DEFINED[domain, name].function.__module__ != function.__module__:
                raise ValueError(f"two operators are named {name}")
            DEFINED[domain, name] = Facts(function, **facts)
        return function

    return decorate


@dataclass(frozen=True, eq=False)
class Closure:
    """A graph in an attribute. The values that it reads from outside are the last inputs of its node."""

    body: Body
    inputs: int  # how many it declares
    # For each variable of `body`, its position among the declared inputs followed by the node's captured ones.
    sources: Sequence[int]


@dataclass(frozen=True, eq=False)
class BoundBody:
    """Such a graph as its operator sees it: `body(inputs, context)` gives its outputs."""

    closure: Closure
    captured: Sequence[Tensor]

    @property
    def inputs(self) -> int:
        return self.closure.inputs

    @property
    def outputs(self) -> int:
        return len(self.closure.body.heads)

    def __call__(self, inputs: Sequence[Tensor], context: OpContext, part: Hashable = None) -> list[Tensor]:
        """`part` tells this use of a graph from the node's others, as in `Values.within`."""
        if len(inputs) != self.inputs:
            raise ir.ShapeError(f"its graph takes {self.inputs} inputs, not {len(inputs)}")
        available = [*inputs, *self.captured]
        run: Function = self.closure.body  # type: ignore[assignment]
        with context.values.within(part):
            return run([available[at] for at in self.closure.sources], context)


def scalar(tensor: Tensor, name: str) -> Tensor:
    """An input of one element, whatever its rank, as a 0-d tensor."""
    if tensor.size != 1:
        raise ir.ShapeError(f"{name} must be one number, not of the shape {tensor.shape}")
    return tensor.reshape(())


def integers(values: Sequence[int]) -> Tensor:
    """An int64 vector of numbers and extents."""
    return ir.stack([ir.constant(x, "int64") for x in values]) if values else ir.constant(np.zeros(0, "int64"))
