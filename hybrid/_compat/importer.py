"""Importing `mxnet` and its submodules as hybrid's own."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import hybrid
from hybrid._compat.paths import HOMES

MXNET_VERSION = "1.9.1"


def _lacking(name: str) -> str:
    return f"{name} is not available: mxnet is provided by hybrid {hybrid.__version__} here, which does not have it"


class _Root(ModuleType):
    """`mxnet` itself. It is the one module that is not shared with hybrid, since its version differs."""

    __version__ = MXNET_VERSION

    def __getattr__(self, name: str) -> Any:
        try:
            return getattr(hybrid, name)
        except AttributeError:
            raise AttributeError(_lacking(f"mxnet.{name}")) from None

    def __dir__(self) -> list[str]:
        return dir(hybrid)


class Importer(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "mxnet":
            return None
        if importlib.util.find_spec(_ours(name)) is None:
            package, _, last = name.rpartition(".")
            if hasattr(sys.modules[package], last):
                return None  # `pydoc.locate` tries each attribute as a module, and expects Python's own error
            # With `name=` set, `from mxnet import x` would swap this message for a vaguer one.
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


def _enter(path: str, module: ModuleType) -> None:
    sys.modules[f"mxnet.{path}"] = module
    package, _, name = _ours(f"mxnet.{path}").rpartition(".")
    vars(importlib.import_module(package)).setdefault(name, module)


def add_module(path: str, **names: Any) -> None:
    """Make a module of these names, which only the alias has."""
    module = importlib.util.module_from_spec(ModuleSpec(f"mxnet.{path}", None))
    vars(module).update(names)
    _enter(path, module)


def install() -> None:
    sys.meta_path.insert(0, Importer())
    for path, home in HOMES.items():
        _enter(path, importlib.import_module(f"hybrid.{home}"))


def _ours(name: str) -> str:
    package, _, last = name.removeprefix("mxnet").removeprefix(".").rpartition(".")
    return ".".join(filter(None, ["hybrid", HOMES.get(package, package), last]))
