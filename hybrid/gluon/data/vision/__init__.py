"""Image datasets and transforms."""

from hybrid._base.publishing import publish
from hybrid.gluon.data.vision import datasets, transforms
from hybrid.gluon.data.vision._coco import COCODetection, detection_batchify_fn
from hybrid.gluon.data.vision.datasets import (
    CIFAR10,
    CIFAR100,
    MNIST,
    FashionMNIST,
    ImageFolderDataset,
    ImageRecordDataset,
)

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "COCODetection",
    "FashionMNIST",
    "ImageFolderDataset",
    "ImageRecordDataset",
    "datasets",
    "detection_batchify_fn",
    "transforms",
]
publish(globals())
