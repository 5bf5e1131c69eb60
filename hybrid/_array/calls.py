"""Binding a call's arguments to an operator."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hybrid._ops import OPERATORS, Attrs, Operator, attributes

# (operator, inputs, keywords) -> what the user gets. Inputs follow `operator.inputs`, with None for one left out.
# Keywords are not checked yet, and include those that are no attributes, such as `name` and `out`.
Invoke = Callable[[Operator, list[Any], dict[str, Any]], Any]


class Frontend:
    """The operators as functions of one `kind` of value: NDArray, Symbol, or the subclass of either for `mx.np`."""

    def __init__(self, kind: type, invoke: Invoke, classic: "Frontend | None" = None) -> None:
        """One for `mx.np` names its `classic` twin."""
        self.kind, self.invoke = kind, invoke
        self.classic: Frontend = classic or self
        self.numpy: Frontend = self
        self.classic.numpy = self

    def require_own(self, value: Any, what: str) -> None:
        """Each family of operators refuses the values of the other, whose shapes and dtypes follow other rules."""
        if not isinstance(value, self.classic.kind):
            is_numpys = isinstance(value, np.ndarray)
            advice = " of NumPy; convert it with mx.nd.array or mx.np.array" if is_numpys else ""
            raise TypeError(f"{what} must be of type {self.kind.__name__}, not {type(value).__name__}{advice}")
        if getattr(value, "_frontend", self) is not self:
            given, wanted = ("np", "nd") if self is self.classic else ("nd", "np")
            raise TypeError(
                f"{what} is an array of mx.{given}, where one of mx.{wanted} is needed; "
                f"convert it with as_{wanted}_ndarray()"
                + (", or call npx.set_np() before parameters and batches are made" if wanted == "np" else "")
            )

    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        return self.bind(OPERATORS[name], arguments, keywords)

    def bind(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        return self.invoke(operator, self.inputs_of(operator, arguments, keywords), keywords)

    def inputs_of(self, operator: Operator, arguments: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
        """As in MXNet, the inputs come first and then the attributes, each by position or by name.

        Afterwards `keywords` holds all of the attributes, and no input.
        """
        names, kind = operator.inputs, self.kind
        inputs = list(arguments)
        if operator.variadic:
            self._bind_variadic(operator, inputs, keywords)
        elif len(inputs) > len(names):
            extra = inputs[len(names) :]
            del inputs[len(names) :]
            if len(extra) > len(operator.kinds):
                raise TypeError(f"{operator.name} takes ({', '.join([*names, *operator.kinds])}), but got more")
            for name, value in zip(operator.kinds, extra, strict=False):
                if name in keywords:
                    raise TypeError(f"{operator.name} got {name} twice")
                keywords[name] = value
        else:
            for name in names[len(inputs) :]:
                inputs.append(keywords.pop(name, None))
        for value in inputs:
            if type(value) is not kind and value is not None:
                position = next(at for at, other in enumerate(inputs) if other is value)
                label = names[position] if position < len(names) else f"input {position}"
                self.require_own(value, f"{operator.name}: {label}")
        return inputs

    def _bind_variadic(self, operator: Operator, inputs: list[Any], keywords: dict[str, Any]) -> None:
        named = {
            name: keywords.pop(name)
            for name in list(keywords)
            if name != "out" and isinstance(keywords[name], self.classic.kind)
        }
        if named and operator.used_inputs:
            attrs = {name: value for name, value in keywords.items() if name not in ("name", "attr", "out", "_hint")}
            order = operator.input_names(operator.check(attrs))
        else:
            order = operator.inputs
        inputs += [named.pop(name, None) for name in order[len(inputs) :]]
        inputs += named.values()
        count = len(inputs) - sum(value is None for value in inputs)
        if "num_args" in operator.kinds:
            keywords.setdefault("num_args", count)
        elif int(claimed := keywords.pop("num_args", count)) != count:
            raise TypeError(f"{operator.name}: num_args is {claimed}, but there are {count} inputs")

    def function(self, operator: Operator, name: str, module: str) -> Callable[..., Any]:
        bind = self.bind

        def function(*arguments: Any, **keywords: Any) -> Any:
            return bind(operator, arguments, keywords)

        function.__name__ = function.__qualname__ = name
        function.__module__ = module
        function.__doc__ = _documentation(operator, self.kind.__name__)
        function.__signature__ = _signature(operator, self.kind.__name__)  # type: ignore[attr-defined]
        function.__annotations__ = {}
        function._operator = operator  # type: ignore[attr-defined]
        return function


def align(operator: Operator, inputs: Sequence[Any], attrs: Attrs) -> list[Any]:
    """Bound inputs in the order of `operator.input_names(attrs)`, with None for one left out, then any surplus."""
    names = operator.input_names(attrs)
    given = [value for value in inputs if value is not None]
    if len(given) >= len(names):
        return given
    if operator.variadic:
        return [*inputs, *[None] * (len(names) - len(inputs))]
    by_name = dict(zip(operator.inputs, inputs, strict=False))
    aligned = [by_name.pop(name, None) for name in names]
    return aligned + [value for value in by_name.values() if value is not None]


def _signature(operator: Operator, kind: str) -> inspect.Signature:
    Parameter = inspect.Parameter
    parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=None) for name in operator.inputs]
    if operator.variadic:
        parameters.append(Parameter("inputs", Parameter.VAR_POSITIONAL))
    defaults = {name: operator.defaults.get(name) for name in operator.kinds}
    position = Parameter.KEYWORD_ONLY if operator.variadic else Parameter.POSITIONAL_OR_KEYWORD
    parameters += [Parameter(name, position, default=default) for name, default in defaults.items()]
    options = [name for name in ("attr" if "Symbol" in kind else "out", "name") if name not in defaults]
    parameters += [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in options]
    if operator.takes_any_attribute:
        parameters.append(Parameter("attributes", Parameter.VAR_KEYWORD))
    return inspect.Signature(parameters)


def _documentation(operator: Operator, kind: str) -> str:
    lines = [inspect.getdoc(operator.function) or operator.name, "", "Parameters", "----------"]
    lines += [f"{name} : {kind}" for name in [*operator.inputs, *["*inputs"] * operator.variadic]]
    for name, annotation in operator.kinds.items():
        need = f"default {attributes.to_text(operator.defaults[name])}" if name in operator.defaults else "required"
        spellings = "".join(f"; also {alias}" for alias, target in operator.attribute_aliases.items() if target == name)
        lines.append(f"{name} : {attributes.describe(annotation)}; {need}{spellings}")
    if operator.aliases:
        lines += ["", f"Names: {', '.join([operator.name, *operator.aliases])}"]
    return "\n".join(lines)
