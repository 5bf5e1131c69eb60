"""Train a small single-shot detector to find discs and squares, draw its boxes, and compile it for C++.

The pictures are generated, so it downloads nothing. The compiled model takes `data` of shape (1, 3, 64, 64) in [0, 1],
and gives `boxes`: rows of class, score, left, top, right and bottom, best first, with -1 in the unused ones.
"""

import argparse
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tqdm import trange

import hybrid as mx
from hybrid import gluon, nd
from hybrid.gluon import nn

SIDE, BATCH_SIZE, MOST_BOXES = 64, 16, 8
CLASSES = ["disc", "square"]
# The anchors' sides on the 8x8 and on the 4x4 feature map, as shares of the picture's.
ANCHORS = [(0.2, 0.3), (0.38, 0.46)]


def pictures(random: np.random.Generator, count: int) -> tuple[Any, Any]:
    """Noise with a shape in each of two quarters, and for each shape a row of its class and corners."""
    images, labels = random.uniform(0, 0.3, (count, SIDE, SIDE, 3)), np.zeros((count, 2, 5))
    for image, rows in zip(images, labels, strict=True):
        for row, quarter in zip(rows, random.permutation(4), strict=False):
            kind, radius, colour = random.integers(2), int(random.integers(6, 15)), random.uniform(0.5, 1, 3)
            centre = np.array(divmod(quarter, 2)) * SIDE // 2 + random.integers(radius, SIDE // 2 - radius, 2)
            if CLASSES[kind] == "disc":
                cv2.circle(image, centre, radius, colour, cv2.FILLED)
            else:
                cv2.rectangle(image, centre - radius, centre + radius, colour, cv2.FILLED)
            row[:] = kind, *(centre - radius) / SIDE, *(centre + radius + 1) / SIDE
    return nd.array(images.transpose(0, 3, 1, 2)), nd.array(labels)


def halving(*widths: int) -> nn.HybridSequential:
    stage = nn.HybridSequential()
    for width in widths:
        stage.add(nn.Conv2D(width, 3, padding=1, use_bias=False), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D())
    return stage


class SSD(gluon.HybridBlock):
    """Gives the anchors, and for each of them class scores, background first, and four offsets."""

    def __init__(self) -> None:
        super().__init__()
        with self.name_scope():
            self.stages, self.heads = nn.HybridSequential(), nn.HybridSequential()
            self.stages.add(halving(16, 32, 32), halving(64))
            self.heads.add(*(nn.Conv2D(len(sizes) * (len(CLASSES) + 5), 3, padding=1) for sizes in ANCHORS))

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        anchors, rows = [], []
        for stage, head, sizes in zip(self.stages, self.heads, ANCHORS, strict=True):
            x = stage(x)
            anchors.append(F.contrib.MultiBoxPrior(x, sizes=sizes))
            rows.append(head(x).transpose((0, 2, 3, 1)).reshape((0, -1, len(CLASSES) + 5)))
        joined = F.concat(*rows, dim=1)
        return F.concat(*anchors, dim=1), joined[:, :, :-4], joined[:, :, -4:]


class SSDLoss(gluon.HybridBlock):
    def hybrid_forward(self, F: Any, anchors: Any, scores: Any, offsets: Any, labels: Any) -> Any:
        wanted, mask, classes = F.contrib.MultiBoxTarget(anchors, labels, scores.transpose((0, 2, 1)))
        misplaced = F.smooth_l1((offsets.flatten() - wanted) * mask, scalar=1)
        return misplaced.sum(axis=1) - F.pick(scores.log_softmax(), classes).sum(axis=1)


class Detector(gluon.HybridBlock):
    """From pictures to their boxes."""

    def __init__(self, ssd: SSD) -> None:
        super().__init__()
        self.ssd = ssd

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        anchors, scores, offsets = self.ssd(x)
        chances = scores.softmax()[:, :, 1:]
        corners = F.contrib.box_decode(offsets, anchors, 0.1, 0.1, 0.2, 0.2, format="corner")
        rows = F.concat(chances.argmax(axis=2, keepdims=True), chances.max(axis=2, keepdims=True), corners, dim=2)
        return F.contrib.box_nms(rows, overlap_thresh=0.3, valid_thresh=0.4)[:, :MOST_BOXES]


def train(ssd: SSD, random: np.random.Generator, steps: int) -> None:
    loss = SSDLoss()
    loss.hybridize()
    schedule = mx.lr_scheduler.CosineScheduler(steps, base_lr=0.01)
    trainer = gluon.Trainer(ssd.collect_params(), "adam", {"learning_rate": schedule.base_lr, "lr_scheduler": schedule})
    for _ in trange(steps, unit="batch", leave=False):
        images, labels = pictures(random, BATCH_SIZE)
        with mx.autograd.record():
            losses = loss(*ssd(images), labels)
        losses.backward()
        trainer.step(BATCH_SIZE)


def count_found(boxes: Any, labels: Any) -> int:
    """The shapes that have a box of their class with an intersection over union above one half."""
    found = 0
    for rows, truth in zip(boxes, labels, strict=True):
        hits = (nd.contrib.box_iou(truth[:, 1:], rows[:, 2:]) > 0.5) * (truth[:, :1] == rows[:, :1].T)
        found += int(hits.max(axis=1).sum().asscalar())
    return found


def draw(path: Path, images: Any, boxes: Any) -> None:
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    figure = Figure(figsize=(10, 5), layout="constrained")
    for cell, image, rows in zip(figure.subplots(2, 4).flat, images.asnumpy(), boxes.asnumpy(), strict=False):
        cell.imshow(image.transpose(1, 2, 0), extent=(0, 1, 1, 0))
        cell.set_axis_off()
        for kind, score, left, top, right, bottom in rows[rows[:, 0] >= 0]:
            cell.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color="red", linewidth=2))
            cell.text(left, top, f"{CLASSES[int(kind)]} {score:.2f}", backgroundcolor="white", fontsize=8)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=600, help="batches to train on (default: 600)")
    parser.add_argument("--output", type=Path, default=Path(), metavar="DIR", help="where to write (default: here)")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    mx.random.seed(0)
    random, detector = np.random.default_rng(0), Detector(SSD())
    detector.initialize(mx.init.Xavier())
    detector.hybridize()
    detector.ssd.hybridize()
    train(detector.ssd, random, args.steps)

    images, labels = pictures(random, 50)
    boxes = detector(images)
    drawn = int((boxes[:, :, 0] >= 0).sum().asscalar())
    print(f"Found {count_found(boxes, labels)} of {labels[:, :, 0].size} new shapes, with {drawn} boxes")
    draw(args.output / "boxes.png", images, boxes)
    mx.deploy.compile(detector, images[:1], args.output / "ssd.so", output_names=["boxes"])
    print(f"Wrote {args.output / 'boxes.png'} and {args.output / 'ssd.so'}")


if __name__ == "__main__":
    main()
