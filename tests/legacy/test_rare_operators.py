"""What the table of operators cannot say about the Fourier transform, Zipf's samplers and the sparseness penalty."""

import numpy as np
import pytest

import hybrid as mx
from hybrid import autograd, nd


@pytest.mark.parametrize("length", [1, 260, 257])
def test_fft_of_any_length_is_numpys_and_ifft_undoes_it(length):
    signal = np.random.default_rng(0).normal(size=(2, length))
    spectrum = nd.contrib.fft(nd.array(signal, dtype="float64"))
    np.testing.assert_allclose(spectrum.asnumpy(), np.fft.fft(signal).view("float64"), atol=1e-9)
    if length == 1:
        np.testing.assert_allclose(nd.contrib.ifft(spectrum).asnumpy(), signal)


def test_hawkes_likelihood_is_mxnets():
    inputs = [[1.5, 2], [0.5, 1]], [0.2, 0.3], [1, 2], [[0, 1], [0.5, 0]], [[0.5, 1, 0.2], [1, 1, 1]]
    marks = nd.array([[0, 1, 0], [1, 1, 0]], dtype="int32")
    likelihood, state = nd.contrib.hawkesll(*map(nd.array, inputs), marks, nd.array([3, 2]), nd.array([4, 5]))
    np.testing.assert_allclose(likelihood.asnumpy(), [-13.41351, -8.120409], rtol=1e-5)
    np.testing.assert_allclose(state.asnumpy(), [[0.13045624, 0.00707341], [0.00336897, 0.00281422]], rtol=1e-5)


def test_the_sparseness_penalty_is_mxnets():
    data, average = nd.array([[0.1, 0.2, 0.3], [0.5, 0.6, 0.9]]), nd.zeros(3)
    data.attach_grad()
    with autograd.record():
        result = nd.IdentityAttachKLSparseReg(data, average, penalty=0.5)
    result.backward()
    np.testing.assert_allclose(data.grad.asnumpy(), [[-0.20274878, 0.21875036, 0.6453903]] * 2, rtol=1e-5)
    np.testing.assert_allclose(average.asnumpy(), [0.03, 0.04, 0.06], rtol=1e-5)
    graph = mx.sym.IdentityAttachKLSparseReg(mx.sym.var("x"), name="k")
    assert graph.list_auxiliary_states() == ["k_moving_avg"] and graph.infer_shape(x=(2, 3))[2] == [(3,)]


def test_count_sketch_refuses_a_place_out_of_range():
    with pytest.raises(IndexError):
        nd.contrib.count_sketch(nd.ones((1, 2)), nd.array([0, 3]), nd.ones(2), out_dim=3)


def test_unique_zipfian_has_mxnets_distribution_and_counts_its_draws():
    mx.random.seed(0)
    samples, tries = (x.asnumpy() for x in nd._internal._sample_unique_zipfian(range_max=6, shape=(3000, 2)))
    chances = np.array([0.2253, 0.2816, 0.1889, 0.1429, 0.113, 0.0484])
    np.testing.assert_allclose(np.bincount(samples[:, 0]) / 3000, chances, atol=0.025)
    assert (samples[:, 0] != samples[:, 1]).all() and samples.dtype == tries.dtype == np.int64
    assert tries.mean() == pytest.approx(1 + (chances / (1 - chances)).sum(), abs=0.04)
    every = nd._internal._sample_unique_zipfian(range_max=9, shape=(1, 9))[0].asnumpy()
    assert sorted(every[0]) == list(range(9))
    with pytest.raises(mx.MXNetError, match="at most 3 samples"):
        nd._internal._sample_unique_zipfian(range_max=3, shape=(1, 4))


def test_rand_zipfian_draws_as_often_as_it_expects():
    mx.random.seed(0)
    sampled, of_true, of_sampled = (x.asnumpy() for x in nd.contrib.rand_zipfian(nd.arange(5), 4000, 5))
    np.testing.assert_allclose(of_true[[3, 1]], [498.15515, 905.17754], rtol=1e-6)
    np.testing.assert_allclose(np.bincount(sampled), of_true, atol=90)
    np.testing.assert_allclose(of_sampled, of_true[sampled])
    graph = mx.sym.Group(mx.sym.contrib.rand_zipfian(mx.sym.var("x"), 4, 5))
    assert [x.shape for x in graph.eval(x=nd.arange(2))] == [(4,), (2,), (4,)]
