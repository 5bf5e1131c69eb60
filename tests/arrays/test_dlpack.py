import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hybrid as mx
from hybrid import autograd, nd
from hybrid_ir import DTYPES


@pytest.mark.parametrize("dtype", [dtype.name for dtype in DTYPES])
def test_numpy_shares_memory_both_ways(dtype):
    x = nd.zeros((2, 3), dtype=dtype)
    np.from_dlpack(x[1])[:] = 1
    np.asarray(x, copy=False)[0, 0] = 1
    assert_array_equal(x, [[1, 0, 0], [1, 1, 1]])
    source = np.zeros(2, dtype)
    nd.from_dlpack(source)[0] = 1
    nd.from_numpy(source)[1] = 1
    assert_array_equal(source, [1, 1])


def test_a_capsule_is_writable_outlives_its_array_and_serves_once():
    x = nd.ones(5000)
    capsule = x.to_dlpack_for_write()
    twin = nd.from_dlpack(capsule)
    twin += 1
    assert x[0] == 2
    del x
    gc.collect()
    nd.zeros(5000)
    assert_array_equal(twin, np.full(5000, 2))
    with pytest.raises(mx.MXNetError, match="unused capsule"):
        nd.from_dlpack(capsule)


def test_memory_that_cannot_be_shared_is_refused():
    for source in np.zeros((2, 3)).T, np.zeros(2, "complex64"), np.zeros(9, "uint8")[1:].view("float32"):
        with pytest.raises(mx.MXNetError, match="cannot share"):
            nd.from_numpy(source)
    assert nd.from_numpy(np.zeros((2, 3)).T, zero_copy=False).dtype is np.float64


def test_read_only_memory_is_never_written():
    source = np.frombuffer(bytes(8), "float32")
    x = nd.from_dlpack(source)
    with pytest.raises(ValueError, match="read-only"):
        x += 1
    with pytest.raises(mx.MXNetError, match="read-only"), autograd.train_mode():
        nd.BatchNorm(nd.ones((3, 2)), nd.ones(2), nd.ones(2), x, nd.ones(2))
    assert_array_equal(source, [0, 0])


def test_read_only_memory_gives_a_capsule_for_reading_only():
    source = np.frombuffer(bytes(8), "float32")
    twin = nd.from_dlpack(nd.from_numpy(source).to_dlpack_for_read())
    assert np.shares_memory(np.asarray(twin, copy=False), source)
    with pytest.raises(ValueError, match="read-only"):
        twin += 1
    with pytest.raises(mx.MXNetError, match="read-only"):
        twin.to_dlpack_for_write()


def test_an_outside_write_cannot_spoil_a_gradient():
    source = np.array([1, 2], "float32")
    x = nd.from_numpy(source)
    x.attach_grad()
    with autograd.record():
        y = x * x
    source[:] = 100
    y.backward()
    assert_array_equal(x.grad, [2, 4])


def test_pytorch_shares_memory_both_ways():
    torch = pytest.importorskip("torch")
    x, tensor = nd.zeros(3), torch.zeros(2)
    torch.from_dlpack(x)[0] = 1
    torch.from_dlpack(x.to_dlpack_for_write())[1] = 2
    nd.from_dlpack(tensor)[0] = 3
    nd.from_dlpack(torch.utils.dlpack.to_dlpack(tensor))[1] = 4
    assert (x.asnumpy().tolist(), tensor.tolist()) == ([1, 2, 0], [3, 4])
