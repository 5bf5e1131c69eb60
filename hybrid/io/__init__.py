"""Iterators over `DataBatch`es, the interface that came before `gluon.data`."""

from hybrid._base.publishing import publish
from hybrid.io._arrays import MNISTIter, NDArrayIter
from hybrid.io._base import DataBatch, DataDesc, DataIter, PrefetchingIter, ResizeIter
from hybrid.io._csv import CSVIter
from hybrid.io._detection import ImageDetRecordIter
from hybrid.io._libsvm import LibSVMIter
from hybrid.io._records import ImageRecordIter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageDetRecordIter",
    "ImageRecordIter",
    "LibSVMIter",
    "MNISTIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]
publish(globals())
