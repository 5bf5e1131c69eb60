"""The error type and the type groups that MXNet programs import."""

from hybrid._base.errors import MXNetError
from hybrid._base.numbers import integer_types, numeric_types
from hybrid._base.publishing import publish

__all__ = ["MXNetError", "integer_types", "numeric_types", "string_types"]

string_types = (str,)
publish(globals())
