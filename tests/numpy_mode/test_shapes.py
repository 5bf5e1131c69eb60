"""The functions of `mx.np` that move, join, cut and select elements, and indexing, against NumPy."""

import json

import numpy as onp
import pytest

import hybrid as mx
import hybrid_ir as ir
from hybrid import MXNetError, gluon, np, npx
from hybrid._numpy.calls import call
from hybrid._ops import any_shape
from numpy_checks import DTYPES, Expressions, check, check_gradients, check_sizes, draw, evaluate, generator
from numpy_shape_cases import BORDERS, BY_DATA, CUTS, INDEXES, JOINS, MASKS, SHAPES, TAKES, expressions

FIXED = expressions(SHAPES, BORDERS, CUTS, TAKES, INDEXES)
INPUTS = [
    ((), "float16"),
    ((0,), "int32"),
    ((3,), "bool"),
    ((3, 3), "uint8"),
    ((3, 0), "float32"),
    ((3, 1, 2), "int64"),
]


@pytest.mark.parametrize(("shape", "dtype"), INPUTS)
def test_every_rank_and_kind_eagerly(shape, dtype):
    random = generator(shape)
    a, b = draw(random, shape, dtype), draw(random, shape, random.choice(DTYPES))
    assert check([*FIXED, *expressions(BY_DATA, MASKS)], a, hybridize=False) > 60
    assert check([x for x in expressions(JOINS) if "b" in x], a, b, hybridize=False)


def test_hybridized():
    random = generator("hybridized")
    assert check([*FIXED[::5], *expressions(JOINS)[::3]], draw(random, (3, 3)), draw(random, (3, 3), "int8"))


def test_hybridized_where_the_data_decide_a_shape():
    cases = [
        "np.nonzero(a)",
        "np.unique(a, True)",
        "np.repeat(a, a[0] * a[0], 0)",
        "np.delete(a, a[0], 1)",
        "a[:, a[0] > 0]",
    ]
    block = Expressions(*cases)
    block.hybridize()
    for rows in [[1, 0], [1, 2]], [[0, 0], [0, 0]]:
        assert check(cases, onp.array(rows), hybridize=block) == len(cases)


def test_gradients():
    cases = expressions(
        """np.rot90(a); np.tile(a, 2); np.repeat(a, [2, 0, 1], 0); np.resize(a, 20); np.roll(a, 1); np.trace(a)
        np.pad(a, 4, "symmetric"); np.pad(a, 1, "maximum"); np.diagflat(a); np.tril(a); np.append(a, a * a)
        np.unique(a); np.array_split(a, 2)
        np.insert(a, [1, 1], a[:2] * 2, 0); np.delete(a, [1]); np.take(a, [1, -1, 1]); a[a > 0]
        np.take_along_axis(a, (a > 0) * 1, 1); np.meshgrid(a[0], a[1]); a.reshape(-1, order="F")"""
    )
    check_gradients(cases, draw(generator("gradients"), (3, 4), "float64"), hybridize=False)


def test_sizes_vary():
    cases = expressions(
        """np.roll(a, 1, 0); np.array_split(a, 2); np.tile(a[0], (a.shape[0], 1)); np.delete(a, -1, 0); np.tril(a)
        np.pad(a, ((a.shape[0], 1), (0, 0)), "wrap"); np.insert(a, a.shape[0], 1, 0); np.vstack([a, a]).T"""
    )
    check_sizes(cases, *([draw(generator(rows), (rows, 3))] for rows in (4, 6, 9, 7)))


def test_a_trace_adds_up_as_a_sum_does():
    assert np.trace(np.full((2, 2), 100, "int8")) == 200
    assert np.eye(2, dtype="int32").trace().dtype == "int32"


def test_lists_of_positions_and_values_are_not_rounded():
    large = 2**24 + 1
    assert np.unravel_index([large], (2, 2**24))[1].tolist() == [1]
    assert np.insert(np.zeros(0, "int64"), 0, [large]).tolist() == [large]
    assert np.append(np.zeros(0, "int64"), large).tolist() == [large]
    assert np.unravel_index(5, (2, 3)) == (1, 2)


def test_views_and_facts():
    a = np.arange(6).reshape(2, 3)
    assert all(np.shares_memory(a, x) for x in (np.reshape(a, -1), np.ravel(a), a[1]))
    assert not any(np.may_share_memory(a[0], x) for x in (a[1], a[0].T, np.squeeze(a), np.split(a, 1)[0]))
    assert (np.shape(a), np.ndim([[1]]), np.size(a), np.size(a, -1), np.shape(3)) == ((2, 3), 2, 6, 3, ())
    assert type(np.split(a, 1)) is list and type(np.unique(a, True)) is tuple


@pytest.mark.parametrize(
    ("codes", "reverse", "shape"),
    [
        ((-3, -2, -1), False, (6, 4)),
        ((-5, -4), False, (6, 4)),
        ((-2, -6, -1, 2, -2), False, (1, 3, 2, 4)),
        ((-1, -2), True, (6, 4)),
        ((-4, 2, -1, -6), True, (1, 6, 2, 2)),
    ],
)
def test_the_codes_of_npx_reshape(codes, reverse, shape):
    assert npx.reshape(np.ones((1, 6, 4)), codes, reverse).shape == shape


REFUSED = """np.transpose(a, (0,)); np.transpose(a, (0, 0)); np.squeeze(a, 0); np.moveaxis(a, (0, 1), 0); np.tile(a, -1)
np.broadcast_to(a, (3,)); np.broadcast_to(a, (-1, 3)); np.repeat(a, -1); np.repeat(a, [1, 2], 1)
np.repeat(a, a[0] - 1, 1); np.take_along_axis(a, a[0], 0)
np.rot90(a, 1, (0, -2)); np.roll(a, (1, 2, 3), (0, 1)); np.pad(a, -1); np.pad(a, 1, "mean"); np.pad(a[:0], 1, "edge")
np.pad(a, 1, "edge", constant_values=1); np.pad(a, 1, "reflect", reflect_type="odd"); np.pad(a, (1, 2, 3))
np.pad(a, 1, "maximum", stat_length=1); np.diag(a[None]); np.concatenate([]); np.concatenate([a, a.T])
np.split(a, 2, 1); np.hsplit(a, 2); np.dsplit(a, 1); np.split(a, 0); np.insert(a, 7, 1); np.insert(a, [-7], 1)
np.insert(a, a[0] > 0, 1); np.delete(a, 6); np.delete(a, [6]); np.delete(a, [True], 0); np.take(a, [6])
np.compress(a, a); np.compress([0, 0, 1], a, 0); np.unravel_index([-1], (2, 3)); np.unravel_index([6], (2, 3))
np.meshgrid(a, indexing="yx"); npx.reshape(a, (-3, -4)); npx.reshape(a, (-6, 3, -1, -2)); npx.reshape(a, (-4, -2))"""


def test_refusals():
    for expression in expressions(REFUSED):
        with pytest.raises((MXNetError, ValueError, IndexError)):
            pytest.fail(f"{expression} gave {evaluate(expression, np, [np.arange(6).reshape(2, 3)])}")


def test_the_operators_that_only_mxnets_files_hold():
    a, mask = np.arange(6).reshape(2, 3), np.array([True, False, True], "bool")
    assert call("_npi_boolean_mask", a, mask, axis=1).tolist() == [[0, 2], [3, 5]]
    assert call("_npi_boolean_mask_assign_scalar", a, mask, value=9, start_axis=1).tolist() == [[9, 1, 9], [9, 4, 9]]
    assert call("_npi_boolean_mask_assign_tensor", a, mask, [7, 8], start_axis=1).tolist() == [[7, 1, 8], [7, 4, 8]]
    assert (
        call("_npi_delete", a, [0, 2], axis=1).tolist() == call("_npi_delete", a, step=2, axis=1).tolist() == [[1], [4]]
    )
    assert call("_npi_pad", a[1], pad_width="(1, 0)", mode="edge").tolist() == [3, 3, 4, 5]
    assert [part.shape for part in mx.nd._internal._split_v2(mx.nd.ones(5), (), 0, sections=2)] == [(3,), (2,)]


@pytest.mark.filterwarnings("error")
def test_a_file_holds_mxnets_operators_and_serves_every_batch(tmp_path):
    cases = ["a.reshape(a.shape[0], -1)", "a[1:, 0]", "np.split(a, 2, 1)", "np.take(a, [-1], 1)", "np.flip(a > 0, -1)"]
    cases += ["np.tile(a, 2)", "a[a > 0]", "np.unique(a > 0)"]
    block, stem = Expressions(*cases), str(tmp_path / "net")
    block.hybridize()
    block(np.array(draw(generator(1), (3, 2, 2))))
    block.export(stem)
    nodes = json.loads((tmp_path / "net-symbol.json").read_text())["nodes"]
    kinds = {node["op"] for node in nodes}
    assert {"slice", "_split_v2", "tile", "_npx_nonzero", "_npi_unique"} <= kinds
    assert not kinds & {"_np_index", "_np_split_equally", "_npi_flip"}
    assert "raise" not in [node.get("attrs", {}).get("mode") for node in nodes]
    a = draw(generator(2), (5, 2, 2))
    loaded = gluon.SymbolBlock.imports(f"{stem}-symbol.json", ["data"])
    for got, wanted in zip(loaded(np.array(a)), evaluate(f"[{', '.join(cases)}]", onp, [a]), strict=True):
        onp.testing.assert_array_equal(got.asnumpy(), wanted, strict=True)


def test_no_extent_is_inferred_after_a_split():
    """MXNet's Reshape would put it in the wrong place."""
    sizes = ir.Sizes([ir.Size("rows", 2, 2), ir.Size("length", 5, 5)])
    rows, length = sizes["rows"], sizes["length"]
    assert (-4, 2, -1, 0) in any_shape._codes((2 * rows, length), (2, rows, length))
    assert (-4, 2, -1, -1) not in any_shape._codes((2 * rows, length, 3, 2), (2, rows, 6 * length))
