"""The `onnx` package, which is imported only when a file is read or written."""

from typing import Any

from hybrid._base.errors import MXNetError


def require_onnx() -> Any:
    try:
        import onnx
    except ImportError as error:
        raise MXNetError(f"ONNX files need the `onnx` extra: pip install 'hybrid[onnx]' ({error})") from None
    return onnx
