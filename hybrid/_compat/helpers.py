"""The small things of `mxnet.base`, `mxnet.util` and `gluon.utils` that libraries borrow."""

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from hybrid import base, context, gluon, ndarray, util
from hybrid._compat.adding import add
from hybrid._formats import dtype_codes
from hybrid.gluon import _block

_Named = TypeVar("_Named")


def data_dir_default() -> str:
    return os.path.expanduser("~/.mxnet")


def data_dir() -> str:
    return os.environ.get("MXNET_HOME", data_dir_default())


def py_str(text: bytes | str) -> str:
    """Where MXNet hands over a C string, we give text."""
    return text.decode() if isinstance(text, bytes) else text


def _as_list(obj: Any) -> Any:
    return obj if isinstance(obj, list | tuple) else [obj]


def _brief_print_list(lst: Sequence[Any], limit: int = 7) -> str:
    items = [f"'{item}'" for item in lst]
    return ", ".join(items if len(items) <= limit else [*items[: limit // 2], "...", *items[-limit // 2 :]])


def set_module(module: str | None) -> Callable[[_Named], _Named]:
    def decorate(named: _Named) -> _Named:
        named.__module__ = module or named.__module__
        return named

    return decorate


def setenv(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def install() -> None:
    add(base, data_dir=data_dir, data_dir_default=data_dir_default, py_str=py_str, _as_list=_as_list)
    add(base, mx_real_t=np.float32, basestring=str, long=int, NDArrayHandle=ctypes.c_void_p)
    add(util, set_module=set_module, getenv=os.getenv, setenv=setenv, get_gpu_memory=context.gpu_memory_info)
    add(gluon.utils, replace_file=os.replace, HookHandle=_block.HookHandle)
    add(gluon.utils, _indent=_block.indent, _brief_print_list=_brief_print_list)
    readable = dtype_codes.readable("params").items()
    dtypes = {-1: None} | {code: np.dtype(encoding.name).type for code, encoding in readable if not encoding.widen}
    for module in ndarray, ndarray.ndarray:
        add(module, _DTYPE_MX_TO_NP=dtypes, _DTYPE_NP_TO_MX={dtype: code for code, dtype in dtypes.items()})
