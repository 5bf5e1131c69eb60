"""The operators of `mx.np`, under the names and with the attributes that MXNet's graphs give them."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
