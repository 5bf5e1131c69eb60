"""Products whose loops follow memory: a few rows times a large matrix, and a strided layer with a large result."""

import dataclasses

import pytest

import hybrid_ir as ir
from compiling import check, check_sizes, normal, window
from hybrid_codegen import target

pytestmark = pytest.mark.usefixtures("every_width")


@pytest.fixture
def small_cache(monkeypatch):
    find = target.find_target
    monkeypatch.setattr(target, "find_target", lambda name: dataclasses.replace(find(name), cache_bytes=8 << 10))


def is_streamed(compiled):
    return " reduce [" in compiled.explain("fusion")


@pytest.mark.usefixtures("small_cache")
@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ((1, 256), (256, 512), "float32"),
        ((1, 301), (301, 1043), "float16"),
        ((7, 1039), (1039, 515), "float32"),
        ((2, 3, 400), (2, 400, 261), "float64"),
        ((2, 1, 260), (260, 530), "float32"),
        ((1, 260), (3, 260, 530), "float32"),
    ],
)
def test_a_few_rows_times_a_large_matrix(left, right, dtype):
    a, b = normal(*left, dtype=dtype), normal(*right, dtype=dtype)
    assert is_streamed(check(lambda a, b: ir.maximum(a @ b, 0), a, b, gradients=False))


@pytest.mark.usefixtures("small_cache")
def test_the_matrix_may_be_a_transposed_left_operand():
    assert is_streamed(check(lambda a, b: a.mT @ b, normal(300, 521), normal(300, 2)))


@pytest.mark.usefixtures("small_cache")
def test_an_operand_that_is_the_same_at_every_step():
    check(lambda a, b: a.broadcast_to((2, 300)) @ b, normal(2, 1), normal(300, 521), gradients=False)


@pytest.mark.usefixtures("small_cache")
@pytest.mark.parametrize("shapes", [[("n", 2, 300), ("n", 300, "m")], [("n", 300), (300, "m")]])
def test_sizes_that_vary_add_each_band_once(shapes):
    check_sizes(ir.MatMul(), shapes, {"n": 3, "m": 600}, [(1, 1), (5, 67), (2, 0), (3, 601)], gradients=False)


@pytest.mark.parametrize("pad", [0, 4])
def test_a_strided_layer_with_many_filters_writes_its_result_in_place(pad):
    layer = ir.Conv(window((10,), stride=5, pad=pad), 1)
    compiled = check(layer, normal(2, 1, 1503), normal(256, 1, 10), weights=1)
    assert "convolution" in compiled.explain("fusion").splitlines()[-1]
    check_sizes(layer, [(1, 1, "n"), (256, 1, 10)], {"n": 1500}, [(11,), (333,), (1777,)], weights=1, gradients=False)


def test_a_strided_layer_sees_the_border_of_an_image_whose_rows_are_broadcast():
    layer = ir.Conv(window((3, 3), stride=(1, 2), pad=1), 1)
    row, weight = normal(1, 1, 1, 400), normal(64, 1, 3, 3)
    check(lambda row, weight: layer(row.broadcast_to((1, 1, 4, 400)), weight), row, weight, gradients=False)
