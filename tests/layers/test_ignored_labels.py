import json

import numpy as np
import pytest

import hybrid as mx
from hybrid.gluon.loss import SoftmaxCrossEntropyLoss

LABELS = np.array([[2, -100, 0, 1], [-100, -100, -100, -100], [3, 3, 4, -100]])


def loss_and_gradient(loss, scores, *others):
    scores = mx.nd.array(scores, dtype=scores.dtype)
    scores.attach_grad()
    with mx.autograd.record():
        values = loss(scores, *(mx.nd.array(other, dtype=other.dtype) for other in others))
    values.backward()
    return values.asnumpy(), scores.grad.asnumpy()


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize("axis", [-1, 1])
def test_a_sample_is_the_mean_of_its_other_labels_whatever_the_ignored_scores(hybridize, from_logits, axis):
    loss = SoftmaxCrossEntropyLoss(axis, from_logits=from_logits, weight=2, ignore_index=-100)
    loss.hybridize(hybridize)
    random = np.random.RandomState(0)
    for labels in LABELS, LABELS[:2, :3], LABELS[:, 1:]:
        scores, kept = random.randn(*labels.shape, 5).astype("float32"), labels != -100
        weights = random.rand(*labels.shape, 1).astype("float32")
        logs = scores if from_logits else scores - np.log(np.exp(scores).sum(-1, keepdims=True))
        hot = labels[..., None] == np.arange(5)
        shares = 2 * weights * (kept / np.maximum(kept.sum(1, keepdims=True), 1))[..., None]
        expected = -(shares * hot * logs).sum((1, 2)), shares * ((0 if from_logits else np.exp(logs)) - 1.0 * hot)
        scores[~kept] = [np.nan, np.inf, -np.inf, 0, 1]
        values, grad = loss_and_gradient(loss, np.moveaxis(scores, -1, axis), labels, np.moveaxis(weights, -1, axis))
        np.testing.assert_allclose(values, expected[0], atol=1e-5)
        np.testing.assert_allclose(np.moveaxis(grad, axis, -1), expected[1], atol=1e-5)


@pytest.mark.parametrize(("ignored", "expected"), [(-100, [1, 1, 1]), (255, [1, 0, 1]), (0, [1, 1, 0])])
def test_narrow_labels_and_float16_scores(ignored, expected):
    loss = SoftmaxCrossEntropyLoss(ignore_index=ignored)
    values, _ = loss_and_gradient(loss, np.zeros((3, 200), "float16"), np.array([156, 255, 0], "uint8"))
    assert values.dtype == np.float16
    np.testing.assert_allclose(values / np.log(200), expected, atol=2e-3)


def test_it_exports_as_mxnets_operators(tmp_path):
    loss = SoftmaxCrossEntropyLoss(ignore_index=-100)
    loss.hybridize()
    inputs = mx.nd.random.normal(shape=(3, 4, 5)), mx.nd.array(LABELS)
    expected = loss(*inputs).asnumpy()
    loss.export(str(tmp_path / "loss"))
    path = tmp_path / "loss-symbol.json"
    assert "where" in {node["op"] for node in json.loads(path.read_text())["nodes"]}
    loaded = mx.gluon.SymbolBlock.imports(str(path), ["data0", "data1"])
    np.testing.assert_allclose(loaded(*(x[1:, :3] for x in inputs)).asnumpy(), expected[1:], atol=1e-6)


def test_a_loss_from_before_the_argument_ignores_nothing():
    loss = SoftmaxCrossEntropyLoss()
    del loss._ignore_index
    np.testing.assert_allclose(loss(mx.nd.zeros((1, 4)), mx.nd.array([-100])).asnumpy(), np.log(4), rtol=1e-6)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="sparse_label"):
        SoftmaxCrossEntropyLoss(sparse_label=False, ignore_index=0)
    with pytest.raises(TypeError, match="ignore_index"):
        SoftmaxCrossEntropyLoss(ignore_index=0.5)
