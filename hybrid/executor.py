"""A symbol bound to arrays, and compiled for them."""

from hybrid._base.publishing import publish
from hybrid._jit.executor import Executor

__all__ = ["Executor"]
publish(globals())
