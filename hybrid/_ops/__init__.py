"""Operator definitions. Importing this package registers those of every module in it."""

import importlib
import pkgutil

from hybrid._ops.registry import OPERATORS, Attrs, OpContext, Operator

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = ["OPERATORS", "Attrs", "OpContext", "Operator"]
