import json
import struct
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import hybrid as mx
from hybrid import nd
from hybrid._formats import params
from hybrid.gluon import nn
from hybrid_ir import DTYPES


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.safetensors"


def stored(dtype, data, count, header_bytes=0):
    header = json.dumps({"w": {"dtype": dtype, "shape": [count], "data_offsets": [0, len(data)]}}).ljust(header_bytes)
    return struct.pack("<Q", len(header)) + header.encode() + data


def test_a_dict_keeps_its_order_dtypes_and_values(path):
    arrays = {dtype.name: nd.array([[0, 1, 1]], dtype=dtype) for dtype in DTYPES} | {"empty": nd.zeros((0, 2))}
    nd.save(path, arrays)
    assert list(nd.load(path)) == list(arrays)
    for loaded in nd.load(path), nd.load_frombuffer(path.read_bytes()), safetensors.numpy.load_file(path):
        for name, array in arrays.items():
            assert_array_equal(np.asarray(loaded[name]), array.asnumpy(), strict=True)
    writable = nd.load(path)["float32"]
    writable += 1
    assert_array_equal(writable, [[1, 2, 2]])


def test_lists_stay_lists_and_dicts_dicts(path):
    nd.save(path, [nd.array([number]) for number in range(12)])
    assert [array.asscalar() for array in nd.load(path)] == list(range(12))
    nd.save(path, {"arr_0": nd.ones(1)})
    assert list(nd.load(path).keys()) == ["arr_0"]
    for empty in [], {}:
        nd.save(path, empty)
        assert nd.load(path) == empty


def test_the_content_decides_how_a_file_is_read(path):
    params.write(path, {"w": np.float32([1, 2])})
    assert_array_equal(nd.load(path)["w"], [1, 2])
    # A header of this length starts the file with the magic number of .params.
    path.with_suffix(".params").write_bytes(stored("U8", b"\3", 1, header_bytes=params.MAGIC))
    assert_array_equal(nd.load(path.with_suffix(".params"))["w"], [3])


@pytest.mark.parametrize("deduplicate", [False, True])
def test_a_block_with_shared_parameters(path, deduplicate):
    def build():
        net, first = nn.Sequential(), nn.Dense(2, in_units=2, prefix="dense_")
        net.add(first, nn.Dense(2, params=first.params))
        return net

    net, by_structure, by_name, x = build(), build(), build(), nd.ones((1, 2))
    net.initialize()
    net.save_parameters(path, deduplicate=deduplicate)
    assert len(safetensors.numpy.load_file(path)) == (2 if deduplicate else 4)
    by_structure.load_parameters(path)
    net.collect_params().save(path)
    assert sorted(safetensors.numpy.load_file(path)) == ["dense_bias", "dense_weight"]
    by_name.collect_params().load(path)
    assert_array_equal(by_structure(x), net(x))
    assert_array_equal(by_name(x), net(x))


@pytest.mark.parametrize(
    ("dtype", "data", "expected"),
    [
        ("BF16", "c03f00c0", np.float32([1.5, -2])),
        ("F8_E4M3", "38c0017e7f", np.float32([1, -2, 2**-9, 448, np.nan])),
        ("F8_E4M3FNUZ", "40017f80", np.float32([1, 2**-10, 240, np.nan])),
        ("F8_E5M2FNUZ", "40017f80", np.float32([1, 2**-17, 57344, np.nan])),
        ("F8_E5M2", bytes(range(256)).hex(), (np.arange(256, dtype="uint16") << 8).view("float16").astype("float32")),
        ("F8_E8M0", "7f00feff", np.float32([1, 2.0**-127, 2.0**127, np.nan])),
        ("I16", "ffff", np.int32([-1])),
        ("U16", "ffff", np.int32([65535])),
        ("U32", "ffffffff", np.int64([2**32 - 1])),
        ("U64", "ffffffffffffff7f", np.int64([2**63 - 1])),
        ("BOOL", "0002", np.array([False, True])),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_foreign_dtypes_are_widened_exactly(dtype, data, expected):
    loaded = nd.load_frombuffer(stored(dtype, bytes.fromhex(data), len(expected)))
    assert_array_equal(loaded["w"].asnumpy(), expected, strict=True)


def test_a_scalar_gets_one_axis(path):
    safetensors.numpy.save_file({"steps": np.array(3)}, path)
    assert nd.load(path)["steps"].asnumpy().tolist() == [3]


ENTRY = '"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}'
REPEATED = f"{{{ENTRY},{ENTRY}}}".encode()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (stored("U8", b"ab", 2)[:-1], "cut short"),
        (stored("U64", b"\xff" * 8, 1), "int64 cannot hold"),
        (stored("C64", bytes(8), 1), "C64"),
        (struct.pack("<Q", len(REPEATED)) + REPEATED + b"a", "repeats a name"),
    ],
)
def test_a_bad_file_is_named(path, content, words):
    path.write_bytes(content)
    with pytest.raises(mx.MXNetError, match=rf"a\.safetensors.*{words}"):
        nd.load(path)


@pytest.mark.parametrize("name", ["__metadata__", 3])
def test_a_failed_save_keeps_the_old_file(path, name):
    path.write_bytes(b"old")
    with pytest.raises((mx.MXNetError, TypeError), match="name"):
        nd.save(path, {name: nd.ones(1)})
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_a_kept_file_loads_in_the_order_that_it_was_saved_in():
    loaded = nd.load(Path(__file__).with_name("ordered.safetensors"))
    assert [(name, x.asnumpy().tolist()) for name, x in loaded.items()] == [("weight", [[1, 2]]), ("bias", [3])]
