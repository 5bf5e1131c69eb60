"""The operator registry. `nd.X`, `sym.X`, shapes, gradients and attribute checks all derive from one function."""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import hybrid_ir as ir
from hybrid._base.errors import MXNetError
from hybrid._ops import attributes
from hybrid_ir import Shape, Tensor

Attrs = Mapping[str, Any]
# Given the attributes, the input shapes and the output shapes (None or a 0 extent where unknown), return the shapes
# that follow for inputs, by input name or, for an operator with any number of inputs, by position.
ShapeRule = Callable[[Attrs, Sequence[Shape | None], Sequence[Shape | None]], Mapping[Any, Shape]]
Definition = TypeVar("Definition", bound=Callable[..., Any])

OPERATORS: dict[str, "Operator"] = {}


class Context:
    """What an operator may ask of the trace that it is part of. An operator takes it as the keyword `context`.

    `key` is an int64 input `(seed, first counter)` that the graph needs if `draws` is not zero.
    """

    def __init__(self, training: bool) -> None:
        self.training = training
        self.key = ir.placeholder((2,), "int64")
        self.draws = 0
        self.updates: dict[Tensor, Tensor] = {}

    def next_key(self) -> Tensor:
        """A key for `ir.uniform` and its kin. Each draw takes one counter, eager or compiled."""
        self.draws += 1
        return ir.derive_key(self.key[0], self.key[1] + self.draws)

    def current(self, state: Tensor) -> Tensor:
        """`state` after the updates so far, for a layer that runs twice in one graph."""
        return self.updates.get(state, state)

    def update(self, state: Tensor, value: Tensor) -> None:
        """Overwrite the input `state` when the graph has run. Nothing happens if `state` is not an input."""
        self.updates[state] = ir.stop_gradient(value)

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> ir.Graph:
        """The traced graph. If it drew random numbers, the key goes before its other inputs."""
        inputs = [self.key, *inputs] if self.draws else inputs
        return ir.Graph(inputs, outputs, {at: self.updates[x] for at, x in enumerate(inputs) if x in self.updates})


@dataclass(eq=False)
class Operator:
    """An operator's function and what its signature says: arrays by position, then attributes by keyword."""

    name: str  # as in a -symbol.json
    function: Callable[..., Any]
    aliases: Sequence[str] = ()
    outputs: int | Callable[[Attrs], int] = 1
    used_inputs: Callable[[Attrs], Sequence[str]] | None = None
    auxiliary: Sequence[str] = ()
    input_shapes: ShapeRule | None = None
    # Only for an operator that cannot be traced on trial shapes: its results' dtypes, given the inputs'.
    result_dtypes: Callable[[Attrs, Sequence[ir.DType]], Sequence[ir.DType]] | None = None
    attribute_aliases: Mapping[str, str] = field(default_factory=dict)
    # Whether float16 inputs are computed in float32, because sums or positions arise on the way to the results.
    in_float32: bool = False

    def __post_init__(self) -> None:
        parameters = inspect.signature(self.function).parameters.values()
        hints = typing.get_type_hints(self.function, include_extras=True)
        self.inputs = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        self.variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
        self.takes_any_attribute = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.takes_context = "context" in hints
        keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY and p.name != "context"]
        self.kinds = {p.name: hints[p.name] for p in keywords}
        self.defaults = {
            p.name: attributes.convert(hints[p.name], p.default) for p in keywords if p.default is not p.empty
        }

    def check(self, given: Attrs) -> dict[str, Any]:
        """The given attributes, converted and checked. None stands for an attribute's default, as in MXNet."""
        checked = {}
        for name, value in given.items():
            name = self.attribute_aliases.get(name, name)
            if name not in self.kinds:
                if self.takes_any_attribute:
                    checked[name] = str(value)
                    continue
                allowed = ", ".join([*self.inputs, *self.kinds]) or "no keyword"
                raise MXNetError(f"{self.name} has no argument {name!r}; it takes {allowed}")
            try:
                checked[name] = attributes.convert(self.kinds[name], value)
            except ValueError:
                if value is not None:
                    wanted = attributes.describe(self.kinds[name])
                    raise MXNetError(f"{self.name}: {name} must be {wanted}, not {value!r:.200}") from None
        missing = [name for name in self.kinds if name not in checked and name not in self.defaults]
        if missing:
            raise MXNetError(f"{self.name} needs the argument {', '.join(missing)}")
        return checked

    def input_names(self, attrs: Attrs) -> Sequence[str]:
        """The inputs that it takes with these checked attributes, in order, not counting a variadic tail."""
        return self.used_inputs({**self.defaults, **attrs}) if self.used_inputs else self.inputs

    def output_count(self, attrs: Attrs) -> int:
        return self.outputs if isinstance(self.outputs, int) else self.outputs({**self.defaults, **attrs})

    def apply(self, inputs: Sequence[Tensor], attrs: Attrs, context: Context) -> list[Tensor]:
        """Trace the operator on checked attributes. A misfit raises MXNetError with the operator and the shapes."""
        names = self.input_names(attrs)
        if len(inputs) < max(len(names), self.variadic) or (len(inputs) > len(names) and not self.variadic):
            raise MXNetError(f"{self.name} takes the inputs ({', '.join(names)}), but got {len(inputs)}")
        keywords = {**self.defaults, **attrs, **({"context": context} if self.takes_context else {})}
        widens = self.in_float32 and all(x.dtype == "float16" for x in inputs)
        if widens:
            inputs = [x.astype("float32") for x in inputs]
        try:
            if self.variadic:
                results = self.function(*inputs, **keywords)
            else:
                results = self.function(**dict(zip(names, inputs, strict=True)), **keywords)
        except ir.ShapeError as error:
            shapes = " and ".join(str(tensor.shape) for tensor in inputs)
            raise MXNetError(f"{self.name}{f' on {shapes}' if inputs else ''}: {error}") from None
        results = [results] if isinstance(results, Tensor) else results
        if widens:
            results = [x.astype("float16") for x in results]
        # An array has at least one axis.
        return [x if x.ndim else x.reshape((1,)) for x in results]


def register(definition: Operator) -> None:
    for key in (definition.name, *definition.aliases):
        if key in OPERATORS:
            raise ValueError(f"two operators are named {key}")
        OPERATORS[key] = definition


def operator(name: str | None = None, **options: Any) -> Callable[[Definition], Definition]:
    """Register a function under MXNet's registered `name`, by default its own. `options` are fields of `Operator`."""

    def decorate(function: Definition) -> Definition:
        register(Operator(name or function.__name__, function, **options))
        return function

    return decorate
