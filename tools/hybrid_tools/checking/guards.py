"""The ways in which code allows for a name to be absent."""

import ast
from collections.abc import Iterator

from hybrid_tools.checking import values

# A `try` that catches everything around more statements than this is no probe for a name.
_LONGEST_PROBE = 3


def probed(test: ast.expr) -> Iterator[str]:
    for node in ast.walk(test):
        match node:
            case ast.Call(ast.Name("hasattr" | "getattr"), [_, ast.Constant(str(name)), *_]):
                yield name


def handled(statement: ast.Try) -> Iterator[str]:
    for handler in statement.handlers:
        caught = {node.id for node in ast.walk(handler.type or ast.Name("Exception")) if isinstance(node, ast.Name)}
        if not isinstance(handler.body[-1], ast.Raise):
            yield from caught
            if caught & {"Exception", "BaseException"} and len(statement.body) <= _LONGEST_PROBE:
                yield from ("ImportError", "AttributeError", "TypeError")


def imports_what_we_have(statement: ast.stmt) -> bool:
    """Then a handler around it, with imports for another version of MXNet, never runs."""
    match statement:
        case ast.Import(names):
            return all(x.name.partition(".")[0] in values.ROOTS and values.find_module(x.name) for x in names)
        case ast.ImportFrom(str(source), names, 0) if source.partition(".")[0] in values.ROOTS:
            module = values.find_module(source)
            return module is not None and all(x.name == "*" or values.member(module, x.name) for x in names)
    return False
