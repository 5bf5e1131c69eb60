"""Datasets, samplers and the loader that turns them into batches."""

from hybrid.gluon.data import dataloader, dataset, sampler, vision
from hybrid.gluon.data.dataloader import DataLoader
from hybrid.gluon.data.dataset import ArrayDataset, Dataset, IterableDataset, RecordFileDataset, SimpleDataset
from hybrid.gluon.data.sampler import (
    BatchSampler,
    FilterSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    ShardSampler,
)

__all__ = [
    "ArrayDataset",
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "FilterSampler",
    "IterableDataset",
    "RandomSampler",
    "RecordFileDataset",
    "Sampler",
    "SequentialSampler",
    "ShardSampler",
    "SimpleDataset",
    "dataloader",
    "dataset",
    "sampler",
    "vision",
]
