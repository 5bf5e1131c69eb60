"""Lets code that says `import mxnet` run on hybrid, unedited."""

import importlib
import importlib.util
import logging
import os
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

import hybrid

__all__ = ["install"]

_MXNET_VERSION = "1.9.1"
# MXNet needs NumPy below 1.24, so code written for it may use these spellings, which that release dropped.
_OLD_NUMPY_NAMES = {"int": int, "float": float, "complex": complex, "object": object, "str": str}
# MXNet's `contrib.quantization` has no `__all__`, so a script's `import *` of it gets these too.
_FROM_QUANTIZATION = {"logging": logging, "np": np, "os": os}


def install() -> None:
    """Make `mxnet` and its submodules import as hybrid's own, in this process and in its DataLoader workers.

    It also restores `numpy.int` and its kin. Call it before anything imports `mxnet`. A second call does nothing.
    """
    if any(isinstance(finder, _Importer) for finder in sys.meta_path):
        return
    if sys.modules.get("mxnet") is not None:
        raise RuntimeError("mxnet is already imported; call hybrid.compat.install() before anything imports it")
    sys.meta_path.insert(0, _Importer())
    vars(np).update(_OLD_NUMPY_NAMES)
    quantization = hybrid.contrib.quantization
    vars(quantization).update(_FROM_QUANTIZATION, __all__=[*quantization.__all__, *_FROM_QUANTIZATION])


def _lacking(name: str) -> str:
    return f"{name} is not available: mxnet is provided by hybrid {hybrid.__version__} here, which does not have it"


class _Root(ModuleType):
    """`mxnet` itself. It is the one module that is not shared with hybrid, since its version differs."""

    __version__ = _MXNET_VERSION

    def __getattr__(self, name: str) -> Any:
        try:
            return getattr(hybrid, name)
        except AttributeError:
            raise AttributeError(_lacking(f"mxnet.{name}")) from None

    def __dir__(self) -> list[str]:
        return dir(hybrid)


class _Importer(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "mxnet":
            return None
        if importlib.util.find_spec(_ours(name)) is None:
            # With `name=` set, `from mxnet import np` would swap this message for a vaguer one.
            raise ModuleNotFoundError(_lacking(name))
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return _Root("mxnet", hybrid.__doc__) if spec.name == "mxnet" else None

    def exec_module(self, module: ModuleType) -> None:
        """Put the real module in the place of this stand-in, so that its own name and spec stay as they are."""
        importlib.import_module(_ours(module.__name__))
        # Loaded submodules are entered too. Importing one would set it on its parent, over a function of that name.
        for name, loaded in list(sys.modules.items()):
            if name.startswith("hybrid."):
                sys.modules["mxnet" + name.removeprefix("hybrid")] = loaded


def _ours(name: str) -> str:
    return "hybrid" + name.removeprefix("mxnet")
