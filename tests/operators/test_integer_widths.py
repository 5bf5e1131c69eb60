"""int16 and the unsigned integers, at the ends of their ranges, where a mistaken sign would show."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hybrid_ir as ir
from compiling import check
from hybrid import deploy, gluon, nd

WIDTHS = ["int16", "uint16", "uint32", "uint64"]


def ends(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([3, high, low, high // 2 + 1, 7, high - 1, high // 2, 1, 3], dtype)


@pytest.mark.parametrize("dtype", WIDTHS)
def test_arrays_compute_as_numpy_does(dtype):
    x = ends(dtype)
    a, high = nd.array(x.tolist(), dtype=dtype), int(x.max())
    pairs = [
        (a, x),
        (a * a + 5, x * x + 5),
        (a / 3 * (a > 0), x // 3 * (x > 0)),
        (a % high, x % high),
        (a == high, (x == high).astype(dtype)),
        (a >= high - 1, (x >= high - 1).astype(dtype)),
        (a > -70000, np.ones_like(x)),
        (nd.maximum(a, high - 1), np.maximum(x, high - 1)),
        (a.max(), x.max(keepdims=True)),
        (a.mean(), np.array([sum(x.tolist()) // len(x)], dtype)),
        (a.sort(), np.sort(x)),
        (a.astype("float64"), x.astype("float64")),
        (nd.full(1, high, dtype=dtype), np.array([high], dtype)),
        (nd.take(nd.arange(5), a), x.clip(0, 4).astype("float32")),
    ]
    for got, wanted in pairs:
        assert_array_equal(got.asnumpy(), wanted, strict=True)


def test_a_huge_unsigned_index_does_not_count_from_the_end():
    with pytest.raises(IndexError):
        nd.arange(5)[nd.array([2**64 - 1], dtype="uint64")].asnumpy()


def test_floats_saturate_at_the_ends_of_unsigned_integers():
    x = nd.array([-1, np.nan, 3e9, 1e19, np.inf], dtype="float64")
    assert x.astype("uint32").asnumpy().tolist() == [0, 0, 3 * 10**9, 2**32 - 1, 2**32 - 1]
    assert x.astype("uint64").asnumpy().tolist() == [0, 0, 3 * 10**9, 10**19, 2**64 - 2048]


@pytest.mark.parametrize("dtype", WIDTHS)
def test_compiled_code_orders_sums_and_shifts_them(dtype):
    def function(x):
        count = x & (8 * x.dtype.itemsize - 1)
        orders = [ir.ArgSort(True)(x), ir.ArgSort(False, 2)(x), ir.CumulativeSum()(x)]
        return [*orders, x.max(1), x.min(0), x.sum(1), *(ir.elementwise(op, x, count) for op in ("shl", "shr"))]

    check(function, np.stack([np.tile(ends(dtype), 3), np.repeat(ends(dtype), 3)]), gradients=False, tolerance=0)


@pytest.mark.parametrize("size", [2, 4, 8])
def test_a_bitcast_keeps_every_bit(size):
    real, whole = np.dtype(f"f{size}"), np.dtype(f"u{size}")
    bits = np.random.default_rng(0).integers(0, np.iinfo(whole).max, 5000, whole, endpoint=True)

    def function(bits, floats):
        finite = ir.Bitcast(real)(ir.elementwise("shr", bits, 2))
        return [ir.Bitcast(whole)(floats), ir.Bitcast(whole)(ir.Bitcast(real)(bits + 1)), finite]

    check(function, bits, bits.view(real), gradients=False, tolerance=0)


@pytest.mark.parametrize("suffix", ["params", "safetensors"])
def test_files_keep_them(tmp_path, suffix):
    nd.save(tmp_path / f"a.{suffix}", [nd.array(ends(dtype), dtype=dtype) for dtype in WIDTHS])
    for array, dtype in zip(nd.load(tmp_path / f"a.{suffix}"), WIDTHS, strict=True):
        assert_array_equal(array.asnumpy(), ends(dtype), strict=True)


def test_a_compiled_model_takes_and_gives_them(tmp_path):
    class Halves(gluon.HybridBlock):
        def hybrid_forward(self, F, *arrays):
            return [F.abs(x / 2) for x in arrays]

    arrays = tuple(nd.array(ends(dtype), dtype=dtype) for dtype in WIDTHS)
    deploy.compile(Halves(), arrays, tmp_path / "halves.so")
    for got, wanted in zip(deploy.load(tmp_path / "halves.so")(*arrays), Halves()(*arrays), strict=True):
        assert_array_equal(got.asnumpy(), wanted.asnumpy(), strict=True)


def test_a_batch_widens_numpy_samples_only():
    x = ends("uint16")
    (batch,) = gluon.data.DataLoader(gluon.data.ArrayDataset(x, nd.array(x[:, None], dtype="uint16")), len(x))
    assert [part.dtype for part in batch] == [np.int32, np.uint16]
