"""Iterators over `DataBatch`es, the interface that came before `gluon.data`."""

from hybrid.io._arrays import CSVIter, MNISTIter, NDArrayIter
from hybrid.io._base import DataBatch, DataDesc, DataIter, PrefetchingIter, ResizeIter
from hybrid.io._records import ImageRecordIter

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageRecordIter",
    "MNISTIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]
