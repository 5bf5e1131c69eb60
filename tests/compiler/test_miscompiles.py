"""Places where a value may not be merged with another, or moved, although it looks the same."""

import itertools

import numpy as np
import pytest

import hybrid_ir as ir
from compiling import check, normal, trace
from graph_helpers import Function, gradients
from hybrid import nd
from hybrid_codegen import Compiled

pytestmark = pytest.mark.usefixtures("every_width")
BORDER = (0, 0, 0, 0, 1, 1, 1, 1)


@pytest.mark.parametrize(("inner", "outer"), list(itertools.product([0.0, -0.0, 1.0, np.nan], [0.0, 1.0])))
def test_a_pad_of_a_pad_keeps_both_values(inner, outer):
    x = normal(3, 21)
    (padded,) = Compiled(trace(lambda x: ir.pad(ir.pad(x, [(1, 0), (2, 2)], inner), [(1, 1), (0, 3)], outer), [x]))([x])
    wanted = np.pad(np.pad(x, [(1, 0), (2, 2)], constant_values=inner), [(1, 1), (0, 3)], constant_values=outer)
    assert padded.tobytes() == wanted.tobytes()


def test_padded_pooling_sees_the_values_of_a_pad():
    def pooled(F, x):
        return F.Pooling(F.pad(x, "constant", BORDER, 7), kernel=(2, 2), pad=(1, 1))

    assert Function(pooled)(nd.zeros((1, 1, 1, 1))).asnumpy().tolist() == np.full((1, 1, 4, 4), 7).tolist()


@pytest.mark.parametrize("width", [1, 4, 40])
@pytest.mark.parametrize("index", [lambda F, x: F.zeros_like(x), lambda F, x: F.broadcast_to(x[:1], (9,))])
def test_every_lookup_by_a_broadcast_index_counts(index, width):
    def lookup(F, table, tokens):
        return F.Embedding(index(F, tokens), table, input_dim=2, output_dim=width)

    assert gradients(lookup, True, np.zeros((2, width)), nd.zeros(9)) == [[[9] * width, [0] * width]]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_scatter_at_one_place_adds_every_update(axis):
    def scatter(data, updates):
        return ir.ScatterAdd(axis)(data, ir.full(updates.shape, 1, "int64"), updates)

    check(scatter, normal(19, 19), normal(19, 19))


def test_float64_is_rounded_to_float16_once():
    halves = np.arange(0x7C00, dtype="uint16").view("float16").astype("float64")
    between = (halves[1:] + halves[:-1]) / 2
    values = np.concatenate([between, np.nextafter(between, 0), -np.nextafter(between, 1e9), [65519.999, 65520, 1e300]])
    with np.errstate(over="ignore"):
        check(lambda x: x.astype("float16"), values, gradients=False, tolerance=0)


@pytest.mark.parametrize(("width", "before"), [(4, 0), (1, 4), (8, 4), (8, 0), (3, 8)])
def test_half_a_vector_of_int64_that_lies_in_a_border_is_not_read(width, before):
    def padded(x):
        return ir.pad(ir.pad(x, [(0, 0), (0, 0), (1, 1), (before, 1)]), [(0, 1), (1, 1), (2, 2), (0, 2)], 2)

    check(padded, np.arange(5, 5 + 60 * width).reshape(1, 4, 15, width))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_constant_nan_keeps_its_bits(dtype):
    quiet = np.array(np.nan, dtype)
    bits = quiet.view(f"u{quiet.itemsize}")
    for wanted in bits, (-quiet).view(bits.dtype), bits + 5:
        nan, zeros = ir.constant(np.asarray(wanted).view(dtype)), np.zeros(9, bits.dtype)
        graph = trace(lambda x, nan=nan: ir.Bitcast(bits.dtype)(nan) + x, [zeros])
        np.testing.assert_array_equal(Compiled(graph)([zeros])[0], wanted)
