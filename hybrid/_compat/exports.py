"""What MXNet's modules happen to export, since they import it for their own use. Each is found when it is asked for."""

import pkgutil
from collections.abc import Mapping
from types import ModuleType
from typing import Any

# Where a name comes from. One that is not listed is a module of Python's own, or says its path after an `=`.
_SOURCES = {
    "collections": "OrderedDict defaultdict namedtuple",
    "contextlib": "contextmanager",
    "math": "cos pi sqrt",
    "numbers": "Number",
    "hybrid": "AttrScope Context MXNetError autograd base context cpu current_context image init initializer io metric "
    "nd ndarray recordio registry sym symbol",
    "hybrid.base": "_as_list integer_types mx_real_t numeric_types string_types",
    "hybrid.gluon": "Block HybridBlock",
    "hybrid.gluon.nn": "HybridSequential Sequential",
    "hybrid.gluon.parameter": "tensor_types",
    "hybrid.gluon.utils": "_indent check_sha1 download",
    "hybrid.initializer": "Uniform",
    "hybrid.io": "DataBatch DataDesc DataIter",
    "hybrid.model": "BatchEndParam load_checkpoint save_checkpoint",
    "hybrid.module": "Module",
    "hybrid.ndarray": "NDArray array empty zeros",
    "hybrid.optimizer": "get_updater",
    "hybrid.runtime": "Features",
    "hybrid.symbol": "Symbol",
    "hybrid.util": "getenv is_np_array is_np_shape setenv use_np",
}
_PATHS = {name: f"{source}:{name}" for source, names in _SOURCES.items() for name in names.split()}
_PATHS |= {"np": "numpy", "mx": "mxnet", "opt": "hybrid.optimizer"}

# Modules that have no `__all__` in MXNet, so that `import *` gives these names too.
_STARRED = {
    "attribute": "threading warnings defaultdict string_types",
    "autograd": "traceback string_types NDArray Symbol",
    "callback": "logging math time save_checkpoint",
    "context": "threading warnings",
    "contrib.io": "DataDesc DataIter nd",
    "contrib.quantization": "logging os shutil warnings np ndarray cpu Context NDArray Symbol Module DataBatch "
    "DataDesc DataIter",
    "contrib.text.utils": "collections re",
    "executor": "copy np ndarray NDArray",
    "gluon": "tensor_types",
    "gluon.data.vision.transforms": "random np image Block HybridBlock Sequential HybridSequential numeric_types "
    "is_np_array",
    "image": "json logging os random sys warnings Number np nd io recordio numeric_types is_np_array",
    "image.image": "json logging os random sys warnings Number np nd io recordio numeric_types is_np_array",
    "initializer": "json logging re warnings sqrt np ndarray random=hybrid.random registry NDArray string_types",
    "io": "logging sys threading namedtuple np NDArray array mx_real_t",
    "lr_scheduler": "logging cos pi",
    "metric": "math OrderedDict numpy ndarray registry numeric_types string_types",
    "model": "logging os time warnings namedtuple np io nd sym opt metric cpu Context DataDesc Uniform get_updater "
    "mx_real_t",
    "monitor": "logging re sqrt ndarray NDArray",
    "name": "threading warnings",
    "operator": "collections traceback warnings context symbol NDArray",
    "random": "Context integer_types",
    "recordio": "numbers struct namedtuple np",
    "rnn": "bisect functools random warnings np init ndarray symbol DataBatch DataDesc DataIter load_checkpoint "
    "save_checkpoint numeric_types string_types",
    "rnn.io": "bisect random np ndarray DataBatch DataDesc DataIter",
    "rnn.rnn_cell": "functools warnings init ndarray symbol numeric_types string_types",
    "test_utils": "bz2 errno gzip json logging numbers os platform struct sys time traceback zipfile contextmanager "
    "OrderedDict np npt=numpy.testing rnd=numpy.random ss=scipy.stats requests mx array Context current_context "
    "Symbol Features getenv setenv use_np",
    "util": "functools inspect threading",
    "visualization": "copy json re warnings Symbol",
}
# Modules that have one, so that these must be asked for by name.
_NAMED = {
    "gluon.block": "OrderedDict initializer mx_real_t is_np_array",
    "gluon.contrib.nn.basic_layers": "nd Block",
    "gluon.data.dataloader": "pickle multiprocessing nd context is_np_array is_np_shape",
    "gluon.data.dataset": "ndarray",
    "gluon.data.vision.datasets": "nd image base download check_sha1",
    "gluon.loss": "ndarray numeric_types is_np_array",
    "gluon.model_zoo.model_store": "base download check_sha1",
    "gluon.nn.activations": "initializer",
    "gluon.nn.basic_layers": "nd sym _indent",
    "gluon.nn.conv_layers": "symbol numeric_types",
    "gluon.parameter": "autograd context symbol cpu MXNetError mx_real_t _indent",
    "gluon.rnn.rnn_cell": "_as_list symbol numeric_types string_types tensor_types _indent",
    "gluon.trainer": "opt",
    "gluon.utils": "ndarray is_np_array is_np_shape",
    "module": "BatchEndParam _as_list load_checkpoint metric DataBatch DataDesc DataIter Uniform",
    "ndarray.utils": "array empty zeros",
}
# Files in which MXNet defines what their package exports.
_LIKE_THEIR_PACKAGE = ("image.image", "ndarray.ndarray", "symbol.symbol")


def _paths_of(names: str) -> dict[str, str]:
    entries = (entry.partition("=") for entry in names.split())
    return {name: path or _PATHS.get(name, name) for name, _, path in entries}


def _lend(module: ModuleType, paths: Mapping[str, str]) -> None:
    """What the module has of its own comes first."""
    ours = vars(module).get("__getattr__")

    def find(name: str) -> Any:
        if name in paths:
            return pkgutil.resolve_name(paths[name])
        if ours:
            return ours(name)
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}", name=name)

    vars(module)["__getattr__"] = find


def install() -> None:
    for path, names in (_STARRED | _NAMED).items():
        module, paths = pkgutil.resolve_name(f"hybrid.{path}"), _paths_of(names)
        _lend(module, paths)
        if path in _STARRED:
            module.__all__ = [*module.__all__, *paths]
    for path in _LIKE_THEIR_PACKAGE:
        module = pkgutil.resolve_name(f"hybrid.{path}")
        package = pkgutil.resolve_name(module.__package__)
        _lend(module, {name: f"{package.__name__}:{name}" for name in package.__all__})
        if path in _STARRED:
            module.__all__ = package.__all__
