"""Lets code that says `import mxnet` run on hybrid, unedited."""

import functools
import sys

from hybrid._base.context import _stand_in_for_gpus
from hybrid._base.sampling import at_least
from hybrid._compat import (
    blocks,
    cells,
    data,
    exports,
    helpers,
    importer,
    iterators,
    module_parts,
    modules,
    old_modules,
    old_numpy,
    old_operators,
    old_pickles,
    old_python,
    operators,
    training,
    workers,
)

__all__ = ["install"]

_PARTS = (
    importer,
    old_python,
    old_numpy,
    old_modules,
    old_operators,
    old_pickles,
    helpers,
    operators,
    blocks,
    cells,
    training,
    modules,
    module_parts,
    iterators,
    data,
    exports,
)


def install(*, gpu_as_cpu: bool | int = False) -> None:
    """Make `mxnet` and its submodules import as hybrid's own, in this process and in its workers.

    It also restores the private names of MXNet's that libraries use, and what NumPy has dropped since MXNet's day.
    Call it before anything imports `mxnet`. A second call can only add `gpu_as_cpu`.

    With `gpu_as_cpu=True`, `gpu(0)` to `gpu(7)` are contexts on the CPU, and `num_gpus()` is 1. With a number there
    are exactly so many.
    """
    is_installed = any(isinstance(finder, importer.Importer) for finder in sys.meta_path)
    if not is_installed and sys.modules.get("mxnet") is not None:
        raise RuntimeError("mxnet is already imported; call hybrid.compat.install() before anything imports it")
    if at_least(0, "gpu_as_cpu", gpu_as_cpu):
        _stand_in_for_gpus(gpu_as_cpu)
    if gpu_as_cpu or not is_installed:
        workers.pass_on(functools.partial(install, gpu_as_cpu=gpu_as_cpu))
    if is_installed:
        return
    for part in _PARTS:
        part.install()
