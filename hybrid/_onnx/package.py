"""The `onnx` package, which is imported only when a file is read or written."""

import functools
import importlib.machinery
import importlib.util
import sys
from typing import Any

from hybrid._base.errors import MXNetError


def require_onnx() -> Any:
    try:
        import onnx
    except ImportError as error:
        raise MXNetError(f"ONNX files need the `onnx` extra: pip install 'hybrid[onnx]' ({error})") from None
    return onnx


@functools.cache
def messages() -> Any:
    """The package's classes of messages, such as ModelProto, which are all that most files need.

    Importing the whole package takes about a second, nearly all of it for ml_dtypes.
    """
    package = None if "onnx" in sys.modules else importlib.util.find_spec("onnx")
    spec = package and importlib.machinery.PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
    if not (spec and spec.loader):
        return require_onnx()
    module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except ImportError:  # of protobuf
        return require_onnx()
    return module
