"""The error type and the type groups that MXNet programs import."""

from hybrid._array.namespace import EagerOnlyError as EagerOnlyError
from hybrid._base.errors import MXNetError
from hybrid._base.numbers import integer_types, numeric_types
from hybrid._base.publishing import publish
from hybrid._formats.params import MissingFileError as MissingFileError
from hybrid._jit.tracing import TracingError as TracingError
from hybrid._jit.tracing import UnknownTypeError as UnknownTypeError

__all__ = ["MXNetError", "integer_types", "numeric_types", "string_types"]

string_types = (str,)
publish(globals(), "EagerOnlyError", "MissingFileError", "TracingError", "UnknownTypeError")
