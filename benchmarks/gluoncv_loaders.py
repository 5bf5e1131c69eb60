"""The loaders of gluoncv_check.py, as GluonCV's training scripts make them. Each has two worker processes."""

import importlib
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from beside_mxnet import Arrays, Case, largest_error

SIDE = 64
CLASSES = ["disc", "square"]
LOADING = {"batch_size": 2, "num_workers": 2}


def gluoncv(module: str) -> Any:
    """Only the two halves import it, each with its own `mxnet`."""
    return importlib.import_module(f"gluoncv.{module}")


def uneven_dataset(mx: Any) -> Any:
    """Noise of several sizes, with one to three boxes: left, top, right, bottom, class and difficulty."""
    numbers = np.random.RandomState(0)
    images = [mx.nd.array(numbers.randint(0, 256, (120 + 8 * k, 160, 3)), dtype="uint8") for k in range(6)]
    boxes = np.array([[20 + 9 * k, 10, 150 - 20 * k, 110 - 9 * k, k % 2, 0] for k in range(3)], "float32")
    return mx.gluon.data.SimpleDataset([(image, boxes[: k % 3 + 1]) for k, image in enumerate(images)])


def seed(number: int) -> None:
    """GluonCV's transforms draw from these two."""
    random.seed(number)
    np.random.seed(number)


@dataclass(eq=False)
class Seeded:
    """A transform that draws the same numbers for an image, whichever worker loads it."""

    transform: Callable[..., Any]

    def __call__(self, image: Any, label: Any) -> Any:
        seed(image.shape[0])
        return self.transform(image, label.copy())


def detector(name: str, **options: Any) -> Any:
    net = gluoncv("model_zoo").get_model(name, pretrained_base=False, **options)
    net.initialize()
    return net


def stacks(stacked: int, padded: int = 0) -> Any:
    batchify = gluoncv("data.batchify")
    return batchify.Tuple([batchify.Stack()] * stacked + [batchify.Pad(axis=0, pad_val=-1)] * padded)


def loader(mx: Any, transform: Callable[..., Any], batchify: Any) -> Any:
    return mx.gluon.data.DataLoader(uneven_dataset(mx).transform(Seeded(transform)), batchify_fn=batchify, **LOADING)


def ssd(mx: Any) -> Any:
    with mx.autograd.train_mode():
        *_, anchors = detector("ssd_300_mobilenet0.25_custom", classes=CLASSES)(mx.nd.zeros((1, 3, 128, 128)))
    return loader(mx, gluoncv("data.transforms.presets.ssd").SSDDefaultTrainTransform(128, 128, anchors), stacks(3))


def yolo3(mx: Any) -> Any:
    net, presets = detector("yolo3_mobilenet0.25_custom", classes=CLASSES), gluoncv("data.transforms.presets.yolo")
    transforms = [Seeded(presets.YOLO3DefaultTrainTransform(side, side, net)) for side in (64, 96)]
    seed(1)
    return gluoncv("data.dataloader").RandomTransformDataLoader(
        transforms, uneven_dataset(mx), batchify_fn=stacks(6, padded=1), pin_memory=True, **LOADING
    )


def detection(mx: Any) -> Any:
    transform = Seeded(gluoncv("data.transforms.presets.ssd").SSDDefaultValTransform(SIDE, SIDE))
    return gluoncv("data").DetectionDataLoader(uneven_dataset(mx).transform(transform), **LOADING)


def faster_rcnn(mx: Any, name: str = "faster_rcnn_resnet50_v1b_voc", multi_stage: bool = False) -> Any:
    net = detector(name)
    kind = gluoncv("data.transforms.presets.rcnn").FasterRCNNDefaultTrainTransform
    transform = kind(128, 192, net, ashape=net.ashape, multi_stage=multi_stage)
    return loader(mx, transform, gluoncv("data.batchify").FasterRCNNTrainBatchify(net))


def rcnn_validation(mx: Any) -> Any:
    batchify, presets = gluoncv("data.batchify"), gluoncv("data.transforms.presets.rcnn")
    return loader(mx, presets.FasterRCNNDefaultValTransform(SIDE, 96), batchify.Tuple([batchify.Append()] * 3))


def center_net(mx: Any) -> Any:
    """Only the targets: GluonCV warps the image with OpenCV, whose releases round differently."""
    transform = gluoncv("data.transforms.presets.center_net").CenterNetDefaultTrainTransform(SIDE, SIDE, num_class=2)
    return [targets for _, *targets in loader(mx, transform, stacks(6))]


def segmentation(mx: Any) -> Any:
    from PIL import Image

    transforms = mx.gluon.data.vision.transforms
    normalize = transforms.Compose([transforms.ToTensor(), transforms.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.2])])
    augmenting = gluoncv("data.segbase").SegmentationDataset(".", "train", "train", normalize, 80, SIDE)

    def transform(image: Any, boxes: Any) -> Any:
        pixels = image.asnumpy()
        image, mask = augmenting._sync_transform(Image.fromarray(pixels), Image.fromarray(pixels[..., 0] // 64))
        return normalize(image), mask

    return loader(mx, transform, None)


def arrays_in(batch: Any) -> Iterator[np.ndarray]:
    if isinstance(batch, list | tuple):
        for part in batch:
            yield from arrays_in(part)
    else:
        yield batch.asnumpy()


@dataclass(frozen=True)
class Loading:
    """Every array of one epoch."""

    make: Callable[[Any], Any]

    def epoch(self, mx: Any) -> Arrays:
        return list(arrays_in(list(self.make(mx))))

    def record(self, mx: Any, folder: Path, repeats: int) -> dict[str, float]:
        np.savez(folder / "batches.npz", *self.epoch(mx))
        return {}

    def replay(self, mx: Any, folder: Path, repeats: int) -> dict[str, float]:
        ours, theirs = self.epoch(mx), list(np.load(folder / "batches.npz").values())
        are_alike = [x.dtype for x in ours] == [x.dtype for x in theirs]
        return {"eager": largest_error(ours, theirs) if are_alike else np.inf}


LOADERS: dict[str, Case] = {
    f"load_{make.__name__}": Loading(make)
    for make in (ssd, yolo3, detection, faster_rcnn, rcnn_validation, center_net, segmentation)
}
LOADERS["load_faster_rcnn_fpn"] = Loading(lambda mx: faster_rcnn(mx, "faster_rcnn_fpn_resnet50_v1b_coco", True))
