"""Finding the subclasses of a base class by name, as `init.create` and `metric.create` do."""

import json
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

__all__ = ["get_alias_func", "get_create_func", "get_register_func", "get_registry"]

_Base = TypeVar("_Base")
_Class = TypeVar("_Class", bound=type)
_Function = TypeVar("_Function", bound=Callable[..., Any])
# For each base class, its subclasses by lower-case name.
_REGISTRY: defaultdict[type, dict[str, Any]] = defaultdict(dict)


class _Register(Protocol):
    def __call__(self, klass: _Class, name: str | None = None) -> _Class: ...


def _beside(base_class: type, function: _Function) -> _Function:
    """Name `function` as a member of the module that has `base_class`, where it is usually kept. Pickle looks there."""
    function.__module__, function.__qualname__ = base_class.__module__, function.__name__
    return function


def get_registry(base_class: type[_Base]) -> dict[str, type[_Base]]:
    """A copy of the table of registered subclasses, by lower-case name."""
    return dict(_REGISTRY[base_class])


def get_register_func(base_class: type, nickname: str) -> _Register:
    """The class decorator `register(klass, name=None)`. Messages call a subclass a `nickname`."""
    table = _REGISTRY[base_class]

    def register(klass: _Class, name: str | None = None) -> _Class:
        """Let `create` find a class by its name, in any case."""
        if not issubclass(klass, base_class):
            raise TypeError(f"{klass.__name__} is not a subclass of {base_class.__name__}")
        name = (name or klass.__name__).lower()
        if table.get(name, klass) is not klass:
            warnings.warn(f"{klass.__module__}.{klass.__name__} replaces the {nickname} named {name!r}", stacklevel=2)
        table[name] = klass
        return klass

    return _beside(base_class, register)


def get_alias_func(base_class: type, nickname: str) -> Callable[..., Callable[[_Class], _Class]]:
    """The function `alias(*aliases)`, which gives a class decorator."""
    register = get_register_func(base_class, nickname)

    def alias(*aliases: str) -> Callable[[_Class], _Class]:
        """A class decorator that registers further names."""

        def decorate(klass: _Class) -> _Class:
            for name in aliases:
                register(klass, name)
            return klass

        return decorate

    return _beside(base_class, alias)


def get_create_func(base_class: type[_Base], nickname: str) -> Callable[..., _Base]:
    """The function `create(name, ...)`, whose first argument may also go by the keyword `nickname`."""
    table = _REGISTRY[base_class]

    def create(*args: Any, **kwargs: Any) -> _Base:
        """An instance from itself, from a name and its arguments, from a dict of both, or from their JSON."""
        if not args and nickname not in kwargs:
            raise TypeError(f"the name of the {nickname} is missing")
        name, *rest = args or [kwargs.pop(nickname)]
        if isinstance(name, base_class):
            if rest or kwargs:
                raise TypeError(f"this {type(name).__name__} is already built, so it takes no arguments")
            return name
        match json.loads(name) if isinstance(name, str) and name.startswith(("[", "{")) else name:
            case [str(name), dict(saved)]:
                return create(name, *rest, **(saved | kwargs))
            case dict(saved) if nickname in saved:
                options = saved | kwargs
                return create(options.pop(nickname), *rest, **options)
            case str(name) if name.lower() in table:
                return table[name.lower()](*rest, **kwargs)  # type: ignore[no-any-return]
        raise ValueError(f"no {nickname} is named {name!r}; there are {', '.join(sorted(table))}")

    return _beside(base_class, create)
