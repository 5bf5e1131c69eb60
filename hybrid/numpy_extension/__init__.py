"""What `mx.np` needs beyond NumPy: the operators of networks, contexts, files and the mode. Also known as `npx`."""

from hybrid._array.creation import waitall
from hybrid.context import Context, cpu, cpu_pinned, current_context, gpu, num_gpus
from hybrid.util import is_np_array, is_np_shape, reset_np, set_np

__all__ = [
    "Context",
    "cpu",
    "cpu_pinned",
    "current_context",
    "gpu",
    "is_np_array",
    "is_np_shape",
    "num_gpus",
    "reset_np",
    "set_np",
    "waitall",
]
