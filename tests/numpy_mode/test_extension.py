"""The operators of `npx`, and images."""

import inspect

import numpy as onp
import pytest

import hybrid as mx
from hybrid import gluon, nd, np, npx
from numpy_checks import Expressions, draw, evaluate, generator, leaves, np_mode  # noqa: F401

# On a matrix `a`, labels or lengths `b`, a vector `c` and images `d`: each call of `npx`, and its classic spelling.
TWINS = {
    "activation(a, 'softrelu')": "Activation(a, 'softrelu')",
    "arange_like(a, 1, 2, 1, None, 1)": "contrib.arange_like(a, 1, 2, axis=1)",
    "attention(d[0], d[0], d[1], causal=True)": "contrib.attention(d[0], d[0], d[1], causal=True)",
    "batch_flatten(d)": "flatten(d)",
    "broadcast_like(a[:1], a)": "broadcast_like(a[:1], a)",
    "embedding(b, a, 2, 3)": "Embedding(b, a, 2, 3)",
    "gelu(a)": "LeakyReLU(a, act_type='gelu')",
    "group_norm(d, c, c)": "contrib.GroupNormPerChannel(d, c, c)",
    "instance_norm(d, c, c)": "InstanceNorm(d, c, c)",
    "one_hot(b, 3)": "one_hot(b, 3)",
    "pick(a, b)": "pick(a, b)",
    "rms_norm(a, c)": "contrib.RMSNorm(a, c)",
    "rotary_embedding(d, offset=2)": "contrib.rotary_embedding(d, offset=2)",
    "sequence_mask(a, b, True, -9, 1)": "SequenceMask(a, b, True, -9, 1)",
    "softmax(a, length=b, use_length=True)": "softmax(a, b, use_length=True)",
    "topk(a, k=2, ret_typ='both')": "topk(a, k=2, ret_typ='both')",
    "image.flip_left_right(d)": "image.flip_left_right(d)",
}


def _assert_same(got, wanted):
    for x, y in zip(leaves(got), leaves(wanted), strict=True):
        assert (type(x), x.shape, x.dtype) == (np.ndarray, y.shape, y.dtype)
        onp.testing.assert_allclose(x.asnumpy(), y.asnumpy(), 1e-5, 1e-5)


@pytest.mark.parametrize("labels", ["int64", "int32", "float32", "bool"])
def test_the_operators_are_the_classic_ones(labels):
    random = generator(labels)
    values = [draw(random, (2, 3)), onp.array([1, 0], labels), draw(random, (3,)), draw(random, (2, 3, 2, 4))]
    arrays = list(map(np.array, values))
    classic = {"nd": nd, **{name: x.as_nd_ndarray() for name, x in zip("abcd", arrays, strict=True)}}
    wanted = [eval(f"nd.{call}", classic) for call in TWINS.values()]
    block = Expressions(*(f"npx.{call}" for call in TWINS))
    _assert_same(block(*arrays), wanted)
    if labels == "int64":
        block.hybridize()
        _assert_same(block(*arrays), wanted)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
@pytest.mark.parametrize("dtype", ["int32", "bool"])
def test_functions_of_floats_convert_integers_and_keep_the_shape(shape, dtype):
    a = np.array(draw(generator(shape), shape, dtype, 1, 3))
    calls = (
        "erf(a) gamma(a+1) gammaln(a+1) sigmoid(a) softmax(a) log_softmax(a) smooth_l1(a) gelu(a) activation(a,'tanh')"
    )
    for call in calls.split():
        (got,) = evaluate(f"npx.{call}", np, [a])
        assert got.shape == shape
        _assert_same(got, evaluate(f"npx.{call}", np, [a.astype("float32")]))
    assert npx.relu(a).dtype == npx.activation(a, "relu").dtype == dtype


def test_arrays_without_axes():
    one, row = np.array(1, "int64"), np.array([0, 0, 5])
    assert npx.softmax(np.array(7)).item() == 1
    assert npx.softmax(row, one + 1, use_length=True).tolist() == [0.5, 0.5, 0]
    assert npx.one_hot(one, 2).tolist() == [0, 1]
    assert npx.shape_array(one).shape == (0,)
    with pytest.raises(mx.MXNetError, match="at least 1"):
        npx.leaky_relu(np.array(1), np.array([1]), act_type="prelu")


def test_every_name_is_a_function_with_help_for_arrays_and_symbols():
    for module, mirror in (npx, mx.sym.npx), (npx.image, mx.sym.npx.image), (npx.random, mx.sym.npx.random):
        assert mirror.__all__ == module.__all__
        for name in module.__all__:
            assert getattr(module, name).__doc__ == getattr(mirror, name).__doc__ is not None, name
    assert list(inspect.signature(npx.pick).parameters)[:3] == ["data", "index", "axis"]
    assert "num_hidden : int" in npx.fully_connected.__doc__
    layer = mx.sym.npx.fully_connected(mx.sym.var("x").as_np_ndarray(), num_hidden=3, name="fc")
    assert layer.list_arguments() == ["x", "fc_weight", "fc_bias"]
    with pytest.raises(TypeError, match="as_np_ndarray"):
        npx.relu(nd.ones(2))
    with pytest.raises(AttributeError, match="no attribute 'Convolution'"):
        npx.Convolution  # noqa: B018


@pytest.mark.parametrize("hybridize", [False, True])
def test_a_constraint_is_checked_in_each_call(hybridize):
    block = gluon.nn.HybridLambda(lambda F, x: x * F.npx.constraint_check(x > 0, "x must be positive"))
    block.hybridize(hybridize)
    assert block(np.array([1, 2])).tolist() == [1, 2]
    with pytest.raises(ValueError, match="x must be positive"):
        block(np.array([1, -2]))
    assert block(np.array([3, 4])).tolist() == [3, 4]


def _pixels():
    return draw(generator(), (12, 10, 3), "uint8", 0, 255)


def _changed(image):
    augmenters = mx.image.CreateAugmenter((3, 6, 6), 8, True, True, True, True, True, 0.1, 0.1, 0.1, 0.1, 0.1, 1)
    detection = [mx.image.DetHorizontalFlipAug(1), mx.image.DetRandomPadAug(), mx.image.DetRandomCropAug()]
    mx.random.seed(0)
    return [
        *(augment(image) for augment in [*augmenters, mx.image.HorizontalFlipAug(1)]),
        *(augment(image, onp.array([[0, 0.1, 0.1, 0.9, 0.9]]))[0] for augment in detection),
        mx.image.color_normalize(image, image[0, 0], [1, 2, 3]),
        mx.image.imrotate(image.astype("float32"), 30),
    ]


@pytest.mark.usefixtures("np_mode")
def test_images_stay_of_their_kind():
    classic = _changed(nd.array(_pixels(), dtype="uint8"))
    assert {type(x) for x in classic} == {nd.NDArray}
    _assert_same(_changed(np.array(_pixels())), classic)


def test_the_mode_decides_what_reading_an_image_gives(tmp_path):
    import cv2

    cv2.imwrite(str(path := tmp_path / "a.png"), _pixels())
    assert type(mx.image.imread(path)) is nd.NDArray
    assert type(npx.image.imread(path)) is type(npx.image.imdecode(path.read_bytes())) is np.ndarray
    with mx.np_shape(True), mx.np_array(True):
        assert type(mx.image.imread(path)) is type(mx.image.imdecode(path.read_bytes())) is np.ndarray
        listed = [[label, "a.png"] for label in range(3)]
        batches = mx.image.ImageIter(2, (3, 4, 4), imglist=listed, path_root=tmp_path, last_batch_handle="roll_over")
        seen = list(batches)
        batches.reset()
        assert {type(x) for batch in [*seen, *batches] for x in batch.data + batch.label} == {np.ndarray}
