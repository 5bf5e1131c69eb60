"""Cases that run on hybrid and on MXNet alike. tests/layers/mxnet_facts.json holds MXNet's results."""

import hashlib
import json
from pathlib import Path

import numpy as np

LINE, IMAGE, VOLUME, TABLE = (1, 2, 4), (1, 2, 3, 4), (1, 2, 2, 3, 2), (3, 4)
CHANCES = [[0.1, 0.2, 0.3, 0.4], [0.7, 0.1, 0.1, 0.1], [0.25, 0.25, 0.4, 0.1]]
BITS, SIGNS, COLUMN = [[0, 1, 1, 0], [1, 1, 0, 0], [0, 0, 0, 1]], [1, -1, -1], [[0.5], [2], [0]]

# The inputs of each block: a tuple is the shape of a random array, and a list holds values.
BLOCKS = {
    "nn.Dense(3, 'tanh')": [LINE],
    "nn.Dense(2, use_bias=False, flatten=False)": [LINE],
    "nn.Embedding(4, 2)": [[3, 0, 3]],
    "nn.Dropout(0.5, axes=(1,))": [TABLE],
    "nn.Flatten()": [LINE],
    "nn.Conv1D(2, 2, 2, 1)": [LINE],
    "nn.Conv2D(2, (2, 1), 1, (0, 1), (2, 1), 2, 'NCHW', 'relu', False)": [IMAGE],
    "nn.Conv3D(1, 2)": [VOLUME],
    "nn.Conv1DTranspose(1, 3, 2, 1, 1)": [LINE],
    "nn.Conv2DTranspose(2, 2, groups=2, in_channels=2)": [(1, 2, 2, 2)],
    "nn.MaxPool1D(3, 2, 0, 'NCW', True)": [LINE],
    "nn.MaxPool2D(2, None, 0, 'NCHW', True)": [IMAGE],
    "nn.MaxPool3D(2, None, 0, True)": [VOLUME],
    "nn.AvgPool1D(3, 2, 1, 'NCW', False, False)": [LINE],
    "nn.AvgPool2D(2, None, 0, True)": [IMAGE],
    "nn.AvgPool3D()": [VOLUME],
    "nn.GlobalMaxPool1D()": [LINE],
    "nn.GlobalAvgPool2D('NHWC')": [IMAGE],
    "nn.ReflectionPad2D(1)": [(1, 1, 2, 3)],
    "nn.BatchNorm(axis=-1, scale=False)": [LINE],
    "nn.BatchNormReLU()": [(1, 2, 2, 2)],
    "nn.InstanceNorm(axis=2, scale=True)": [LINE],
    "nn.LayerNorm(axis=1, center=False)": [LINE],
    "nn.GroupNorm(2)": [(1, 4, 1, 2)],
    **{f"nn.{text}": [LINE] for text in ["LeakyReLU(0.1)", "PReLU(in_channels=2)", "ELU(2)", "SELU()", "GELU()"]},
    **{f"nn.{text}": [LINE] for text in ["Swish(2)", "Activation('softsign')", "HybridLambda('exp')", "Lambda('abs')"]},
    "contrib.SyncBatchNorm(num_devices=1)": [(1, 2, 2, 2)],
    "contrib.PixelShuffle1D(2)": [(1, 4, 2)],
    "contrib.PixelShuffle2D((2, 3))": [(1, 6, 2, 2)],
    "contrib.PixelShuffle3D((2, 3, 2))": [(1, 12, 2, 1, 2)],
    "loss.L1Loss(2, 1)": [TABLE, TABLE, COLUMN],
    "loss.L2Loss(3)": [TABLE, (12,)],
    "loss.HuberLoss(0.5)": [TABLE, TABLE],
    "loss.HingeLoss(0.5)": [(3, 1), SIGNS],
    "loss.SquaredHingeLoss()": [(3, 1), SIGNS],
    "loss.LogisticLoss()": [(3, 1), SIGNS],
    "loss.LogisticLoss(label_format='binary')": [TABLE, BITS],
    "loss.SigmoidBCELoss()": [TABLE, BITS, COLUMN, [[1, 2, 3, 4]]],
    "loss.SigmoidBCELoss(True)": [CHANCES, BITS, COLUMN, [[1, 2, 3, 4]]],
    "loss.SoftmaxCELoss()": [TABLE, [3, 0, 1], COLUMN],
    "loss.SoftmaxCELoss(0, sparse_label=False, batch_axis=1)": [TABLE, CHANCES],
    "loss.KLDivLoss(False)": [TABLE, CHANCES],
    "loss.TripletLoss(2)": [TABLE] * 3,
    "loss.CosineEmbeddingLoss(margin=-0.3)": [TABLE, TABLE, SIGNS],
    "loss.PoissonNLLLoss(from_logits=False, compute_full=True)": [CHANCES, [[1, 2, 3, 4]] * 3],
    "loss.CTCLoss('TNC', 'TN')": [(5, 2, 4), [[0, 2], [1, 1]], [5, 3], [2, 1]],
    "loss.SDMLLoss()": [TABLE, TABLE],
}
SMALL_MODELS = {
    "BasicBlockV1": lambda zoo: zoo.ResNetV1(zoo.BasicBlockV1, [2, 1], [4, 4, 8], classes=3),
    "BottleneckV1": lambda zoo: zoo.ResNetV1(zoo.BottleneckV1, [1, 1], [4, 8, 16], classes=3, thumbnail=True),
    "BasicBlockV2": lambda zoo: zoo.ResNetV2(zoo.BasicBlockV2, [2, 1], [4, 4, 8], classes=3, thumbnail=True),
    "BottleneckV2": lambda zoo: zoo.ResNetV2(zoo.BottleneckV2, [1, 1], [4, 8, 16], classes=3),
    "MobileNetV2": lambda zoo: zoo.MobileNetV2(0.25, classes=3),
}


def facts():
    return json.loads((Path(__file__).parent / "layers" / "mxnet_facts.json").read_text(encoding="utf-8"))


def run(mx, block, inputs, hybridize=False):
    """The block's output, with seeded inputs and parameters."""
    random = np.random.RandomState(0)
    arrays = [mx.nd.array(random.uniform(-1, 1, x) if isinstance(x, tuple) else x) for x in inputs]
    block.initialize()
    block(*arrays)
    for name, parameter in block.collect_params().items():
        spread = np.prod(parameter.shape[1:]) ** -0.5
        low, high = (0.5, 1.5) if name.endswith(("var", "gamma")) else (-spread, spread)
        parameter.set_data(mx.nd.array(random.uniform(low, high, parameter.shape)))
    block.hybridize(hybridize)
    return block(*arrays).asnumpy().astype(float).round(6).tolist()


def describe(mx, text, hybridize=False):
    with mx.name.NameManager():
        block = eval(text, {"nn": mx.gluon.nn, "contrib": mx.gluon.contrib.nn, "loss": mx.gluon.loss})
    printed = repr(block)
    output = run(mx, block, BLOCKS[text], hybridize)
    parameters = [[p.name, list(p.shape), p.grad_req] for p in block.collect_params().values()]
    return {"prefix": block.prefix, "repr": printed, "parameters": parameters, "output": output}


def architecture(mx, name):
    """A digest of a model's printed form and of its parameters' structural names, full names and shapes."""
    with mx.name.NameManager():
        net = mx.gluon.model_zoo.vision.get_model(name)
    parameters = [(key, p.name, p.shape, p.grad_req) for key, p in net._collect_params_with_prefix().items()]
    return hashlib.sha1(json.dumps([repr(net), parameters]).encode()).hexdigest()


def logits(mx, name):
    return run(mx, SMALL_MODELS[name](mx.gluon.model_zoo.vision), [(1, 3, 20, 20)])
