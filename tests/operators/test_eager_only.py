"""What arrays do and symbols cannot."""

from hybrid import autograd, nd


def test_boolean_mask_keeps_rows_and_passes_their_gradient():
    x = nd.array([[1, 2], [3, 4], [5, 6]])
    x.attach_grad()
    with autograd.record():
        kept = nd.contrib.boolean_mask(x, nd.array([1, 0, 2]))
    kept.backward()
    assert kept.asnumpy().tolist() == [[1, 2], [5, 6]] and x.grad.asnumpy().tolist() == [[1, 1], [0, 0], [1, 1]]
    assert nd.contrib.boolean_mask(x, nd.zeros(3)).shape == (0, 2)
