"""What the tests of compiled models and of `hybrid-tools` share."""

import contextlib
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np

import hybrid as mx
from graph_helpers import chain, sample
from hybrid.gluon import nn
from hybrid_tools.cli import main

SAMPLE = Path(__file__).with_name("deploy") / "format1.model"
VARYING_SAMPLE = SAMPLE.with_name("format2.model")
STATE_SAMPLE = SAMPLE.with_name("format3.model")
STAGED_SAMPLE = SAMPLE.with_name("format4.model")


class Result(NamedTuple):
    status: int
    out: str
    err: str


def tools(*words):
    """Run `hybrid-tools` in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main(list(map(str, words)))
        except SystemExit as stop:
            status = stop.code
    return Result(status, out.getvalue(), err.getvalue())


def succeeds(*words):
    status, out, err = tools(*words)
    assert (status, err) == (0, "")
    return out


def refusal(*words):
    """The one line that a command fails with."""
    status, out, err = tools(*words)
    assert (status, out, err.count("\n")) == (2, "", 1), err
    return err


def every_kind_of_step(F, x, rows):
    """A bounded loop, an index check, and for an `x` of the shape (64, 256) a kernel with scratch."""
    total = F.contrib.while_loop(lambda v: v < 5, lambda v: (None, [v * 2]), [F.ones(1)], 100)[1][0]
    return F.log_softmax(F.softmax(x * 2) * total)[rows]


def randomised(net, *inputs):
    """`net` with seeded weights, among which no bias or running statistic is left at 0 or 1."""
    net.initialize()
    net(*inputs)
    random = np.random.default_rng(0)
    for parameter in net.collect_params().values():
        shape = parameter.shape
        reach = (6 / np.prod(shape[1:])) ** 0.5 if shape[1:] else 0.2
        centre = parameter.name.endswith(("gamma", "running_var"))
        parameter.set_data(mx.nd.array(centre + random.uniform(-reach, reach, shape)))
    return net


def lenet():
    net = chain(
        nn.Conv2D(6, 5, activation="relu", prefix="conv0_"),
        nn.MaxPool2D(2, prefix="pool0_"),
        nn.Conv2D(16, 5, activation="relu", prefix="conv1_"),
        nn.MaxPool2D(2, prefix="pool1_"),
        nn.Dense(120, activation="relu", prefix="dense0_"),
        nn.Dense(84, activation="relu", prefix="dense1_"),
        nn.Dense(10, prefix="dense2_"),
    )
    return randomised(net, sample(1, 1, 32, 32))


def small_classifier():
    """It takes images of 8 channels. Its dense layer holds most of the weights, and can be int4."""
    layers = nn.Conv2D(32, 3, 2, 1, activation="relu", prefix="conv_"), nn.GlobalMaxPool2D()
    return randomised(chain(*layers, nn.Dense(1000, prefix="dense_")), sample(1, 8, 4, 4))


def exported(net, stem, *inputs):
    """The paths of the graph and of its weights."""
    net.hybridize()
    net(*inputs)
    net.export(stem)
    return Path(f"{stem}-symbol.json"), Path(f"{stem}-0000.params")
