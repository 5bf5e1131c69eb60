"""The private paths that released pickles name, so that plain `pickle.loads` still finds what has moved since."""

import sys
from types import ModuleType

from hybrid._array.ndarray import _restore
from hybrid._graph.subgraph import _restore_subgraph
from hybrid._jit.cache import Cache
from hybrid._jit.nesting import Fixed
from hybrid._jit.op_hook import OpHook
from hybrid._jit.revision import Revision

_MOVED: dict[str, dict[str, object]] = {
    "hybrid.gluon._cache": {"Cache": Cache},
    "hybrid.gluon._nesting": {"Fixed": Fixed},
    "hybrid.gluon._op_hook": {"OpHook": OpHook},
    "hybrid.gluon._revision": {"Revision": Revision},
    "hybrid.ndarray.ndarray": {"_restore": _restore},
    "hybrid.symbol._node": {"_restore_subgraph": _restore_subgraph},
}


def restore_paths() -> None:
    """Call it once the public modules are loaded. Pickle looks in `sys.modules` before it looks for a file."""
    for module, names in _MOVED.items():
        vars(sys.modules.setdefault(module, ModuleType(module))).update(names)
