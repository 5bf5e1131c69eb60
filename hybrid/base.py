"""The error type and the type groups that MXNet programs import."""

import numpy as np

__all__ = ["MXNetError", "integer_types", "numeric_types", "string_types"]

string_types = (str,)
integer_types = (int, np.integer)
numeric_types = (float, int, np.generic)


class MXNetError(RuntimeError):
    """An operator, a graph or a file was refused."""
