"""Products in bfloat16, int8 and int4 against NumPy, for each kind of instruction that can run here or be emulated."""

import numpy as np
import pytest

import hybrid_ir as ir
import narrow_instructions
from compiling import assert_same, check, check_sizes, normal, trace, window
from hybrid_codegen.compiled import Compiled
from hybrid_codegen.module import Module
from hybrid_codegen.report import explain
from hybrid_codegen.target import NARROW_TARGET_NAMES, TARGET_NAMES, find_target, runs_here

REAL = [name for name in (*TARGET_NAMES[1:], *NARROW_TARGET_NAMES) if runs_here(find_target(name))]


def _select(name, monkeypatch):
    if name in REAL:
        monkeypatch.setenv("HYBRID_TARGET", name)
    elif not narrow_instructions.emulate(monkeypatch, name):
        pytest.skip("it is emulated on x86")


@pytest.fixture(params=[*REAL, "vnni", "sdot"])
def integer_instructions(request, monkeypatch):
    _select(request.param, monkeypatch)


@pytest.fixture(params=[*(name for name in REAL if "vnni" not in name and "v2" not in name), "bf16"])
def bfloat16_instructions(request, monkeypatch):
    _select(request.param, monkeypatch)


def codes(*shape, dtype="uint8"):
    """A third are at either end of the range, where sums of 16 bits would saturate."""
    limits = np.iinfo(dtype)
    return (normal(*shape) * 128 + (limits.min + limits.max) / 2).clip(limits.min, limits.max).astype(dtype)


def with_headroom(*shape, channel_axis):
    """Nearly every set of codes is at its limit."""
    return ir.weight_codes(
        np.sign(normal(*shape) + normal(*shape[:1], *[1] * (len(shape) - 1))), 0, channel_axis, 8
    ).codes


def check_integers(primitive, *arrays, weights=1, has_headroom=False):
    """`arrays` are the operands and then their zero points."""
    data, weight, *zeros = arrays
    centred = [x.astype("int64") - (zeros[at] if zeros[at:] else 0) for at, x in enumerate((data, weight))]

    def product(data, weight):
        return ir.integer_product(primitive, data, weight, *map(ir.constant, zeros), has_headroom=has_headroom)

    compiled = check(product, data, weight, weights=weights)
    assert any(map(ir.precision_of, compiled.graph.nodes))
    np.testing.assert_array_equal(compiled([data, weight])[0], primitive.evaluate(*centred))


@pytest.mark.parametrize(("rows", "depth", "columns", "weights"), [(7, 48, 37, 1), (1, 70, 3, 1), (13, 24, 9, 0)])
def test_matrices_of_bytes_are_exact(integer_instructions, rows, depth, columns, weights):
    data, weight = codes(rows, depth), with_headroom(columns, depth, channel_axis=1).T.copy()
    check_integers(ir.MatMul(), data, weight, codes(rows, 1), weights=weights, has_headroom=True)
    check_integers(ir.MatMul(), data.view("int8"), codes(depth, columns), np.int8(-3), codes(columns), weights=weights)


@pytest.mark.parametrize(
    ("channels", "filters", "groups", "geometry"),
    [
        (32, 19, 1, window((3, 3), pad=1)),
        (3, 16, 1, window((3, 2), 2, 2, 1)),
        (12, 6, 2, window((1, 1))),
        (11, 11, 11, window((3, 3), pad=1)),
    ],
)
def test_convolutions_of_bytes_are_exact(integer_instructions, channels, filters, groups, geometry):
    conv, data, shape = (
        ir.Conv(geometry, groups),
        codes(2, channels, 6, 7),
        (filters, channels // groups, *geometry.size),
    )
    check_integers(conv, data, with_headroom(*shape, channel_axis=1), codes(1, channels, 1, 1), has_headroom=True)
    if groups > 1:
        check_integers(conv, data, codes(*shape, dtype="int8"), np.uint8(9), codes(filters, 1, 1, 1, dtype="int8"))


@pytest.mark.parametrize("rows", [1, 7])
def test_groups_of_four_bits_are_exact(integer_instructions, rows):
    weight = codes(96, 37, dtype="int8") >> 4
    weight[:, 0], weight[:, 1] = -8, 7
    data = np.concatenate([np.full((1, 96), 255, "uint8"), codes(rows, 96)[1:]])
    check(ir.GroupedMatMul(), data, weight, codes(3, 37, dtype="int8"), weights=2)


def test_bytes_are_exact_in_a_loop(integer_instructions):
    def loop(steps, weight):
        return ir.scan(lambda _, items: ([], [ir.integer_product(ir.MatMul(), items[0], weight)]), [], [steps], 3)[1]

    check(loop, codes(3, 2, 16), codes(16, 5, dtype="int8"), weights=1)


def test_rows_of_bytes_may_vary(integer_instructions):
    weight = with_headroom(21, 32, channel_axis=1).T.copy()

    def product(x):
        data = (x * 99 + 128).clip(0, 255).astype("uint8")
        return ir.integer_product(ir.MatMul(), data, ir.constant(weight), has_headroom=True)

    check_sizes(product, [("rows", 32)], {"rows": 9}, [1, 2, 9, 20], gradients=False)


def narrowed(function):
    """For `check`, whose graphs come from no operator."""

    def narrow(*inputs):
        graph = ir.narrow_products(ir.Graph(inputs, [function(*inputs)]))
        assert any(map(ir.precision_of, graph.nodes))
        return graph.outputs

    return narrow


def rounded(array):
    return array.astype(ir.bfloat16()).astype("float64")


def test_rounding_to_bfloat16_is_that_of_ml_dtypes(every_width):
    lows = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], "uint32")
    values = (np.arange(2**16, dtype="uint32")[:, None] << 16 | lows).view("float32")
    check(lambda x: x.astype(ir.bfloat16()).astype("float32"), values, gradients=False, tolerance=0)


@pytest.mark.parametrize(
    ("primitive", "first", "second"),
    [
        (ir.MatMul(), (2, 7, 37), (37, 20)),
        (ir.MatMul(), (1, 64), (64, 3)),
        (ir.Conv(window((3, 3), 2, pad=1)), (3, 5, 7, 6), (9, 5, 3, 3)),
        (ir.Conv(window((2,), pad=1), 2), (4, 6, 9), (10, 3, 2)),
        (ir.Conv(window((3, 3)), 9), (2, 9, 5, 5), (9, 1, 3, 3)),
    ],
)
def test_bfloat16_products_round_both_operands(bfloat16_instructions, primitive, first, second):
    a, b = normal(*first), normal(*second)
    function = narrowed(lambda a, b: primitive(a, ir.in_bfloat16(b)))
    compiled = check(function, a, b, weights=1)
    assert_same(compiled([a, b]), [primitive.evaluate(rounded(a), rounded(b)).astype("float32")])


def test_bfloat16_rows_may_vary(bfloat16_instructions):
    function = narrowed(lambda a, b: a @ ir.in_bfloat16(b).mT)
    check_sizes(function, [("rows", 18), (21, 18)], {"rows": 9}, [1, 2, 9, 20], weights=1)


def test_the_gradients_of_a_bfloat16_product_take_it_too():
    a, b, seed = normal(5, 16), normal(16, 3), normal(5, 3)
    graph = trace(narrowed(lambda a, b: a @ ir.in_bfloat16(b)), [a, b])
    grads = ir.Graph(graph.inputs, ir.gradients(graph.outputs, [ir.constant(seed)], graph.inputs))
    wanted = rounded(seed) @ rounded(b).T, rounded(a).T @ rounded(seed)
    assert_same(Compiled(grads)([a, b]), [x.astype("float32") for x in wanted])


@pytest.mark.parametrize(
    ("name", "precision", "instruction"),
    [
        ("x86-64-v3", "int8", "pmaddubsw"),
        ("x86-64-v4", "int8", "pmaddubsw"),
        ("x86-64-v3-vnni", "int8", "vpdpbusd"),
        ("x86-64-v4-vnni", "int4", "vpdpbusd"),
        ("x86-64-v4-bf16", "bfloat16", "vdpbf16ps"),
        ("aarch64-linux-gnu-dotprod", "int8", "sdot"),
    ],
)
def test_each_target_uses_its_instruction_and_says_so(name, precision, instruction):
    def layer(x, w, codes, multipliers, scale):
        if precision == "bfloat16":
            return x @ ir.in_bfloat16(w)
        return x @ ir.quantized_weight(codes, scale, 1, 0, multipliers if precision == "int4" else None)

    arrays = normal(6, 64), normal(64, 35), codes(64, 35, dtype="int8"), codes(2, 35, dtype="int8"), normal(35)
    module = Module(trace(narrowed(layer), arrays), find_target(name), 4)
    assert f"matmul in {precision} ({instruction})" in explain(module, "fusion")
    assert instruction in explain(module, "asm")
