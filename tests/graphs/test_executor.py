import numpy as np
import pytest

import hybrid as mx
from hybrid import nd, sym


@pytest.mark.parametrize("is_train", [True, False])
@pytest.mark.parametrize(
    ("keywords", "error"),
    [({"z": nd.ones(2)}, ValueError), ({"y": nd.ones(3)}, mx.MXNetError), ({"y": np.array(["a", "b"])}, TypeError)],
)
def test_a_refused_forward_leaves_the_last_one_for_backward(is_train, keywords, error):
    bound = (sym.var("x") * sym.var("y")).simple_bind(mx.cpu(), x=(2,), y=(2,))
    bound.forward(is_train, x=nd.array([1, 2]), y=nd.array([3, 4]))
    bound.arg_dict["y"][:] = 9
    with pytest.raises(error):
        bound.forward(is_train, x=nd.zeros(2), **keywords)
    bound.backward()
    assert bound.grad_dict["x"].asnumpy().tolist() == [3, 4]
    assert bound.arg_dict["x"].asnumpy().tolist() == [1, 2]


def test_a_repeated_output_takes_its_last_gradient_and_says_so():
    y, grads = sym.var("x") * 2, [nd.ones(1), nd.full(1, 10)]
    repeated, apart = (sym.Group([y, other]).simple_bind(mx.cpu(), x=(1,)) for other in (y, sym.identity(y)))
    with pytest.warns(UserWarning, match="outputs 0 and 1 are one value"):
        repeated.backward(grads)
    apart.backward(grads)
    assert [executor.grad_dict["x"].asscalar() for executor in (repeated, apart)] == [20, 22]
