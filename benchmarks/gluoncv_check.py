"""Run unmodified GluonCV models on MXNet and on hybrid, on small inputs, and compare their results.

    pip install --no-deps --target packages gluoncv yacs autocfg portalocker
    PYTHONPATH=packages python benchmarks/gluoncv_check.py PYTHON_WITH_MXNET [CASE ...]

Both interpreters also need SciPy, matplotlib, Pillow, PyYAML, tqdm and OpenCV. Nothing is downloaded. A model runs on
random weights that MXNet saved: eagerly, hybridized, and from MXNet's exported files. A `train_` case takes steps of
SGD on GluonCV's own transforms and losses, and compares each step's loss. A `load_` case compares an epoch of
batches from worker processes. The exit status is 1 if a result differs.
"""

import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from beside_mxnet import Arrays, Case, Inference, largest_error, main, randomize
from gluoncv_loaders import CLASSES, LOADERS, gluoncv

SIDE = 128
IMAGE = 1, 3, SIDE, SIDE
STEPS = 3
TIE = 1e-5  # scores that differ by less than this share of the best may come in either order
DETECTIONS, LEAST_DISTINCT = 100, 10


def model(name: str, **options: Any) -> Callable[[], Any]:
    return lambda: gluoncv("model_zoo").get_model(name, **options)


def best_detections(outputs: Arrays) -> Arrays:
    order = np.argsort(-outputs[1].ravel(), kind="stable")[:DETECTIONS]
    return [x[0, order] for x in outputs]


def detection_error(ours: Arrays, theirs: Arrays) -> float:
    """Compare the best scores, and the class, box and mask of each whose score does not tie."""
    ours, theirs = best_detections(ours), best_detections(theirs)
    scores = theirs[1].ravel()
    # The last may tie with one that was cut off.
    far_from_next = np.append(abs(np.diff(scores)) > TIE * scores.max(), False)
    distinct = far_from_next & np.append(True, far_from_next[:-1])
    if distinct.sum() < LEAST_DISTINCT:
        raise RuntimeError(f"only {distinct.sum()} scores do not tie, so the boxes would go unchecked")
    rest = largest_error([x[distinct] for x in ours], [x[distinct] for x in theirs])
    return float(np.max([largest_error([ours[1]], [theirs[1]]), rest]))


def detector(name: str, magnitude: float = 1.5, **options: Any) -> Inference:
    return Inference(model(name, pretrained_base=False, **options), IMAGE, error=detection_error, magnitude=magnitude)


def photographs(mx: Any, count: int) -> list[tuple[Any, np.ndarray]]:
    """Noise, each with one box: left, top, right, bottom, class and difficulty."""
    numbers = np.random.RandomState(0)
    images = [mx.nd.array(numbers.randint(0, 256, (160, 200, 3)), dtype="uint8") for _ in range(count)]
    return [(x, np.array([[20 + 9 * k, 30, 150, 130 - 9 * k, k % 2, 0]], "float32")) for k, x in enumerate(images)]


def one_batch(mx: Any, transform: Callable[..., Any]) -> list[Any]:
    samples = [transform(*pair) for pair in photographs(mx, 4)]
    stack = gluoncv("data.batchify").Stack()
    return [stack(field).as_in_context(mx.cpu()) for field in zip(*samples, strict=True)]


def ssd_loss(mx: Any, net: Any) -> Callable[[], Any]:
    with mx.autograd.train_mode():
        _, _, anchors = net(mx.nd.zeros(IMAGE))
    transform = gluoncv("data.transforms.presets.ssd").SSDDefaultTrainTransform(SIDE, SIDE, anchors)
    images, *targets = one_batch(mx, transform)
    loss = gluoncv("loss").SSDMultiBoxLoss()
    return lambda: loss(*net(images)[:2], *targets)[0][0]


def yolo_loss(mx: Any, net: Any) -> Callable[[], Any]:
    transform = gluoncv("data.transforms.presets.yolo").YOLO3DefaultTrainTransform(SIDE, SIDE, net)
    images, *targets, boxes = one_batch(mx, transform)
    return lambda: sum(net(images, boxes, *targets))


@dataclass(frozen=True)
class Training:
    """Steps on one batch. GluonCV's transforms draw from NumPy and `random`, so both halves get the same one."""

    build: Callable[[], Any]
    prepare_loss: Callable[[Any, Any], Callable[[], Any]]
    learning_rate: float

    def losses(self, mx: Any, folder: Path, hybridized: bool) -> Arrays:
        net = self.build()
        net.load_parameters(str(folder / "weights.params"))
        random.seed(0)
        np.random.seed(0)
        compute_loss = self.prepare_loss(mx, net)
        net.hybridize(hybridized)
        trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": self.learning_rate})
        losses = []
        for _ in range(STEPS):
            with mx.autograd.record():
                loss = compute_loss()
            loss.backward()
            trainer.step(len(loss))
            losses.append(loss.asnumpy())
        if not losses[-1].sum() < losses[0].sum():
            raise RuntimeError(f"the loss did not fall: {losses}")
        return losses

    def record(self, mx: Any, folder: Path, repeats: int) -> dict[str, float]:
        net = self.build()
        randomize(mx, net, mx.nd.zeros(IMAGE), magnitude=1.5)
        net.save_parameters(str(folder / "weights.params"))
        np.save(folder / "losses.npy", self.losses(mx, folder, hybridized=True))
        return {}

    def replay(self, mx: Any, folder: Path, repeats: int) -> dict[str, float]:
        expected = list(np.load(folder / "losses.npy"))
        ways = {"eager": False, "hybridized": True}
        return {way: largest_error(self.losses(mx, folder, hybridized), expected) for way, hybridized in ways.items()}


FEW_PROPOSALS = {"rpn_test_pre_nms": 200, "rpn_test_post_nms": 20}
SEGMENTER = {"pretrained_base": False, "crop_size": 64}
# MXNet's float32 statistics of a batch are off by 1e-5, which a random network's gradients magnify to a third.
TRAINED = {"classes": CLASSES, "pretrained_base": False, "norm_kwargs": {"use_global_stats": True}}
CASES: dict[str, Case] = {
    "ssd": detector("ssd_300_mobilenet0.25_voc"),
    "yolo3": detector("yolo3_mobilenet0.25_voc"),
    "faster_rcnn": detector("faster_rcnn_fpn_resnet50_v1b_coco", magnitude=0.7),
    "mask_rcnn": detector("mask_rcnn_resnet18_v1b_coco", magnitude=0.7, rcnn_max_dets=20, **FEW_PROPOSALS),
    "center_net": detector("center_net_resnet18_v1b_voc"),
    "fcn": Inference(model("fcn_resnet50_voc", **SEGMENTER), (1, 3, 64, 64)),
    "deeplab": Inference(model("deeplab_resnet50_ade", **SEGMENTER), (1, 3, 64, 64)),
    "simple_pose": Inference(model("simple_pose_resnet18_v1b", pretrained_base=False), (1, 3, 128, 96)),
    "i3d": Inference(model("i3d_resnet50_v1_kinetics400", pretrained_base=False), (1, 3, 8, 64, 64)),
    "resnest": Inference(model("resnest14"), IMAGE),
    "mobilenetv3": Inference(model("mobilenetv3_small"), IMAGE),
    "cifar_resnet": Inference(model("cifar_resnet20_v2"), (1, 3, 32, 32)),
    "train_ssd": Training(model("ssd_300_mobilenet0.25_custom", **TRAINED), ssd_loss, learning_rate=1e-3),
    "train_yolo3": Training(model("yolo3_mobilenet0.25_custom", **TRAINED), yolo_loss, learning_rate=1e-5),
    **LOADERS,
}

if __name__ == "__main__":
    sys.exit(main(__doc__, list(CASES), CASES.__getitem__))
