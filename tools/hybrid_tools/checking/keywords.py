"""Whether one of our functions takes a keyword."""

import ast
import inspect
from typing import Any

from hybrid._graph import annotations
from hybrid._ops import Operator, attributes

# These say where a result goes or what its node is called.
_OF_EVERY_OPERATOR = ("name", "attr", "out", "ctx", "num_args")


def refusal(function: Any, keyword: str, value: ast.expr) -> str | None:
    """Completes "the function ...", if it is certain to refuse."""
    if isinstance(operator := getattr(function, "_operator", None), Operator):
        return _of_operator(operator, keyword, value)
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters
    except (TypeError, ValueError):
        return None
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return None if takes_any or keyword in parameters else f"takes no argument {keyword}"


def _of_operator(operator: Operator, keyword: str, value: ast.expr) -> str | None:
    kind = operator.kinds.get(operator.attribute_aliases.get(keyword, keyword))
    if kind is not None:
        try:
            if isinstance(value, ast.Constant) and isinstance(value.value, str):
                attributes.convert(kind, value.value)
        except ValueError:
            return f"takes no {keyword}={ast.unparse(value):.100}; it must be {attributes.describe(kind)}"
        return None
    is_known = keyword in (*operator.inputs, *_OF_EVERY_OPERATOR) or annotations.is_annotation(keyword)
    may_be_input = operator.variadic and not isinstance(value, ast.Constant)
    if is_known or may_be_input or operator.takes_any_attribute or (keyword == "inplace" and operator.takes_inplace):
        return None
    return f"takes no argument {keyword}"
