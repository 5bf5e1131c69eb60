"""`.params`, IDX and RecordIO."""

import gzip
import struct
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fuzzing import MEGABYTES, damaged, result_or_refusal, seeded
from hybrid import nd, recordio
from hybrid._formats import params
from hybrid._formats.idx import read_idx
from hybrid_ir import DTYPES

PARAMS = (Path(__file__).parents[1] / "arrays" / "storage-types.params").read_bytes()
IDX = struct.pack(">4I", 0x803, 2, 2, 3) + bytes(range(12))
MAGIC = bytes.fromhex("0a23d7ce")
# A record in two parts, and one with a header and two labels.
LABELLED = recordio.pack((0, [1, 2], 3, 0), b"abcd")
RECORDS = MAGIC + b"\0\0\0\x20" + MAGIC + b"\x01\0\0\x60x\0\0\0" + MAGIC + struct.pack("<I", len(LABELLED)) + LABELLED
INDEX = b"0\t0\n7\t20\n"


@seeded(500)
@given(damaged(PARAMS))
def test_params(tmp_path, content):
    (tmp_path / "fuzzed").write_bytes(content)
    # Sparse arrays are made dense, up to a limit of their own.
    with result_or_refusal("fuzzed", MEGABYTES + (params.MAX_EXPANDED_BYTES >> 20)):
        loaded = nd.load(tmp_path / "fuzzed")
        assert all(
            x.ndim and np.dtype(x.dtype) in DTYPES for x in (loaded.values() if type(loaded) is dict else loaded)
        )


@seeded(300)
@given(damaged(IDX) | damaged(IDX).map(gzip.compress) | damaged(gzip.compress(IDX, mtime=0)))
def test_idx(tmp_path, content):
    (tmp_path / "fuzzed").write_bytes(content)
    with result_or_refusal("fuzzed"):
        assert read_idx(tmp_path / "fuzzed").nbytes < 100


def test_the_undamaged_samples_load(tmp_path):
    for name, content in {"idx": IDX, "a.rec": RECORDS, "a.idx": INDEX}.items():
        (tmp_path / name).write_bytes(content)
    assert read_idx(tmp_path / "idx").shape == (2, 2, 3)
    with recordio.MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "r") as reader:
        assert [reader.read_idx(key) for key in reader.keys] == [MAGIC + b"x", LABELLED]


@seeded(300)
@given(st.tuples(damaged(RECORDS), st.just(INDEX)) | st.tuples(st.just(RECORDS), damaged(INDEX)))
def test_recordio(tmp_path, files):
    records, index = tmp_path / "fuzzed.rec", tmp_path / "fuzzed.idx"
    records.write_bytes(files[0])
    index.write_bytes(files[1])
    with result_or_refusal("fuzzed.rec"), recordio.MXRecordIO(records, "r") as reader:
        assert sum(map(len, iter(reader.read, None))) <= len(files[0])
    with result_or_refusal("fuzzed"), recordio.MXIndexedRecordIO(index, records, "r") as reader:
        assert all(len(reader.read_idx(key)) <= len(files[0]) for key in reader.keys)


@seeded(100)
@given(damaged(LABELLED))
def test_the_header_of_a_record(record):
    with result_or_refusal("record"):
        assert record.endswith(recordio.unpack(record)[1])


@seeded(50)
@given(st.lists(st.lists(st.just(MAGIC) | st.binary(max_size=5)).map(b"".join), max_size=4))
def test_any_records_come_back_as_they_were_written(tmp_path, records):
    with recordio.MXRecordIO(tmp_path / "a.rec", "w") as writer:
        for record in records:
            writer.write(record)
    with recordio.MXRecordIO(tmp_path / "a.rec", "r") as reader:
        assert list(iter(reader.read, None)) == records
