"""Each weight is packed once for all signatures and plans, and no copy outlives its use."""

import gc
import subprocess
import sys

import numpy as np
import pytest

import hybrid_ir as ir
from compiling import check, normal, trace
from graph_helpers import assert_same, chain, dense, sample
from hybrid import nd
from hybrid.gluon import nn
from hybrid_codegen import Compiled, loaded


@pytest.fixture
def packed_bytes(monkeypatch):
    monkeypatch.setattr(loaded, "_packed", type(loaded._packed)())
    return lambda: sum(array.nbytes for array in loaded._packed.values())


def hybridized(net):
    net.hybridize()
    return net


def test_a_dense_layer_is_packed_once_for_any_number_of_rows(every_width, packed_bytes):
    weight = sample(200, 96)
    net = hybridized(dense(weight))
    for rows in 1, 2, 3, 5, 7, 13, 49, 77, 130, 1000:
        x = sample(rows, 96)
        assert_same(net(x), x.asnumpy() @ weight.asnumpy().T)
    assert 200 * 96 * 4 <= packed_bytes() < 1.3 * 200 * 96 * 4


def test_convolutions_are_packed_once_for_any_batch(packed_bytes):
    net = hybridized(chain(nn.Conv2D(64, 1), nn.BatchNorm(), nn.Conv2D(64, 3, padding=1), nn.Conv2D(96, 3, 2)))
    net.initialize()
    net(sample(4, 32, 28, 28))
    once = packed_bytes()
    for batch in 1, 2, 3:
        net(sample(batch, 32, 28, 28))
    assert packed_bytes() == once > 0


def test_two_blocks_and_an_eager_call_share_a_weight(packed_bytes):
    layer, x = dense(sample(200, 96)), sample(9, 96)
    wanted = layer(x).asnumpy()
    once = packed_bytes()
    first, second = hybridized(chain(layer, nn.Activation("relu"))), hybridized(chain(nn.Flatten(), layer))
    assert_same(first(x), np.maximum(wanted, 0))
    assert_same(second(x), wanted)
    assert packed_bytes() == once > 0


def test_equal_layers_with_other_weights_share_nothing():
    table, x = sample(2, 64, 64), sample(40, 64)
    for weight in table:
        assert_same(nd.FullyConnected(x, weight, no_bias=True, num_hidden=64), x.asnumpy() @ weight.asnumpy().T)
    net = hybridized(chain(dense(table[0]), dense(table[1])))
    assert_same(net(x), x.asnumpy() @ table[0].asnumpy().T @ table[1].asnumpy().T)


def test_recipes_tell_apart_the_order_of_weights_their_slices_and_constants():
    x, a, b = normal(5, 32), normal(32, 32), normal(32, 32)[::-1].copy()
    ramp = np.arange(32, dtype="float32")
    functions = [
        lambda x, a, b: x @ (a - b),
        lambda x, a, b: x @ (b - a),
        lambda x, a, b: x @ (a - b.mT),
        lambda x, a, b: x @ (a * 2),
        lambda x, a, b: x @ (a * 3),
        lambda x, a, b: x @ (a * ir.constant(ramp)),
        lambda x, a, b: x @ (a * ir.constant(-ramp)),
        lambda x, a, b: x[:, :16] @ a[:16],
        lambda x, a, b: x[:, :16] @ a[16:],
        lambda x, a, b: x @ ir.Concat(0)(a[:16], b[16:]),
        lambda x, a, b: x @ ir.Concat(0)(b[:16], a[16:]),
        lambda x, a, b: x @ ir.ArgSort(False)(a).astype("float32"),
        lambda x, a, b: x @ ir.ArgSort(True)(a).astype("float32"),
    ]
    graphs = [trace(function, [x, a, b]) for function in functions]
    calls = [Compiled(graph, 2).bind([a, b], [("a", id(a)), ("b", id(b))]) for graph in graphs]
    for graph, call in zip(graphs, calls, strict=True):
        np.testing.assert_allclose(call([x])[0], ir.Interpreted(graph)([x, a, b])[0], rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_recipes_tell_apart_slices_that_one_kernel_packs_into_one_size(every_width, dtype):
    weight, calls = np.ones((128, 8), dtype), []
    for depth in range(34, 50, 2):
        x = np.ones((50, depth), dtype)
        graph = trace(lambda x, weight: x @ weight[: x.shape[1], :1], [x, weight])
        calls.append(Compiled(graph, 1).bind([weight], [("weight", dtype)]))
        np.testing.assert_array_equal(calls[-1]([x])[0], np.full((50, 1), depth))


def test_a_write_frees_the_old_copy_and_reaches_every_signature(packed_bytes):
    net = hybridized(dense(sample(200, 96)))
    for seed, rows in enumerate([3, 5, 7, 3, 5]):
        weight, x = sample(200, 96, seed=seed), sample(rows, 96)
        net.weight.data()[:] = weight
        assert packed_bytes() == 0
        assert_same(net(x), x.asnumpy() @ weight.asnumpy().T)
        assert packed_bytes() > 0
    del net
    gc.collect()
    assert packed_bytes() == 0


def test_arenas_of_growing_sizes_leave_one_idle():
    code = """
import hybrid_runtime as runtime
for megabytes in 10, 20, 30, 40, 20:
    runtime.Call(runtime.Plan([1, 0], [], [], None), megabytes << 20, [], [], [])([])
print(runtime.idle_bytes() >> 20)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "40\n"


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "uint16"])
def test_small_weights_are_packed_from_any_view(dtype):
    def function(x, w):
        views = w, w[::-1], w[:, ::-1], w[::-1, ::-1].mT[:, 3:], w[:, 1::2], w[:1].broadcast_to(w.shape)
        return [x @ view for view in (*views, ir.constant(table)[::-1].mT)]

    numbers = np.random.default_rng(0)
    x, w, table = (numbers.integers(0, 4, (rows, 37)).astype(dtype) for rows in (19, 37, 37))
    check(function, x, w, weights=1, gradients=False, tolerance=0)
