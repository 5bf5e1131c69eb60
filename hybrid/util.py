"""What MXNet programs ask about their environment."""

from hybrid.base import MXNetError
from hybrid.context import num_gpus as get_gpu_count

__all__ = ["get_gpu_count", "is_np_array", "is_np_shape", "reset_np", "set_np"]


def is_np_array() -> bool:
    """Always False: there is no `mx.np`."""
    return False


def is_np_shape() -> bool:
    """Always False: an array has at least one axis."""
    return False


def set_np(shape: bool = True, array: bool = True) -> None:
    """Refuses to switch NumPy semantics on."""
    if shape or array:
        raise MXNetError("hybrid has no NumPy mode (mx.np); use mx.nd")


def reset_np() -> None:
    """Switch NumPy semantics off, as they always are."""
