"""Which versions of ONNX's operators are implemented, and the function bodies that its schemas give."""

from typing import Any

from hybrid._onnx.package import require_onnx

NEWEST = 29
# From here to opset 9, operators only gained types and lost attributes, which are refused by name.
_OLDEST_ALIKE = 7


def plain_domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def schema_of(name: str, opset: int) -> Any:
    """That of an operator in the default domain, or None."""
    defs = require_onnx().defs
    try:
        return defs.get_schema(name, min(max(opset, 0), 1 << 20))
    except (defs.SchemaError, TypeError):
        return None


def means_the_same(name: str, opset: int) -> bool:
    """Whether an operator in this opset is one of the versions from opset 9 to NEWEST."""
    if _OLDEST_ALIKE <= opset <= NEWEST:
        return True
    schema = schema_of(name, opset)
    if opset > NEWEST:
        return bool(schema and opset <= require_onnx().defs.onnx_opset_version() and schema.since_version <= NEWEST)
    return bool(schema and schema.since_version == schema_of(name, _OLDEST_ALIKE).since_version)


def body_of(schema: Any, opset: int, node: Any, types: list[Any]) -> Any:
    """The FunctionProto for a node, given a TypeProto for each of its inputs."""
    onnx = require_onnx()
    if schema.has_context_dependent_function:
        version = _latest(schema.context_dependent_function_opset_versions, opset)
        given = node.SerializeToString(), [kind.SerializeToString() for kind in types]
        return onnx.FunctionProto.FromString(schema.get_context_dependent_function_with_opset_version(version, *given))
    version = _latest(schema.function_opset_versions, opset)
    return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))


def _latest(versions: list[int], opset: int) -> int:
    """A body may need a later opset than its operator does. It names its own."""
    return max((version for version in versions if version <= opset), default=min(versions))
