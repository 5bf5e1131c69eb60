"""`contrib`'s loops and branch on the arrays of `mx.np`."""

import numpy as onp
import pytest

from hybrid import autograd, gluon, np

pytestmark = pytest.mark.usefixtures("compiles")


class Flow(gluon.HybridBlock):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def hybrid_forward(self, F, a):
        return self.function(F.contrib, a)


def scan(contrib, a):
    return contrib.foreach(lambda x, total: (x * total, total + x), a, a[0])


def count_up(contrib, a):
    outputs, last = contrib.while_loop(lambda x: x < 4, lambda x: ([x * 2], [x + 1]), [a[1]], max_iterations=3)
    return outputs[0], last[0]


def choose(contrib, a):
    return contrib.cond(a.sum() > 7, lambda: [a * 2, a[0]], lambda: [a * 3, a[2]])


@pytest.mark.parametrize(
    ("function", "wanted", "gradient"),
    [(scan, ([1, 4, 12], 7), [14, 6, 5]), (count_up, ([4, 6, 0], 4), [0, 5, 0]), (choose, ([3, 6, 9], 3), [3, 3, 4])],
)
@pytest.mark.parametrize("way", ["eager", "hybridized", "exported"])
def test_scalars_stay_scalars(function, wanted, gradient, way, tmp_path):
    block, a = Flow(function), np.array([1, 2, 3])
    block.hybridize(way != "eager")
    if way == "exported":
        block(a)
        block = gluon.SymbolBlock.imports(block.export(str(tmp_path / "flow"))[0], ["data"])
    a.attach_grad()
    with autograd.record():
        results = block(a)
        total = results[0].sum() + results[1]
    total.backward()
    for got, value in zip([*results, a.grad], [*wanted, gradient], strict=True):
        assert type(got) is np.ndarray
        onp.testing.assert_array_equal(got.asnumpy(), onp.array(value, "float32"), strict=True)
