"""ONNX's operators as the nodes of a graph hold them."""

from __future__ import annotations

import functools
import typing
from collections.abc import Sequence
from typing import Any, NamedTuple

import hybrid_ir as ir
from hybrid._base.errors import MXNetError
from hybrid._graph.annotations import MAX_RANK
from hybrid._onnx.operators import OWN, BoundBody, Closure, Facts
from hybrid._onnx.ops import facts_of
from hybrid._ops import Attrs, OpContext, Operator
from hybrid._ops.values import DependsOnData
from hybrid_ir import Tensor
from hybrid_ir.precision.marks import is_mark

# The keywords that the reader fills in from a node, for a function that has them.
_FROM_NODE = ("opset", "outputs", "is_widened")


class Wiring(NamedTuple):
    """What a node's attribute `wiring` says of its inputs and outputs."""

    opset: int
    outputs: int
    absent: tuple[int, ...] = ()  # the optional inputs that it leaves out, before others that it gives
    captured: int = 0
    is_widened: bool = False


class OnnxOperator(Operator):
    def __init__(self, domain: str, name: str, facts: Facts) -> None:
        super().__init__(
            name,
            facts.function,
            attribute_aliases=facts.attribute_aliases,
            outputs=lambda attrs: attrs["wiring"].outputs,
            shape_only=facts.shape_only,
            reads_values=True,
            weight_uses=facts.weight_uses,
            axis_order=facts.axis_order,
            gains=facts.gains,
            output_names=[""] if (domain, name) == (OWN, "Output") else (),
        )
        self.domain, self.settings, self.statistics = domain, facts.settings, facts.statistics
        self.takes_sequence, self.gives_sequence = facts.takes_sequence, facts.gives_sequence
        self.scale_output, self._refuses = facts.scale_output, facts.refuses
        self.from_node = [keyword for keyword in _FROM_NODE if self.kinds.pop(keyword, None)]
        hints = typing.get_type_hints(facts.function)
        self.required = [at for at, name in enumerate(self.inputs) if hints[name] is Tensor]  # by position

    def __reduce__(self) -> tuple[Any, ...]:
        return find_operator, (self.domain, self.name)

    @property
    def pickled(self) -> Operator:
        return self

    def given_inputs(self, attrs: Attrs) -> Sequence[str]:
        return [name for at, name in enumerate(self.inputs) if at not in attrs["wiring"].absent]

    def check(self, given: Attrs) -> dict[str, Any]:
        checked = super().check(given)
        if reason := self._refuses({**self.defaults, **checked}):
            raise MXNetError(f"{self.name} {reason}")
        return checked

    def apply(self, inputs: Sequence[Tensor], attrs: Attrs, context: OpContext) -> list[Tensor]:
        keywords = {**self.defaults, **attrs}
        wiring: Wiring = keywords.pop("wiring")
        edge = len(inputs) - wiring.captured
        given: list[Tensor | None] = list(inputs[:edge])
        for position in wiring.absent:
            given.insert(position, None)
        for name, value in keywords.items():
            if isinstance(value, Closure):
                keywords[name] = BoundBody(value, inputs[edge:])
        for name in self.from_node:
            keywords[name] = getattr(wiring, name)
        if self.takes_context:
            keywords["context"] = context
        draws = context.draws
        try:
            results = self.function(*given, **keywords)
            results = [results] if isinstance(results, Tensor) else results
            if len(results) < wiring.outputs:
                raise ir.ShapeError(f"it has {len(results)} outputs, not {wiring.outputs}")
            if any(result.ndim > MAX_RANK for result in results):
                raise ir.ShapeError(f"its result has more than {MAX_RANK} axes, the limit")
        except DependsOnData:
            if context.draws > draws:  # the next stage would run the node again, and draw other numbers
                raise MXNetError(
                    f"{self.name} cannot draw random numbers before a shape that depends on data"
                ) from None
            raise
        except (ValueError, IndexError, ArithmeticError) as error:  # a file may hold any numbers
            shapes = " and ".join(str(tensor.shape) for tensor in inputs[:edge])
            prefix = "" if self.domain == OWN else f"{self.name}{f' on {shapes}' if shapes else ''}: "
            raise MXNetError(f"{prefix}{error}") from None
        return [x if _keeps_codes(x) else context.values.folded(x) for x in results[: wiring.outputs]]


def _keeps_codes(tensor: Tensor) -> bool:
    """A small dequantized weight must not become a constant, which a product would take for floats."""
    return is_mark(tensor.under(ir.Reshape, ir.Slice, ir.Transpose).node)


@functools.cache
def find_operator(domain: str, name: str) -> OnnxOperator | None:
    facts = facts_of(domain, name)
    return facts and OnnxOperator(domain, name, facts)
