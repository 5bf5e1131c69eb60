import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import hybrid as mx
from hybrid import nd
from hybrid._formats import params
from hybrid_ir import DTYPES

V1, V2, V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
# Written by MXNet 1.9.1: [[0, 1, 0], [0, 0, 0], [2, 0, 3]] under the names of its three storage types.
STORAGE_TYPES = (Path(__file__).parent / "storage-types.params").read_bytes()
PAIR = struct.pack("<3i2f", 2, 3, 0, 1, 2)  # from gpu(3)


def file_of(*records, count=None, names=bytes(8)):
    return struct.pack("<3Q", 0x112, 0, count or len(records)) + b"".join(records) + names


def test_the_bytes_are_mxnets(tmp_path):
    nd.save(tmp_path / "w", {"w": nd.array([1, 2])})
    record = struct.pack("<Iiiq3i2f", V2, 0, 1, 2, 1, 0, 0, 1, 2)
    assert (tmp_path / "w").read_bytes() == file_of(record, names=struct.pack("<2Q", 1, 1) + b"w")


def test_round_trip(tmp_path):
    path = tmp_path / "模型 100%.params"
    arrays = {f"é{dtype}": nd.array([[0, 1, 1]], dtype=dtype) for dtype in DTYPES} | {"": nd.zeros((0, 3))}
    nd.save(path, arrays)
    loaded = nd.load(path)
    assert list(loaded) == list(arrays)
    for name, array in arrays.items():
        assert_array_equal(loaded[name].asnumpy(), array.asnumpy(), strict=True)
    nd.save(path, nd.ones(2))
    assert_array_equal(nd.load(path), [[1, 1]])


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (struct.pack("<2I", 1, 2) + PAIR, [1, 2]),
        (struct.pack("<Iiq", V1, 1, 2) + PAIR, [1, 2]),
        (struct.pack("<Iiiq", V3, 0, 1, 2) + PAIR, [1, 2]),
        (struct.pack("<Iii3if", V3, 0, 0, 1, 0, 0, 7), [7]),
        (struct.pack("<Iiiq3iH", V2, 0, 1, 1, 1, 0, 12, 0x3FC0), [1.5]),
        (struct.pack("<Iii", V2, 0, 0), []),
        (struct.pack("<Iii", V3, 0, -1), []),
    ],
    ids=["legacy", "v1", "v3", "scalar", "bfloat16", "no array", "unknown shape"],
)
def test_every_kind_of_record(record, expected):
    (array,) = nd.load_frombuffer(file_of(record))
    assert_array_equal(array.asnumpy(), np.array(expected, "float32"), strict=True)


def test_arrays_load_with_their_storage_types():
    loaded = nd.load_frombuffer(STORAGE_TYPES)
    for name in "default", "row_sparse", "csr":
        assert loaded[name].stype == name
        assert_array_equal(loaded[name], [[0, 1, 0], [0, 0, 0], [2, 0, 3]])


def test_a_file_cut_at_any_length_is_refused():
    for length in range(1, len(STORAGE_TYPES)):
        with pytest.raises(mx.MXNetError, match="cut short"):
            nd.load_frombuffer(STORAGE_TYPES[:length])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><html>", "HTML"),
        (b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
        (b'{"nodes": []}', "JSON"),
        (file_of(count=2**62), "limit"),
        (file_of(struct.pack("<Iii", V2, 0, 2**28)), "limit"),
        (file_of(struct.pack("<Iii2q", V2, 0, 2, 2**15, 2**15) + PAIR), "cut short"),
        (file_of(struct.pack("<Iii2q", V2, 0, 2, -3, 4) + PAIR), "impossible"),
        (file_of(struct.pack("<I", 0), names=struct.pack("<2Q", 1, 2**30)), "limit"),
        (file_of(struct.pack("<I", 0), names=struct.pack("<Q", 2)), "2 names"),
    ],
)
def test_a_bad_file_is_named_for_what_it_is_and_costs_no_memory(tmp_path, content, words):
    (tmp_path / "bad.params").write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(mx.MXNetError, match=rf"bad\.params: .*{words}"):
            nd.load(tmp_path / "bad.params")
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_a_huge_sparse_array_is_refused_by_readers_that_make_it_dense(tmp_path):
    nd.save(tmp_path / "huge.params", nd.sparse.zeros("row_sparse", 2**40))
    with pytest.raises(mx.MXNetError, match=r"huge\.params: .*made dense"):
        mx.npx.load(tmp_path / "huge.params")


def test_a_missing_file_is_both_kinds_of_error(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone\.params") as caught:
        nd.load(tmp_path / "gone.params")
    assert isinstance(caught.value, mx.MXNetError)


def test_a_failed_save_keeps_the_previous_file(tmp_path):
    path = tmp_path / "model.params"
    nd.save(path, [nd.ones(2)])
    with pytest.raises(mx.MXNetError, match="cannot hold"):
        params.write(path, {"good": np.zeros(2), "bad": np.zeros(2, "complex64")})
    assert list(tmp_path.iterdir()) == [path]
    assert_array_equal(nd.load(path), [[1, 1]])
