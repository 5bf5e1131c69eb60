"""The state of Python's own library that code written for MXNet takes for granted."""

import multiprocessing.context
import pkgutil
from typing import Any

# Importing MXNet loads these, so old code gets away with importing only their packages.
_SUBMODULES = "importlib.util multiprocessing.pool multiprocessing.queues urllib.parse urllib.request"


def install() -> None:
    for name in _SUBMODULES.split():
        pkgutil.resolve_name(name)
    # Old programs count on forked workers, unlike Python 3.14. `set_start_method` would forbid them their own choice.
    default: Any = multiprocessing.context._default_context
    default._default_context = multiprocessing.get_context("fork")
