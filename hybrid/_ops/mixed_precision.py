"""The switch of `contrib.amp`, with which layers take their float32 weights in bfloat16 wherever they are traced."""

import contextlib
import threading
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import hybrid_ir as ir
from hybrid._ops.registry import OPERATORS, Attrs, Operator
from hybrid._ops.weight_uses import WeightUse
from hybrid_ir import Tensor
from hybrid_ir.precision.marks import is_mark


def layer_operators() -> list[str]:
    """Those that multiply by an input which is a weight by definition. An eager `dot` cannot tell which of its is."""
    layers = {op for op in OPERATORS.values() if op.weights}
    return sorted(op.name for op in layers if op.weight_uses and op.weight_uses(op.defaults)[0].kind != "table")


class Selection(NamedTuple):
    """Names of layer operators, and the values of attributes with which one of them stays in float32."""

    operators: frozenset[str]
    exceptions: tuple[tuple[str, str, object], ...] = ()

    def uses(self, op: Operator, attrs: Attrs) -> dict[int, WeightUse]:
        """By position, the inputs that may be weights to round."""
        if not op.weight_uses:
            return {}
        attrs = {**op.defaults, **attrs}
        if OPERATORS.get(op.name) is not op:
            # The lists cannot name ONNX's operators, so a user who keeps some products in float32 keeps these too.
            if self != Selection(frozenset(layer_operators())):
                return {}
        elif op.name not in self.operators or any((op.name, *item) in self.exceptions for item in attrs.items()):
            return {}
        places = {name: at for at, name in enumerate(op.given_inputs(attrs))}
        return {places[use.weight]: use for use in op.weight_uses(attrs) if use.kind != "table"}


class _Thread(threading.local):
    is_suspended = False


# For the whole process. Whoever changes it must drop the programs that were built before.
selection: Selection | None = None
_thread = _Thread()


def in_force() -> Selection | None:
    return None if _thread.is_suspended else selection


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """For what writes the model to a file, or measures it. Programs that are built meanwhile must not be kept."""
    outer, _thread.is_suspended = _thread.is_suspended, True
    try:
        yield
    finally:
        _thread.is_suspended = outer


def rounded_operands(operands: Sequence[Tensor], weights: Collection[int]) -> Sequence[Tensor]:
    """Under MXNet's casts a layer takes float16 beside float32, so here it does too. All in float16, it stays so."""
    if not (weights and any(x.dtype == "float32" for x in operands)):
        return operands
    wide = [x.astype("float32") if x.dtype == "float16" else x for x in operands]
    return [ir.in_bfloat16(x) if at in weights and _is_plain_float32(x) else x for at, x in enumerate(wide)]


def _is_plain_float32(weight: Tensor) -> bool:
    """One that has a precision of its own keeps it."""
    return weight.dtype == "float32" and not any(map(is_mark, ir.ancestors([weight])))
