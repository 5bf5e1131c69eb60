"""Sparse arrays in files, pickles and batches."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import hybrid as mx
from hybrid import gluon, nd
from sparse_helpers import HUGE, close, holes, huge_matrix

pytestmark = pytest.mark.filterwarnings("error")
TEXT = "1 0:0.5 3:1.25\n0\n-1 4:3 1:-2\n0:2 qid:3 4:1.5 # a comment\n1 2:2\n"
DENSE = [[0.5, 0, 0, 1.25, 0], [0] * 5, [0, -2, 0, 0, 3], [0, 0, 0, 0, 1.5], [0, 0, 2, 0, 0]]


def test_a_file_of_mxnets_is_written_again_byte_for_byte(tmp_path):
    original = Path(__file__).parents[1] / "arrays" / "storage-types.params"
    nd.save(tmp_path / "again", nd.load(original))
    assert (tmp_path / "again").read_bytes() == original.read_bytes()


def test_huge_and_empty_arrays_are_saved_and_pickled(tmp_path):
    arrays = [
        huge_matrix(),
        nd.sparse.zeros("csr", (2, 2**50)),
        nd.sparse.zeros("row_sparse", (HUGE, HUGE), None, "int8"),
    ]
    nd.save(tmp_path / "file", arrays)
    for copies in nd.load(tmp_path / "file"), pickle.loads(pickle.dumps(arrays)):
        for got, wanted in zip(copies, arrays, strict=True):
            assert (type(got), got.shape, got.dtype) == (type(wanted), wanted.shape, wanted.dtype)
            assert got.indices.asnumpy().tolist() == wanted.indices.asnumpy().tolist()


def test_safetensors_get_dense_arrays_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="safetensors"):
        nd.save(tmp_path / "x.safetensors", {"x": nd.array(DENSE).tostype("csr")})
    close(nd.load(tmp_path / "x.safetensors")["x"], DENSE)


def test_iterators_and_loaders_give_csr_batches():
    x, labels = nd.array(holes(5, 4)).tostype("csr"), np.arange(5)
    loader = gluon.data.DataLoader(gluon.data.ArrayDataset(x, labels), batch_size=2, shuffle=True)
    iterator = mx.io.NDArrayIter(x.asscipy(), labels, batch_size=2, shuffle=True)
    for data, label in [*loader, *((batch.data[0], batch.label[0]) for batch in iterator)]:
        assert data.stype == "csr"
        close(data, holes(5, 4)[label.asnumpy().astype(int)])
    assert mx.io.NDArrayIter(huge_matrix(), batch_size=2).next().data[0].sum().asscalar() == 3


def libsvm(tmp_path, text, **options):
    (tmp_path / "data").write_bytes(text.encode())
    return mx.io.LibSVMIter(**{"data_libsvm": tmp_path / "data", "data_shape": (5,), "batch_size": 3, **options})


@pytest.mark.parametrize("text", [TEXT, "\ufeff" + TEXT.replace("\n", " \r\n").replace(" 3", "\t3") + "\r\n"])
def test_libsvm_batches_go_round_as_mxnets(tmp_path, text):
    batches = libsvm(tmp_path, text)
    for wanted in [([0, 1, 2], 0), ([3, 4, 0], 1)], [([1, 2, 3], 0), ([4, 0, 1], 2)], [([2, 3, 4], 0)]:
        for batch, (rows, pad) in zip(batches, wanted, strict=True):
            assert (batch.index.tolist(), batch.pad) == (rows, pad)
            close(batch.data[0], np.array(DENSE)[rows])
            close(batch.label[0], np.array([1, 0, -1, 0, 1])[rows])
        batches.reset()


def test_libsvm_labels_from_a_file_and_parts(tmp_path):
    batch = libsvm(tmp_path, TEXT, label_libsvm=tmp_path / "data", label_shape=5, num_parts=2, part_index=1).next()
    assert batch.label[0].stype == "csr"
    close(batch.label[0], np.array(DENSE)[[3, 4, 3]])


@pytest.mark.parametrize(
    ("line", "message"),
    [("1 5:1", "column 5.*count from 1"), ("1 -1:1", "column -1"), ("1 2:x", "'2:x' is not"), ("1 2:1 2:1", "twice"),
     ("1,2 0:1", "one number"), ("1 0:1e60", "float32 cannot hold"), ("1 2:0,5", "'2:0,5'")],
)  # fmt: skip
def test_libsvm_errors_name_the_file_and_the_line(tmp_path, line, message):
    with pytest.raises(mx.MXNetError, match=f"data' as LibSVM: line 3: .*{message}"):
        libsvm(tmp_path, f"1 0:1\n\n{line}\n")
