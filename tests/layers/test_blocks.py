import copy
import pickle

import numpy as np
import pytest

import hybrid as mx
import layer_cases
from hybrid.gluon import contrib, loss, nn

FACTS = layer_cases.facts()["blocks"]


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("text", layer_cases.BLOCKS)
def test_names_and_values_are_mxnets(text, hybridize):
    ours, theirs = layer_cases.describe(mx, text, hybridize), dict(FACTS[text])
    np.testing.assert_allclose(ours.pop("output"), theirs.pop("output"), rtol=1e-4, atol=2e-5, strict=True)
    assert ours == theirs


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: nn.Conv2D(4, (3, 3, 3)), "kernel_size must be an integer or 2"),
        (lambda: nn.Conv2D(4, 3, strides=1.5), "strides must be an integer or 2"),
        (lambda: nn.Conv2D(4, 3, groups=3), r"groups \(3\) must divide channels \(4\)"),
        (lambda: nn.MaxPool2D(layout="NCW"), "NCHW or NHWC"),
        (lambda: nn.Dropout(1.5), "between 0 and 1"),
        (lambda: nn.LeakyReLU(-1), "negative"),
        (lambda: nn.HybridLambda("nonesuch"), "nonesuch"),
        (lambda: loss.LogisticLoss(label_format="bits"), "signed, binary"),
        (lambda: loss.CTCLoss(layout="NCT"), "NTC, TNC"),
    ],
)
def test_a_bad_argument_is_named(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()


def test_a_slice_shares_children_and_keeps_its_axis():
    net = contrib.nn.HybridConcurrent(axis=0)
    net.add(contrib.nn.Identity(), nn.HybridLambda("negative"), nn.HybridLambda("exp"))
    assert list(net[:2]) == [net[0], net[-2]]
    assert net[:2](mx.nd.ones((1, 2))).asnumpy().tolist() == [[1, 1], [-1, -1]]


def test_lambdas_of_names_can_be_copied():
    net = nn.Sequential()
    net.add(nn.Lambda("abs"), nn.HybridLambda("sqrt"))
    for other in copy.deepcopy(net), pickle.loads(pickle.dumps(net)):
        assert other(mx.nd.array([-4])).asscalar() == 2


def test_batchnorm_statistics_stay_frozen_and_in_float32():
    norm = nn.BatchNorm(in_channels=2)
    norm.collect_params().setattr("grad_req", "write")
    norm.cast("float16")
    assert norm.running_mean.grad_req == "null"
    assert np.dtype(norm.gamma.dtype) == np.float32


def test_the_full_poisson_loss_takes_a_count_of_zero():
    assert loss.PoissonNLLLoss(compute_full=True)(mx.nd.zeros((1, 2)), mx.nd.zeros((1, 2))).asscalar() == 1


def test_test_utils_point_at_the_element_that_differs():
    mx.test_utils.assert_almost_equal(mx.nd.array([1, 2]), np.array([1, 2.0001]))
    assert not mx.test_utils.almost_equal(np.array([2.0]), np.array([2.0001]))
    with pytest.raises(AssertionError, match=r"1 of 2 elements\n  at \(1,\): a = 2.0, b = 3"):
        mx.test_utils.assert_almost_equal(mx.nd.array([1, 2]), [1, 3])
