"""Values recorded from MXNet 1.9.1."""

import numpy as np

import hybrid as mx


def test_bicubic_resizing_rounds_as_mxnet_does():
    image = mx.nd.array(np.random.RandomState(0).randint(0, 256, (9, 13, 3)), dtype="uint8")
    assert [mx.image.resize_short(image, size).asnumpy().sum() for size in (5, 20)] == [12883, 203450]
