"""Lets code that says `import mxnet` run on hybrid, unedited."""

import sys

from hybrid._compat import (
    blocks,
    data,
    exports,
    helpers,
    importer,
    modules,
    old_modules,
    old_numpy,
    old_python,
    training,
)

__all__ = ["install"]


def install() -> None:
    """Make `mxnet` and its submodules import as hybrid's own, in this process and in its DataLoader workers.

    It also restores the private names of MXNet's that libraries use, and what NumPy has dropped since MXNet's day.
    Call it before anything imports `mxnet`. A second call does nothing.
    """
    if any(isinstance(finder, importer.Importer) for finder in sys.meta_path):
        return
    if sys.modules.get("mxnet") is not None:
        raise RuntimeError("mxnet is already imported; call hybrid.compat.install() before anything imports it")
    for part in importer, old_python, old_numpy, old_modules, helpers, blocks, training, modules, data, exports:
        part.install()
