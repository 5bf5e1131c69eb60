"""An operator of MXNet's that has no attributes overlooks any keyword, so old code passes some that mean nothing."""

import warnings
from collections.abc import Callable
from typing import Any

from hybrid._compat.adding import around
from hybrid._graph.origin import user_stacklevel
from hybrid._ops import Attrs, Operator


def _check(ours: Callable[..., dict[str, Any]], operator: Operator, given: Attrs) -> dict[str, Any]:
    if given and operator.overlooks_keywords and (strays := given.keys() - operator.kinds.keys()):
        message = f"{operator.name} has no argument {min(strays)!r}; it is ignored, as in MXNet"
        warnings.warn(message, stacklevel=user_stacklevel())
        given = {name: value for name, value in given.items() if name not in strays}
    return ours(operator, given)


def install() -> None:
    around(Operator, "check")(_check)
