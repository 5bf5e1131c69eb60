"""The helpers of `mx.test_utils`. Data come from files made here, and from a server on this machine."""

import bz2
import functools
import gzip
import http.server
import os
import pickle
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest

import hybrid as mx
from hybrid import nd, sym
from hybrid import test_utils as helpers


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder and its URL, which is also Gluon's repository. The current folder is an empty one."""
    folder = tmp_path / "served"
    folder.mkdir()
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("MXNET_GLUON_REPO", url)
        monkeypatch.setenv("MXNET_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr("hybrid.test_utils._data._CIFAR10_URL", f"{url}/cifar10.zip")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, url
        server.shutdown()


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)


def write_zip(path, **files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)


def test_download_names_its_file_and_keeps_what_is_there(served):
    folder, url = served
    (folder / "a.txt").write_text("new")
    assert helpers.download(f"{url}/a.txt") == "a.txt"
    assert helpers.download(f"{url}/a.txt", dirname="x/y") == "x/y/a.txt"
    Path("x/b").write_text("old")
    assert Path(helpers.download(f"{url}/a.txt", "b", "x")).read_text() == "old"
    assert Path(helpers.download(f"{url}/a.txt", "x/b", overwrite=True)).read_text() == "new"


def test_mnist_in_each_form_comes_from_the_files_that_are_there(served):
    with pytest.raises(OSError, match="404"):
        helpers.get_mnist()
    images, labels = np.random.randint(0, 256, (6, 28, 28), np.uint8), np.arange(6, dtype=np.uint8)
    for part in "train", "t10k":
        for kind, array in ("images-idx3", images), ("labels-idx1", labels):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            Path(f"{part}-{kind}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    mnist = helpers.get_mnist()
    np.testing.assert_array_equal(mnist["test_data"], images[:, None].astype("float32") / 255, strict=True)
    assert mnist["train_label"].tolist() == labels.tolist() and mnist["train_data"].flags.c_contiguous
    for shape in (784,), (1, 28, 28):
        assert [next(x).data[0].shape for x in helpers.get_mnist_iterator(3, shape)] == [(3, *shape)] * 2
    assert Path("data/t10k-labels-idx1-ubyte").read_bytes() == header + labels.tobytes()
    helpers.get_mnist_pkl()
    parts = pickle.loads(gzip.decompress(Path("data/mnist.pkl.gz").read_bytes()))
    assert [x.shape for x, _ in parts] == [(5, 784), (1, 784), (6, 784)]


def test_archives_are_unpacked_once(served):
    folder, url = served
    write_zip(folder / "cifar10.zip", **{"cifar/train.rec": "a", "cifar/test.rec": "b"})
    (folder / "x.bz2").write_bytes(bz2.compress(b"rows"))
    for _ in range(2):
        helpers.get_cifar10()
        helpers.get_zip_data("zipped", f"{url}/cifar10.zip", "cifar10.zip")
        helpers.get_bz2_data("packed", "x", f"{url}/x.bz2", "origin.bz2")
        assert Path("data/cifar/test.rec").read_text() == Path("zipped/cifar/test.rec").read_text() == "b"
        assert os.listdir("packed") == ["x"] and Path("packed/x").read_text() == "rows"
        for path in *folder.iterdir(), Path("zipped/cifar/test.rec"):
            path.unlink()


def test_bad_archives_are_named_and_leave_nothing(served):
    folder, url = served
    write_zip(folder / "out.zip", **{"fine": "a", "../escaped": "b"})
    (folder / "cut.bz2").write_bytes(bz2.compress(b"rows" * 99)[:-9])
    (folder / "page.zip").write_text("<html>")
    with pytest.raises(mx.MXNetError, match="outside"):
        helpers.get_zip_data("d", f"{url}/out.zip", "out.zip")
    with pytest.raises(mx.MXNetError, match=r"page\.zip.*HTML"):
        helpers.get_zip_data("d", f"{url}/page.zip", "page.zip")
    with pytest.raises(mx.MXNetError, match=r"cut\.bz2.*damaged"):
        helpers.get_bz2_data("d", "cut", f"{url}/cut.bz2", "cut.bz2")
    assert os.listdir() == ["d"] and sorted(os.listdir("d")) == ["cut.bz2", "out.zip", "page.zip"]


def test_numeric_gradients_pass_the_right_and_fail_the_wrong():
    x, y = sym.var("x"), sym.var("y")
    point = [np.random.uniform(1, 2, (2, 2)) for _ in range(2)]
    helpers.check_numeric_gradient(x * y, point, grad_nodes={"x": "add", "y": "write"}, dtype=np.float64)
    with pytest.raises(AssertionError, match="BACKWARD_y"):
        helpers.check_numeric_gradient(x * sym.BlockGrad(y), point)
    slopes = helpers.numeric_grad((x * y).simple_bind(mx.cpu(), x=(2, 2), y=(2, 2)), point, eps=0.01)
    np.testing.assert_allclose(slopes["x"], point[1], rtol=1e-3)


def test_symbolic_checks_compare_and_return():
    graph, x, y = sym.var("x") * sym.var("y"), np.array([[1.0, 2], [3, 4]]), np.full((2, 2), 3.0)
    np.testing.assert_array_equal(helpers.simple_forward(graph, x=x, y=y), 3 * x)
    assert helpers.check_symbolic_forward(graph, {"x": x, "y": y}, [3 * x])[0].shape == (2, 2)
    grads = helpers.check_symbolic_backward(graph, [x, y], [x], {"x": 3 * x}, grad_req=["add", "null"])
    assert list(grads) == ["x"] and helpers.check_speed(graph, N=1, x=(2, 2), y=(2, 2)) > 0
    with pytest.raises(AssertionError):
        helpers.check_symbolic_forward(graph, [x, y], [x])
    with pytest.raises(AssertionError):
        helpers.check_symbolic_backward(graph, [x, y], [x], [x, x])
    with pytest.raises(ValueError, match="lacks y"):
        helpers.check_symbolic_forward(graph, [x], [x])


def test_consistency_goes_by_the_most_precise():
    x = sym.var("x")
    entries = [{"ctx": mx.cpu(), "x": (2, 2), "type_dict": {"x": dtype}} for dtype in ("float32", "float64")]
    assert helpers.check_consistency(x * x, entries)["x"].dtype == np.float64
    with pytest.raises(AssertionError, match="x of entry 0 in training"):
        helpers.check_consistency([x * x, x * sym.BlockGrad(x)], entries)
    helpers.check_gluon_hybridize_consistency(lambda: mx.gluon.nn.Activation("tanh"), [nd.ones(2)], np.tanh)
    helpers.compare_optimizer(mx.optimizer.SGD(), mx.optimizer.NAG(), (2, 2), "float32")
    with pytest.raises(AssertionError):
        helpers.compare_optimizer(mx.optimizer.SGD(), mx.optimizer.SGD(learning_rate=1), (2, 2), "float32")
    assert helpers.same_symbol_structure(x + 1, x + 2) and not helpers.same_symbol_structure(x + 1, x * 1)


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_random_sparse_arrays_have_their_density(stype):
    for density in 0, 0.3, 1:
        array = helpers.rand_ndarray((400, 5), stype, density, "float64", lambda value: -value)
        assert (array.stype, array.dtype) == (stype, np.float64)
        assert (array.asnumpy() < 0).mean() == pytest.approx(density, abs=0.06)
        assert helpers.same(array, array.asnumpy())


def test_sparse_parts_and_power_laws_are_mxnets():
    array, (values, rows) = helpers.rand_sparse_ndarray((4, 1), "row_sparse", data_init=2, rsp_indices=[3, 1])
    assert array.asnumpy().ravel().tolist() == [0, 2, 0, 2] and rows.tolist() == [1, 3] and values.shape == (2, 1)
    _, (starts, _, _) = helpers.rand_sparse_ndarray((8, 20), "csr", 0.3, distribution="powerlaw")
    assert np.diff(starts.asnumpy()).tolist() == [2, 4, 8, 16, 15, 1, 1, 1]


def test_small_comparisons():
    x = nd.ones((2, 2))
    assert helpers.same_array(x, x.detach()) and not helpers.same_array(x, x.copy())
    helpers.assert_almost_equal_ignore_nan([1.0, np.nan], [1.0, 2])
    helpers.assert_almost_equal_with_err([1, 2], [1, 3], etol=0.5)
    helpers.assert_exception(helpers.assert_almost_equal_with_err, AssertionError, [1, 2], [1, 3], etol=0.4)
    assert helpers.np_reduce(np.ones((2, 3, 4)), (0, -1), True, np.sum).tolist() == [[[8]] * 3]
    assert helpers.collapse_sum_like(np.ones((2, 3, 4)), (3, 1)).tolist() == [[8]] * 3


def test_what_is_set_up_is_undone(capfd):
    with helpers.environment({"HYBRID_TEST_VARIABLE": "1", "PATH": None}), helpers.discard_stderr():
        assert os.environ["HYBRID_TEST_VARIABLE"] == "1" and "PATH" not in os.environ
        os.write(2, b"dropped")
    os.write(2, b"kept")
    assert "HYBRID_TEST_VARIABLE" not in os.environ and "PATH" in os.environ and capfd.readouterr().err == "kept"
    with mx.cpu():
        helpers.set_default_context(mx.cpu(1))
        assert nd.ones(1).context == helpers.default_context() == mx.cpu(1)
    assert helpers.default_context() == mx.cpu()


def test_retry_and_dummy_iter_repeat():
    tries = iter([0, 0, 1, 0, 0, 0])

    @helpers.retry(3)
    def flaky():
        assert next(tries)

    flaky()
    helpers.assert_exception(flaky, AssertionError)
    batches = helpers.DummyIter(mx.io.NDArrayIter(np.arange(2), batch_size=1))
    assert [next(batches).data[0].asscalar() for _ in range(3)] == [0, 0, 0] and batches.provide_data[0].shape == (1,)
