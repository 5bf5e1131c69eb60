"""The paths by which pickles know what has no other public name, and what earlier releases wrote.

Nothing here is for use in code. Stored pickles rely on every name in this file, so none may change or go.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from hybrid import base, io, ndarray, recordio
from hybrid._array.ndarray import _restore
from hybrid._array.sparse.arrays import _restore_sparse
from hybrid._base import modes
from hybrid._exec import rng
from hybrid._graph.subgraph import _restore_subgraph
from hybrid._inspect import estimate, introspect, verify
from hybrid._jit.cache import Cache
from hybrid._jit.histories import Histories
from hybrid._jit.nesting import Fixed, Keyed
from hybrid._jit.op_hook import OpHook
from hybrid._jit.revision import Revision
from hybrid._onnx.catalogue import Wiring, find_operator
from hybrid._onnx.operators import Closure
from hybrid._onnx.read import Expansion
from hybrid._onnx.sequences import Step
from hybrid._ops import getitem
from hybrid._precision.report import LayerReport, PrecisionReport
from hybrid.gluon import Trainer, _block
from hybrid.gluon.data import dataset
from hybrid.gluon.data.vision import COCODetection
from hybrid.gluon.nn import basic_layers
from hybrid.io import _sources
from hybrid.io._base import IndexedIter
from hybrid.kvstore import _mpi
from hybrid.metric import _regression
from hybrid.module import Module, _group, _training
from hybrid.optimizer._loss_scaler import LossScaler

__all__: list[str] = []

_State = dict[str, Any]

# The private parts of public objects. A cache is stored without programs, and a revision empty.
_HELPERS: dict[str, Any] = {
    "Cache": Cache,
    "Children": _block._Children,
    "Covariance": _regression._Covariance,
    "Estimate": estimate.Estimate,
    "ExecutorGroup": _group.ExecutorGroup,
    "Fixed": Fixed,
    "Histories": Histories,
    "ImageSource": _sources.ImageSource,
    "IndexInput": getitem._Marker,
    "IndexList": getitem.Listed,
    "IndexSpan": getitem.Span,
    "KernelEstimate": estimate.KernelEstimate,
    "KernelTime": introspect.KernelTime,
    "Keyed": Keyed,
    "KeywordHook": _block._KeywordHook,
    "LayerReport": LayerReport,
    "ListedImage": _sources._Listed,
    "LossScaler": LossScaler,
    "ModeScope": modes.Scope,
    "ModuleTraining": _training.Training,
    "NameScope": _block._NameScope,
    "OnFirst": dataset._OnFirst,
    "OnnxClosure": Closure,
    "OnnxExpansion": Expansion,
    "OnnxSequenceStep": Step,
    "OnnxWiring": Wiring,
    "OpHook": OpHook,
    "PrecisionReport": PrecisionReport,
    "Profile": introspect.Profile,
    "RecordedImage": _sources._Record,
    "Revision": Revision,
    "Shares": _group.Shares,
    "Subset": dataset._Subset,
    "Transformed": dataset._Transformed,
    "TransformedStream": dataset._TransformedStream,
    "call_eager": basic_layers._call_eager,
    "call_named": basic_layers._call_named,
    "find_onnx_operator": find_operator,
    "join_ranks": _mpi.join,
    "random_generator": rng.generator,
    "restore_array": _restore,
    "restore_sparse_array": _restore_sparse,
    "restore_subgraph": _restore_subgraph,
}


def _taken(module: ModuleType, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


# Private paths that released pickles name, and at which the object no longer lies.
_MOVED: dict[str, dict[str, Any]] = {
    "hybrid._engine": {},
    "hybrid._engine.modes": {"Scope": modes.Scope},
    "hybrid._engine.rng": {"generator": rng.generator},
    "hybrid._introspect": _taken(introspect, "KernelTime Profile explain profile"),
    "hybrid._params": {"_MissingFile": base.MissingFileError},
    "hybrid._verify": {"verify": verify.verify},
    "hybrid.gluon._cache": {"Cache": Cache},
    "hybrid.gluon._mpi": {"join": _mpi.join},
    "hybrid.gluon._nesting": {"Fixed": Fixed},
    "hybrid.gluon._op_hook": {"OpHook": OpHook},
    "hybrid.gluon._revision": {"Revision": Revision},
    "hybrid.io._arrays": {"CSVIter": io.CSVIter},
    "hybrid.ndarray._creation": _taken(
        ndarray, "arange array concatenate empty eye full histogram linspace moveaxis onehot_encode ones waitall zeros"
    ),
    "hybrid.ndarray._dlpack": _taken(ndarray, "from_dlpack from_numpy to_dlpack_for_read to_dlpack_for_write"),
    "hybrid.ndarray.ndarray": {"_restore": _restore},
    "hybrid.symbol._node": {"_restore_subgraph": _restore_subgraph},
    "hybrid.symbol._tracing": _taken(base, "TracingError UnknownTypeError"),
}


def _image_samples(old: _State) -> _State:
    listed, records, keys = (old.pop(name) for name in ("_listed", "_records", "_keys"))
    if records is None:
        return {"_labels": {}, "_samples": [_sources._Listed(key, *listed[key]) for key in keys]}
    labels = {key: label for key, (label, _) in listed.items()}
    return {"_labels": labels, "_samples": [_sources._Record(records, position) for position in keys]}


def _record_positions(old: _State) -> _State:
    return {"_indexed_positions": [old["idx"][key] for key in old["keys"]], "_repeated_keys": set()}


def _executor_groups(old: _State) -> _State:
    groups = {}
    for key, executor in old.pop("_executors").items():
        data, labels = (_group.bound_to(executor, old[names]) for names in ("data_names", "label_names"))
        groups[key] = _group.ExecutorGroup([executor], data, labels, _group.Shares.of(data, [1]))
    return {"_groups": groups, "_symbol": old.pop("symbol")}


# By class: a field that the first release did not store, and how to get it and its companions from what it did store.
_ADDED_FIELDS: dict[type, tuple[str, Callable[[_State], _State]]] = {
    COCODetection: ("_sizes", lambda old: {"_sizes": [None] * len(old["_files"]), "_upright": False}),
    IndexedIter: ("_begun", lambda old: {"_begun": None}),
    _sources.ImageSource: ("_samples", _image_samples),
    recordio.MXIndexedRecordIO: ("_indexed_positions", _record_positions),
    Module: ("_groups", _executor_groups),
    Trainer: ("_histories", lambda old: {"_histories": Histories()}),
}


def _set_fields(target: object, state: _State) -> None:
    vars(target).update(state)


def _filling_in(kind: type, field: str, derive: Callable[[_State], _State]) -> Callable[[Any, _State], None]:
    restore = getattr(kind, "__setstate__", _set_fields)

    def __setstate__(self: Any, state: _State) -> None:
        if field not in state:
            state |= derive(state)
        restore(self, state)

    return __setstate__


for _kind, _added in _ADDED_FIELDS.items():
    _kind.__setstate__ = _filling_in(_kind, *_added)  # type: ignore[attr-defined]

for _name, _helper in _HELPERS.items():
    _helper.__module__, _helper.__qualname__ = __name__, _name
    globals()[_name] = _helper

# Pickle looks for a module in `sys.modules`, after importing its packages and before it looks for a file.
for _path, _names in _MOVED.items():
    vars(sys.modules.setdefault(_path, ModuleType(_path))).update(_names)
