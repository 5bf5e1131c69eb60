"""The error type and the type groups that MXNet programs import."""

import numpy as np

from hybrid._files import printable

__all__ = ["MXNetError", "integer_types", "numeric_types", "string_types"]

string_types = (str,)
integer_types = (int, np.integer)
numeric_types = (float, int, np.generic)


class MXNetError(RuntimeError):
    """An operator, a graph or a file was refused."""

    def __str__(self) -> str:
        """Messages quote names from files, which must not drive the terminal."""
        return "\n".join(map(printable, super().__str__().split("\n")))
