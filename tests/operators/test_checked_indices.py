"""An index that eager mode refuses is refused by compiled code too, and changes nothing."""

import numpy as np
import pytest

import hybrid as mx
from graph_helpers import Function, sample
from hybrid import gluon, nd

READS = {
    "indexing": lambda F, x, at: x[at],
    "second axis": lambda F, x, at: x.T[None, :, at][0].T,
    "gather_nd": lambda F, x, at: F.gather_nd(x, at[None]),
}
WRITES = {
    "scatter_nd": lambda F, x, at: F.scatter_nd(x[:2], at[None], shape=(3, 2)),
    "index_copy": lambda F, x, at: F.contrib.index_copy(x, at, x[:2]),
}
both_ways = pytest.mark.parametrize("hybridized", [False, True], ids=["eager", "compiled"])


@both_ways
@pytest.mark.parametrize("name", READS | WRITES)
def test_an_index_out_of_range_raises(name, hybridized):
    block, x = Function((READS | WRITES)[name], hybridized), sample(3, 2)
    for wild in 3, -4, np.nan, 1e30:
        with pytest.raises(IndexError, match=r"out of bounds for axis . with size 3"):
            block(x, nd.array([0, wild]))
    found = block(x, nd.array([-3, 2])).asnumpy()
    assert (found == x.asnumpy()[[0, 2]] if name in READS else found[[0, 2]] == x.asnumpy()[:2]).all()


def test_the_error_names_the_layer_in_python_and_in_a_compiled_model(tmp_path):
    block, x = Function(lambda F, x, at: F.gather_nd(x, at, name="lookup")), sample(3, 2)
    mx.deploy.compile(block, [x, nd.zeros((1, 1))], tmp_path / "model.so")
    for run in block, mx.deploy.load(tmp_path / "model.so"):
        with pytest.raises(IndexError, match=r"index 7 is out of bounds for axis 0 with size 3, in '.*lookup'"):
            run(x, nd.array([[7]]))
        assert (run(x, nd.array([[1]])) == x[1]).min()


def test_a_training_step_that_raises_changes_nothing():
    class Net(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.norm, self.dense = gluon.nn.BatchNorm(in_channels=2), gluon.nn.Dense(2, in_units=2)

        def hybrid_forward(self, F, x, at):
            return self.dense(self.norm(x))[at] ** 2

    weights = []
    for wild in False, True:
        mx.random.seed(0)
        (net := Net()).initialize()
        step = gluon.TrainStep(net, None, gluon.Trainer(net.collect_params(), "adam"))
        if wild:
            with pytest.raises(IndexError):
                step(sample(3, 2), nd.array([3]))
        step(sample(3, 2), nd.array([1]))
        weights.append([parameter.data().asnumpy().tolist() for parameter in net.collect_params().values()])
    assert weights[0] == weights[1]
