"""`Custom`: an operator written in Python, which a compiled graph reaches by a host call."""

import functools
import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

import hybrid_ir as ir
from hybrid._base import modes
from hybrid._base.errors import MXNetError
from hybrid._base.stack import user_stacklevel
from hybrid._ops import residents
from hybrid._ops.attributes import pinned
from hybrid._ops.registry import Attrs, OpContext, operator
from hybrid._ops.shape_rules import Found, Known
from hybrid_ir import Array, Tensor


class CustomCall(Protocol):
    """The user's `CustomOp`, on NumPy arrays."""

    def forward(self, inputs: Sequence[Array], training: bool) -> list[Array]:
        """From the arguments and the states, the outputs and the new states."""

    def backward(self, values: Sequence[Array]) -> list[Array]:
        """From the outputs' gradients, outputs, arguments and states, the arguments' gradients and the new states."""


class Registration(NamedTuple):
    describe: Callable[..., Any]  # from the node's attributes to a `CustomOpProp`
    # From that, and the types of the arguments and of the outputs.
    start: Callable[[Any, Sequence[ir.TensorType], Sequence[ir.TensorType]], CustomCall]


REGISTERED: dict[str, Registration] = {}
# Forward calls of one node that can await their backward call.
MAX_WAITING = 1024


def _describe(attrs: Attrs) -> Any:
    """The user's `CustomOpProp`."""
    if attrs["op_type"] not in REGISTERED:
        raise MXNetError(f"no custom operator is registered as {attrs['op_type']!r}; see operator.register")
    return REGISTERED[attrs["op_type"]].describe(**{key: value for key, value in attrs.items() if key != "op_type"})


def _input_names(attrs: Attrs) -> Sequence[str]:
    described = _describe(attrs)
    return [*described.list_arguments(), *described.list_auxiliary_states()]


def _input_shapes(attrs: Attrs, inputs: Known, outputs: Known) -> Found:
    if not inputs[0]:
        return {}
    described = _describe(attrs)
    arguments, _, *states = described.infer_shape(
        [list(pinned(x or ())) for x in inputs[: len(described.list_arguments())]]
    )
    return dict(enumerate(map(tuple, itertools.chain(arguments, *states))))


def _result_dtypes(described: Any, inputs: Sequence[ir.DType]) -> list[ir.DType]:
    arguments = [dtype.type for dtype in inputs[: len(described.list_arguments())]]
    return [np.dtype(dtype) for dtype in described.infer_type(arguments)[1]]


def _second_derivative(grads: ir.Gradients, results: Sequence[Tensor], operands: Sequence[Tensor]) -> ir.Gradients:
    """It raises when it runs and not when it is built, since recording a gradient builds it in any case."""

    def refuse() -> list[Array]:
        raise MXNetError("the gradient of a custom operator cannot be differentiated; use autograd.Function")

    return ir.Callback(refuse, tuple(operand.type for operand in operands)).apply()


class _Host:
    """Runs one node. Outside an executor each call has its own `CustomOp`.

    Backward finds that of its call by a ticket, as it may have kept values.
    """

    def __init__(self, attrs: Attrs, inputs: Sequence[ir.TensorType], context: OpContext) -> None:
        self.described = described = _describe(attrs)
        self.start, self.training = REGISTERED[attrs["op_type"]].start, context.training
        self._identity, self._input_names = (context.node_name, *sorted(attrs.items()), *inputs), context.input_names
        self.arguments = inputs[: len(described.list_arguments())]
        given = [list(x.shape) for x in self.arguments]
        wanted, shapes = described.infer_shape([list(shape) for shape in given])[:2]
        if list(map(list, wanted)) != given:
            raise ir.ShapeError(f"its infer_shape wants inputs of the shapes {wanted}")
        dtypes = _result_dtypes(described, [x.dtype for x in inputs])
        self.outputs = [ir.TensorType(tuple(map(int, x)), t) for x, t in zip(shapes, dtypes, strict=True)]
        self._tickets = itertools.count()
        self._waiting: dict[int, CustomCall] = {}
        self._latest: dict[int, CustomCall] = {}

    def forward(self, *values: Array) -> list[Array]:
        make = functools.partial(self.start, self.described, self.arguments, self.outputs)
        kept = residents.current.residents
        ticket, instance = next(self._tickets), kept.instance(self._identity, make) if kept else make()
        if self.training or modes.current.recording:
            self._waiting[ticket] = instance
            self._waiting.pop(ticket - MAX_WAITING, None)
        with residents.visiting(None):  # what the user's code calls is not part of the executor
            return [np.array(ticket, "int64"), *instance.forward(values, self.training)]

    def backward(self, ticket: Array, *values: Array) -> list[Array]:
        number = int(ticket)
        if number in self._waiting:
            self._latest = {number: self._waiting.pop(number)}
        if (instance := self._latest.get(number)) is None:
            raise MXNetError(
                f"a custom operator's backward came too late: it can follow the last {MAX_WAITING} forward calls,"
                " and be repeated only for the latest of them"
            )
        with residents.visiting(None):
            results = instance.backward(values)
        count, before = len(self.arguments), values[2 * len(self.outputs) :]
        for at in range(count, len(results)):
            if not np.array_equal(results[at], before[at], equal_nan=True):
                self._write(at, results[at])
        return results[:count]

    def _write(self, at: int, state: Array) -> None:
        kept = residents.current.residents
        if not (kept and self._input_names and kept.write(self._input_names[at], state)):
            message = "what a custom operator's backward writes to aux is kept only in an executor or a Module"
            warnings.warn(f"{message}; here, write it in forward", stacklevel=user_stacklevel())

    def gradient(self, grads: ir.Gradients, results: Sequence[Tensor], operands: Sequence[Tensor]) -> ir.Gradients:
        count, edge = len(self.arguments), 1 + len(self.outputs)
        seeds = [ir.zeros_like(x) if g is None else g for g, x in zip(grads[1:edge], results[1:edge], strict=True)]
        call = ir.Callback(self.backward, tuple(self.arguments), _second_derivative)
        found = call.apply(results[0], *seeds, *results[1:edge], *operands[:count], *results[edge:])
        return [*found, *[None] * (len(operands) - count)]


@operator(
    "Custom",
    used_inputs=_input_names,
    named_auxiliary=lambda attrs: _describe(attrs).list_auxiliary_states(),
    outputs=lambda attrs: len(_describe(attrs).list_outputs()),
    output_names=lambda attrs: _describe(attrs).list_outputs(),
    input_shapes=_input_shapes,
    result_dtypes=lambda attrs, dtypes: _result_dtypes(_describe(attrs), dtypes),
)
def custom(*inputs: Tensor, op_type: str, context: OpContext, **arguments: str) -> Sequence[Tensor]:
    """Run the operator that `operator.register(op_type)` named. Other keywords reach its constructor as strings."""
    given = [ir.TensorType(pinned(x.shape), x.dtype) for x in inputs]  # the user's code gets plain integers
    host = _Host({"op_type": op_type, **arguments}, given, context)
    count = len(host.arguments)
    types = (ir.TensorType((), np.dtype("int64")), *host.outputs, *given[count:])
    is_loss = not getattr(host.described, "need_top_grad_", True)
    _, *results = ir.Callback(host.forward, types, host.gradient, is_loss).apply(*map(context.current, inputs))
    for state, value in zip(inputs[count:], results[len(host.outputs) :], strict=True):
        context.update(state, value)
    return results[: len(host.outputs)]
