"""ONNX's operators on images: pooling, resizing, transposed convolution, sampling and detection."""

import numpy as np
import pytest

from hybrid import MXNetError
from onnx_cases import Case, check_dtypes, check_gradients, check_values, floats, ints, reals
from onnx_helpers import agrees, loaded, one_node, run


def image(batch, n):
    return [floats(batch, 4, n, n + 1)]


def pooling(kind, **options):
    return Case(kind, image, {"kernel_shape": [3, 2], "strides": [2, 2], **options})


def scaled(scales, transformation="half_pixel", roi=None, **options):
    options |= {"coordinate_transformation_mode": transformation, "fixed": [2] if roi is None else [1, 2]}
    return Case("Resize", lambda batch, n: [*image(batch, n), roi, reals([1, 1, *scales])], options)


def sized(**options):
    return Case(
        "Resize", lambda b, n: [*image(b, n), None, None, ints([5, 13])], {"axes": [2, 3], "fixed": [3], **options}
    )


def old(kind, scales, **options):
    return Case(kind, lambda batch, n: [*image(batch, n), reals([1, 1, *scales])], {"fixed": [1], **options})


def transposed(**options):
    weights = [floats(4, 3, 4, 3), floats(3 * options.get("group", 1))]
    return Case("ConvTranspose", lambda b, n: image(b, n) + weights, {"strides": [3, 2], **options}, (0, 1, 2))


def sampling(**options):
    return Case("GridSample", lambda batch, n: [*image(batch, n), floats(batch, n, 3, 2)], options, (0, 1))


def regions(batch, n):
    corner = floats(2 * batch, 2) + 2
    boxes = np.concatenate([corner, corner + 4 * abs(floats(2 * batch, 2))], 1)
    return [*image(max(batch, 1), n), boxes, np.arange(2 * batch) // 2]


def numbered_regions(batch, n):
    data, boxes, numbers = regions(batch, n)
    return [data, np.concatenate([reals(numbers)[:, None], boxes.round()], 1)]


def deformed(batch, n):
    offset, mask = floats(batch, 24, n, n), floats(batch, 12, n, n)
    return [*image(batch, n), floats(6, 2, 2, 3), offset, floats(6), mask]


def unpooled(batch, n):
    (data,) = image(batch, n)
    return [data, np.arange(data.size).reshape(data.shape) * 3]


CASES = [
    pooling("MaxPool", pads=[1, 0, 2, 1], ceil_mode=1, dilations=[2, 1], outputs=2),
    pooling("MaxPool", auto_pad="SAME_LOWER", storage_order=1, outputs=2),
    pooling("AveragePool", auto_pad="SAME_UPPER"),
    pooling("AveragePool", auto_pad="SAME_LOWER", count_include_pad=1),
    pooling("AveragePool", pads=[1, 0, 2, 1], ceil_mode=1, dilations=[2, 2]),
    pooling("AveragePool", pads=[1, 1, 0, 1], ceil_mode=1, count_include_pad=1),
    pooling("LpPool", p=3, pads=[1, 0, 0, 1]),
    Case("MaxUnpool", unpooled, {"kernel_shape": [2, 2], "strides": [2, 2]}),
    Case("GlobalMaxPool", image, {}),
    Case("GlobalLpPool", image, {"p": 3}),
    Case("LpNormalization", image, {"p": 1, "axis": 1}),
    Case("LRN", image, {"size": 3, "alpha": 0.5}),
    Case("MeanVarianceNormalization", image, {"axes": [2, 3], "opset": 13}),
    scaled([2, 8], "asymmetric", nearest_mode="floor"),
    scaled([0.5, 9]),
    scaled([1.5, 0.5], "tf_half_pixel_for_nn", reals([]), nearest_mode="ceil", opset=11),
    scaled([2, 1.3], "align_corners", mode="linear"),
    scaled([0.6, 1.3], "half_pixel_symmetric", mode="linear", antialias=1),
    scaled([1.7, 0.6], "pytorch_half_pixel", mode="cubic", exclude_outside=1),
    scaled([2, 2], "tf_crop_and_resize", reals([0, 0, 0.1, -0.2, 1, 1, 0.8, 1.1]), mode="linear"),
    sized(mode="cubic"),
    sized(mode="cubic", antialias=1, cubic_coeff_a=-0.5),
    sized(mode="linear", keep_aspect_ratio_policy="not_larger"),
    old("Resize", [0.6, 1.5], opset=10),
    old("Upsample", [2, 1.5], mode="linear", opset=9),
    transposed(pads=[1, 0, 2, 1], output_padding=[2, 1], group=2, dilations=[1, 2]),
    transposed(auto_pad="SAME_UPPER"),
    transposed(auto_pad="SAME_LOWER"),
    Case("DepthToSpace", lambda b, n: [floats(b, 8, n, 3)], {"blocksize": 2, "mode": "CRD", "opset": 11}),
    Case("SpaceToDepth", lambda b, n: [floats(b, 3, 2 * n, 4)], {"blocksize": 2, "opset": 9}),
    Case("Col2Im", lambda b, n: [floats(b, 12, 9), ints([4, 5]), ints([2, 3])], {"fixed": [1, 2]}),
    sampling(mode="bilinear", opset=16),
    sampling(mode="cubic", padding_mode="reflection"),
    sampling(mode="linear", padding_mode="border", align_corners=1),
    sampling(mode="nearest", padding_mode="reflection", align_corners=1),
    Case("GridSample", lambda b, n: [floats(b, 2, n, 3, 4), floats(b, 2, n, 2, 3)], {}, (0, 1)),
    Case("AffineGrid", lambda b, n: [floats(b, 2, 3), ints([b, 1, n, n + 1])], {}),
    Case("DeformConv", deformed, {"group": 2, "offset_group": 2, "pads": [1, 0, 0, 1]}, (0, 1, 2, 3, 4)),
    Case("RoiAlign", regions, {"output_height": 2, "output_width": 3, "sampling_ratio": 2, "opset": 10}),
    Case("RoiAlign", regions, {"output_height": 2, "spatial_scale": 0.5}),
    Case("RoiAlign", regions, {"output_width": 2, "mode": "max"}),
    Case("MaxRoiPool", numbered_regions, {"pooled_shape": [2, 3]}),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_dtypes_and_gradients(case, tmp_path, compiles):
    check_values(case, tmp_path, compiles)
    check_dtypes(case, tmp_path)
    check_gradients(case, tmp_path)


@pytest.mark.parametrize("case", CASES[::6], ids=str)
def test_compiled(case, tmp_path):
    agrees(case.model(), tmp_path, case.arrays(2, 6), case.arrays(3, 9), atol=1e-4)


def result(folder, kind, inputs, **options):
    model, given = one_node(kind, inputs, **options)
    return run(loaded(model, folder), given)


@pytest.mark.parametrize("centers", [0, 1])
@pytest.mark.parametrize(
    "settings", [[], [ints([4])], [ints([4]), reals([0.3])], [ints([9]), reals([0.1]), reals([1])]]
)
def test_suppression(tmp_path, compiles, settings, centers):
    def inputs(count):
        boxes = floats(2, count, 4)
        return [abs(boxes) if centers else boxes, floats(2, 3, count).round(1), *settings]

    model, _ = one_node("NonMaxSuppression", inputs(1), named={0: {1: "n"}, 1: {2: "n"}}, center_point_box=centers)
    agrees(model, tmp_path, inputs(20), inputs(31), inputs(1), inputs(0))


def test_a_scale_stands_for_its_fraction(tmp_path):
    # In float32, 41 times 1/41 is less than 1.
    (found,) = result(tmp_path, "Resize", [np.arange(82, dtype="float32"), None, reals([1 / 41])])
    assert found.tolist() == [20, 61]


def test_resized_integers_are_rounded_and_saturated(tmp_path):
    rest = [None, reals([3])]
    (wide,) = result(tmp_path, "Resize", [reals([0, 255, 255, 0]), *rest], mode="cubic")
    (found,) = result(tmp_path, "Resize", [np.array([0, 255, 255, 0], "uint8"), *rest], mode="cubic")
    assert wide.max() > 255 and found.dtype == "uint8"
    np.testing.assert_array_equal(found, wide.round().clip(0, 255))


def test_an_index_never_points_into_the_padding(tmp_path):
    data = np.full((1, 1, 3), -np.inf, "float32")
    _, places = result(tmp_path, "MaxPool", [data], kernel_shape=[2], pads=[1, 1], outputs=2)
    assert places.tolist() == [[[0, 0, 1, 2]]]


def test_a_transposed_convolution_has_its_bias_where_no_window_reaches(tmp_path):
    inputs = [reals([[[1, 2]]]), reals([[[3]]]), reals([10])]
    assert result(tmp_path, "ConvTranspose", inputs, strides=[2], auto_pad="SAME_UPPER")[0].tolist() == [
        [[13, 10, 16, 10]]
    ]
    assert result(tmp_path, "ConvTranspose", inputs, output_shape=[4])[0].tolist() == [[[13, 16, 10, 10]]]


def test_an_even_lrn_reaches_further_up(tmp_path):
    (found,) = result(tmp_path, "LRN", [reals([[[3], [4]]])], size=2, alpha=2.0, beta=0.5, bias=0.0)
    np.testing.assert_allclose(found.ravel(), [0.6, 1], 1e-6)


def test_normalizing_data_far_from_zero(tmp_path):
    (found,) = result(tmp_path, "MeanVarianceNormalization", [reals([9999, 10001])], axes=[0], opset=13)
    np.testing.assert_allclose(found, [-1, 1], 1e-6)


def test_sampling_infinitely_far_outside(tmp_path):
    inputs = [reals([[[1, 2]]]), reals([[[-np.inf], [np.inf]]])]
    assert result(tmp_path, "GridSample", inputs)[0].tolist() == [[[0, 0]]]
    assert result(tmp_path, "GridSample", inputs, padding_mode="border")[0].tolist() == [[[1, 2]]]


@pytest.mark.parametrize(
    ("kind", "inputs", "options", "message"),
    [
        ("Resize", [floats(2, 2), None, reals([1, 0])], {}, "must be positive"),
        ("Resize", [floats(2, 2), None, reals([1, 2]), ints([2, 4])], {}, "either scales or sizes"),
        ("Resize", [floats(2, 2), None, None, ints([2, -1])], {}, "must not be negative"),
        ("MaxPool", image(1, 4), {"kernel_shape": [2]}, "must have 3 axes"),
        ("ConvTranspose", [floats(1, 1, 2), floats(1, 1, 2)], {"pads": [2, 2]}, "the length -1"),
        ("RoiAlign", [*image(1, 4), floats(1, 4), ints([1])], {}, "out of bounds"),
        ("NonMaxSuppression", [floats(1, 2, 4), floats(1, 1, 2), ints([1]), reals([2])], {}, "from 0 to 1"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, kind, inputs, options, message):
    with pytest.raises((MXNetError, IndexError), match=message):
        result(tmp_path, kind, inputs, **options)
