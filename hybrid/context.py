"""Device contexts. A GPU can be named, but data lives on the CPU only."""

from hybrid._base.context import Context, cpu, cpu_pinned, current_context, gpu, gpu_memory_info, num_gpus
from hybrid._base.publishing import publish

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "gpu_memory_info", "num_gpus"]
publish(globals())
