"""Run unmodified gluoncv2 models on MXNet and on hybrid, and compare their outputs and times.

    pip install --no-deps --target packages gluoncv2
    PYTHONPATH=packages python benchmarks/gluoncv2_check.py PYTHON_WITH_MXNET [MODEL ...]

MXNet builds each model with random weights, and saves and exports it. Under the alias, hybrid loads the weights into
the same Python class, runs it eagerly and hybridized, and runs the exported files. The exit status is 1 if an output
differs or, with --faster, if a model takes longer than on MXNet.
"""

import importlib
import sys
from typing import Any

from beside_mxnet import Inference, main

CLASSIFIERS = """
    alexnet bninception resnet10 preresnet10 resnext14_16x4d seresnet10 resnestabc14 cbam_resnet18 bam_resnet18
    ibn_resnet50 sknet50 regnety002 diaresnet10 octresnet10_ad2 peleenet dla34 espnetv2_wd2 dicenet_wd5
    hrnet_w18_small_v1 vovnet27s hardnet39ds squeezenet_v1_1 sqnxt23_w1 shufflenet_g3_wd4 shufflenetv2_wd2
    mobilenet_wd4 mobilenetv3_small_w1 ghostnet mnasnet_a1 efficientnet_b0b mixnet_s nasnet_4a1056 darknet_tiny
""".split()  # noqa: SIM905
SEGMENTERS = ["cgnet_cityscapes", "fpenet_cityscapes", "lednet_cityscapes", "bisenet_resnet18_celebamaskhq"]
SEGMENTERS += ["fastscnn_cityscapes", "sinet_cityscapes", "pspnet_resnetd50b_voc", "deeplabv3_resnetd50b_voc"]
POSE_AND_DETECTION = ["simplepose_resnet18_coco", "lwopenpose2d_mobilenet_cmupan_coco", "centernet_resnet18_voc"]
# These read a shape in `hybrid_forward`, so MXNet runs them only eagerly and exports nothing.
EAGER_FAMILIES = {"cgnet", "fpenet", "lednet", "bisenet", "simplepose"}
# These call `asscalar` there, which no graph can hold. Here only their children are hybridized.
UNTRACEABLE = {"simplepose_resnet18_coco": ["backbone", "decoder"]}
# Models that default to images of up to 1024x2048 are built for this size.
SMALL_IMAGE = {"in_size": (256, 256)}


def inference(name: str) -> Inference:
    def build() -> Any:
        provider = importlib.import_module("gluoncv2.model_provider")
        return provider.get_model(name, **SMALL_IMAGE if name in SEGMENTERS + POSE_AND_DETECTION else {})

    exportable = name.partition("_")[0] not in EAGER_FAMILIES
    return Inference(build, exportable=exportable, hybridized_children=UNTRACEABLE.get(name, ()))


if __name__ == "__main__":
    sys.exit(main(__doc__, CLASSIFIERS + SEGMENTERS + POSE_AND_DETECTION, inference))
