"""The functions of `mx.np`. Each module lists its own in `__all__`."""

import importlib
import pkgutil
from typing import Any

FUNCTIONS: dict[str, Any] = {}
for _found in pkgutil.iter_modules(__path__):
    _module = importlib.import_module(f"{__name__}.{_found.name}")
    FUNCTIONS |= {name: getattr(_module, name) for name in _module.__all__}
