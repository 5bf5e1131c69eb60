import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hybrid as mx
import hybrid_codegen
import hybrid_ir as ir
from hybrid import autograd, nd
from hybrid._array.ndarray import NDArray
from hybrid._array.binding import Binding
from hybrid._array.program import Program
from hybrid._exec import backends, rng


def packing_program(binds):
    """x * w, on an executor that copies the weights when it binds them, as a compiled one may."""

    class Packing(ir.Interpreted):
        def bind(self, weights, stamps):
            binds.append(None)
            return super().bind([weight.copy() for weight in weights])

    x, w = ir.placeholder((2,), "float32"), ir.placeholder((2,), "float32")
    backend = backends.INTERPRETED._replace(plain=lambda graph, weights: (Packing(graph, weights), ()))
    return Program(NDArray, ir.Graph([x, w], [x * w]), weights=1, compiled=backend)


@pytest.mark.parametrize("bound", [False, True])
def test_weights_are_packed_again_when_they_change_and_only_then(bound):
    binds, x, w = [], nd.ones(2), nd.ones(2)
    program = packing_program(binds)
    call = program.with_weights([w]) if bound else lambda inputs: program([*inputs, w])

    def check(expected, new_binds):
        binds.clear()
        for _ in range(3):
            assert_array_equal(call([x])[0], expected)
        assert len(binds) == new_binds

    check([1, 1], 1)
    w[1:][:] = 2
    check([1, 2], 1)
    nd.negative(w, out=w)
    check([-1, -2], 1)
    lent = np.from_dlpack(w)
    check([-1, -2], 3)
    lent[0] = 7
    check([7, -2], 3)
    lent[0] = 8
    del lent
    check([8, -2], 1)


def test_two_views_of_one_storage_are_different_weights():
    program, x, table = packing_program([]), nd.ones(2), nd.array([[1, 2], [3, 4]])
    for row in table:
        assert_array_equal(program([x, row])[0], row)


def test_an_updated_input_may_overlap_another():
    state, step = ir.placeholder((500,), "float32"), ir.placeholder((500,), "float32")
    program = Program(NDArray, ir.Graph([state, step], [], {0: state + step}))
    x = nd.ones(501)
    x._storage.watch(binding := Binding())
    binding.run = list
    program([x[1:], x[:-1]])
    assert_array_equal(x, [1] + [2] * 500)
    assert binding.run is None


def test_backward_reads_an_updated_input_as_it_was():
    x, state = ir.placeholder((1,), "float32"), ir.placeholder((1,), "float32")
    program = Program(NDArray, ir.Graph([x, state], [x * state], {1: state * 10}))
    value, scale = nd.ones(1), nd.array([2])
    value.attach_grad()
    with autograd.record():
        y = program([value, scale])[0] + program([value, scale])[0]
    y.backward()
    assert (scale.asscalar(), value.grad.asscalar()) == (200, 22)


def test_a_changing_scalar_compiles_once(monkeypatch):
    built = []
    for name in "Compiled", "CompiledJoint":
        real = getattr(hybrid_codegen, name)
        monkeypatch.setattr(hybrid_codegen, name, lambda *args, real=real: built.append(real) or real(*args))
    values = np.linspace(-1, 1, 1_100_003, dtype="float32")
    x = nd.array(values)
    x.attach_grad()
    for slope in 0.1, 0.2, 0.7:
        assert_allclose(nd.LeakyReLU(x, slope=slope) * slope, np.maximum(values, values * slope) * slope, rtol=1e-6)
        with autograd.record():
            y = nd.LeakyReLU(x, slope=slope)
        y.backward()
        assert_allclose(x.grad, np.where(values > 0, 1, slope), rtol=1e-6)
    assert len(built) == 3


def test_eager_layers_see_new_weights():
    x, weight, bias = nd.ones((8, 128)), nd.ones((128, 128)), nd.zeros(128)
    for changed, expected in (bias, 130), (weight, 258):
        nd.FullyConnected(x, weight, bias, num_hidden=128)
        changed[:] = 2
        assert_array_equal(nd.FullyConnected(x, weight, bias, num_hidden=128), np.full((8, 128), expected))


def test_a_seed_repeats_operators_and_generators():
    def draw():
        return nd.random.normal(shape=3).asnumpy().tolist(), rng.generator().random()

    mx.random.seed(2**64 + 5)
    first, state, second = draw(), rng.get_state(), draw()
    assert first[0] != second[0] and first[1] != second[1]
    rng.set_state(state)
    assert draw() == second
    mx.random.seed(np.int32(5))
    assert draw() == first


def test_samplers_take_numbers_or_arrays():
    mx.random.seed(0)
    assert_allclose(nd.random.exponential(4, 5000).mean(), 4, rtol=0.1)
    rows = nd.random.normal(nd.array([0, 50]), nd.array([1, 2]), shape=2000)
    assert_allclose(rows.mean(axis=1), [0, 50], atol=0.2)
    assert nd.random.randn(2, 3, dtype="float64").shape == (2, 3)
    assert_array_equal(nd.random.multinomial(nd.array([[0, 1], [1, 0]])), [1, 0])
    assert sorted(nd.random.shuffle(nd.arange(9)).asnumpy()) == list(range(9))
    with pytest.raises(TypeError, match="both"):
        nd.random.uniform(0, nd.ones(2))


def test_threads_never_share_a_draw():
    with ThreadPoolExecutor(4) as pool:
        draws = list(pool.map(lambda _: nd.random.uniform(dtype="float64").asscalar(), range(400)))
    assert len(set(draws)) == 400


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_draw_can_draw():
    child = multiprocessing.get_context("fork").Process(target=nd.random.uniform, daemon=True)
    with rng._lock:
        child.start()
    child.join(30)
    assert child.exitcode == 0
