"""What an expression may stand for, judged by the objects that the alias `mxnet` really has."""

import contextlib
import functools
import importlib
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

ROOTS = ("mxnet", "hybrid")


@dataclass(frozen=True)
class Ours:
    """A module, class or function of hybrid's, or NumPy."""

    path: str
    value: Any = field(compare=False)


@dataclass(frozen=True)
class Instance:
    """Of one of our classes, or of the user's subclass of some."""

    path: str
    classes: tuple[type, ...]
    is_of_subclass: bool = False


@dataclass(frozen=True)
class Subclass:
    instance: Instance


@dataclass(frozen=True)
class UsersModule:
    path: Path  # without `.py`


Value = Ours | Instance | Subclass | UsersModule | None  # None is anything else
# An expression stands for one of these. It is empty for `None`, and after a name that has been reported.
Values = frozenset[Value]
NOTHING: Values = frozenset()
UNKNOWN: Values = frozenset([None])


def only(value: Value) -> Values:
    return frozenset([value])


def find_module(path: str) -> Ours | None:
    """`path` starts with one of the roots, under both of which the alias has the same modules."""
    try:
        _, dot, rest = path.partition(".")
        return _named(path, importlib.import_module(f"mxnet{dot}{rest}"))
    except ImportError:
        return None


def array_modules() -> Values:
    """What the `F` of `hybrid_forward` may be."""
    return frozenset(map(find_module, ("mxnet.ndarray", "mxnet.symbol")))


def _named(path: str, value: Any) -> Ours:
    """A module that another happens to export goes by its own, shorter path."""
    if isinstance(value, ModuleType) and (value is np or value.__name__.count(".") < path.count(".")):
        is_aliased = path.startswith("mxnet")
        path = value.__name__.replace("hybrid", "mxnet", 1) if is_aliased else value.__name__
    return Ours(path, value)


def _is_foreign(value: Any) -> bool:
    return isinstance(value, ModuleType) and value is not np and value.__name__.partition(".")[0] not in ROOTS


def member(owner: Ours | Instance, name: str) -> Values | None:
    """None if `owner` certainly lacks it."""
    path = f"{owner.path}.{name}"
    if isinstance(owner, Instance):
        return _of_instance(owner, name, path)
    if not isinstance(owner.value, ModuleType | type) or (name.startswith("__") and name.endswith("__")):
        return UNKNOWN
    if owner.value is np:
        return UNKNOWN if name in dir(np) else None
    with contextlib.suppress(AttributeError, ImportError):
        value = getattr(owner.value, name)
        return UNKNOWN if _is_foreign(value) else only(_named(path, value))
    found = find_module(path) if isinstance(owner.value, ModuleType) else None
    return only(found) if found else None


def _of_instance(owner: Instance, name: str, path: str) -> Values | None:
    for kind in owner.classes:
        if hasattr(kind, name):
            is_method = callable(method := getattr(kind, name)) and not owner.is_of_subclass
            return only(Ours(path, method)) if is_method else UNKNOWN
    # A subclass gets public attributes in too many ways to be sure of one.
    is_sure = not name.startswith("__") and (name.startswith("_") or not owner.is_of_subclass)
    may_have = any(_may_have(kind, name) for kind in owner.classes)
    return None if is_sure and not may_have else UNKNOWN


def _may_have(kind: type, name: str) -> bool:
    names = _names_in(kind)
    makes_up_names = hasattr(kind, "__getattr__") or ("setattr" in names and not name.startswith("_"))
    return makes_up_names or name in names


@functools.cache
def _names_in(kind: type) -> frozenset[str]:
    """All that its code mentions, among which are the attributes that it gives its instances."""
    names: set[str] = set()
    for base in kind.__mro__:
        names.update(getattr(base, "__annotations__", ()))
        for value in vars(base).values():
            while isinstance(code := getattr(value, "__code__", None), CodeType):
                names.update(code.co_names, (text for text in code.co_consts if isinstance(text, str)))
                value = getattr(value, "__wrapped__", None)
    return frozenset(names)


def exported(module: Ours) -> dict[str, Values]:
    """What `import *` binds."""
    names = getattr(module.value, "__all__", None) or [name for name in dir(module.value) if not name.startswith("_")]
    return {name: member(module, name) or UNKNOWN for name in names}


def result_of(callee: Value) -> Value:
    if isinstance(callee, Subclass):
        return callee.instance
    if isinstance(callee, Ours) and isinstance(callee.value, type) and callee.value.__module__.startswith(ROOTS):
        return Instance(callee.path, (callee.value,))
    return None


def subclass_of(bases: list[Values]) -> Subclass | None:
    """Only if all that it inherits is known."""
    instances = [result_of(base) for alternatives in bases for base in alternatives or UNKNOWN]
    known = [instance for instance in instances if isinstance(instance, Instance)]
    if not known or len(known) < len(instances):
        return None
    return Subclass(Instance(known[0].path, tuple(kind for each in known for kind in each.classes), True))
