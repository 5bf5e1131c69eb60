"""What MXNet programs ask about their environment, and NumPy's mode, which belongs to each thread."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from hybrid._base import modes
from hybrid.context import num_gpus as get_gpu_count

__all__ = [
    "get_gpu_count",
    "is_np_array",
    "is_np_shape",
    "np_array",
    "np_shape",
    "reset_np",
    "set_np",
    "set_np_shape",
    "use_np",
    "use_np_array",
    "use_np_shape",
]

_Decorated = TypeVar("_Decorated", bound=Callable[..., Any])


def is_np_array() -> bool:
    """Whether new parameters and batches are arrays of `mx.np`."""
    return modes.current.np_array


def is_np_shape() -> bool:
    """Whether `()` and 0 mean what they say in a shape, so that an unknown extent is -1."""
    return modes.current.np_shape


def set_np(shape: bool = True, array: bool = True) -> None:
    """Switch NumPy's shapes and arrays on or off. The arrays need the shapes."""
    if array and not shape:
        raise ValueError("set_np: array=True needs shape=True, since an array of mx.np may have no axes")
    modes.current.np_shape, modes.current.np_array = bool(shape), bool(array)


def reset_np() -> None:
    """Switch NumPy's shapes and arrays off."""
    set_np(False, False)


def set_np_shape(active: bool) -> bool:
    """Switch NumPy's shapes on or off, and return the previous setting."""
    previous = is_np_shape()
    if is_np_array() and not active:
        raise ValueError("set_np_shape: NumPy's arrays are on, and need its shapes; call reset_np() to end both")
    modes.current.np_shape = bool(active)
    return previous


def np_shape(active: bool = True) -> AbstractContextManager[None]:
    """A `with` block in which NumPy's shapes are on, or off."""
    return modes.Setting("np_shape", bool(active))


def np_array(active: bool = True) -> AbstractContextManager[None]:
    """A `with` block in which NumPy's arrays are on, or off."""
    return modes.Setting("np_array", bool(active))


def use_np_shape(func: _Decorated) -> _Decorated:
    """Run a function, or the methods and properties of a class, with NumPy's shapes."""
    return _within("np_shape", func)  # type: ignore[no-any-return]


def use_np_array(func: _Decorated) -> _Decorated:
    """Run a function, or the methods and properties of a class, with NumPy's arrays."""
    return _within("np_array", func)  # type: ignore[no-any-return]


def use_np(func: _Decorated) -> _Decorated:
    """Run a function, or the methods and properties of a class, as after `set_np()`."""
    return use_np_shape(use_np_array(func))


def _within(mode: str, target: Any) -> Any:
    if inspect.isclass(target):
        # What it inherits too, so that a block's `initialize` and `forward` run in the mode.
        for name in dir(target):
            member = inspect.getattr_static(target, name)
            is_wanted = not name.startswith("_") or name == "__init__" or name in vars(target)
            if is_wanted and _is_code(member):
                setattr(target, name, _within(mode, member))
        return target
    if isinstance(target, property):
        parts = (part and _within(mode, part) for part in (target.fget, target.fset, target.fdel))
        return property(*parts, doc=target.__doc__)  # type: ignore[misc]
    if isinstance(target, staticmethod | classmethod):
        return type(target)(_within(mode, target.__func__))
    if not callable(target):
        raise TypeError(f"only a class or a function can use NumPy's mode, not {type(target).__name__}")

    @functools.wraps(target)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with modes.Setting(mode, True):
            return target(*args, **kwargs)

    wrapper._sets_mode = True  # type: ignore[attr-defined]
    return wrapper


def _is_code(member: object) -> bool:
    return inspect.isfunction(member) or isinstance(member, property | staticmethod | classmethod)
