import numpy as np
import pytest

import hybrid as mx


@pytest.fixture
def csv(tmp_path):
    def make(text, **options):
        (tmp_path / "data.csv").write_bytes(text.encode())
        return mx.io.CSVIter(**{"data_csv": tmp_path / "data.csv", "data_shape": 2, "batch_size": 1} | options)

    return make


def epoch(batches):
    values = [value for batch in batches for value in batch.data[0].asnumpy().ravel().tolist()]
    batches.reset()
    return values


@pytest.mark.parametrize("text", ["1,2,\n3,4,,\n", "\ufeff1,2\r\n\r\n3,4", "1, 2 \r3.0,4e0\r"])
@pytest.mark.parametrize("dtype", [None, "int32", "int64"])
def test_spellings(csv, text, dtype):
    assert epoch(csv(text, dtype=dtype)) == [1, 2, 3, 4]


@pytest.mark.parametrize("line", ["#N/A,4", "# note", "3,4#5", ",", ",4", "3,", "3,4,5", "a,b", "3;4", "1e50,4"])
def test_a_bad_line_is_named(csv, line):
    with pytest.raises(mx.MXNetError, match=r"data\.csv.*line 1502:"):
        csv("1,2\n" * 1500 + f"\n{line}\n5,6\n")


def test_integers_are_exact_or_refused(csv):
    assert epoch(csv(f"{2**63 - 1},{2**53 + 1}", dtype="int64")) == [2**63 - 1, 2**53 + 1]
    for value, dtype in ("2.5", "int32"), ("nan", "int64"), (2**63, "int64"), (-1, "uint8"):
        with pytest.raises(mx.MXNetError, match=f"{dtype} cannot hold"):
            csv(f"1,{value}", dtype=dtype)


def test_an_empty_file_is_refused(csv):
    with pytest.raises(mx.MXNetError, match="empty"):
        csv("\n")


def test_labels(csv, tmp_path):
    label = tmp_path / "label.csv"
    label.write_text("7\n8\n")
    for options, expected in ({}, [0, 0]), ({"label_csv": "NULL"}, [0, 0]), ({"label_csv": label}, [7, 8]):
        batches = csv("1,2\n3,4\n", batch_size=2, **options)
        assert batches.provide_label[0].shape == (2,)
        assert next(batches).label[0].asnumpy().tolist() == expected
    assert next(csv("1,2", label_csv=tmp_path / "data.csv", label_shape="(2,)")).label[0].shape == (1, 2)
    with pytest.raises(mx.MXNetError, match=r"label\.csv"):
        csv("1,2\n", label_csv=label)


def test_round_batch(csv):
    options = {"data_shape": 1, "batch_size": 3}
    rounded, plain = csv("1\n2\n3\n4\n5", **options), csv("1\n2\n3\n4\n5", round_batch=False, **options)
    assert [epoch(rounded) for _ in range(4)] == [[1, 2, 3, 4, 5, 1], [2, 3, 4, 5, 1, 2], [3, 4, 5], [1, 2, 3, 4, 5, 1]]
    rounded.hard_reset()
    assert epoch(rounded) == epoch(plain) == epoch(plain)
    np.testing.assert_array_equal([batch.index for batch in plain], [[0, 1, 2], [3, 4, 0]])


def test_several_files(csv, tmp_path):
    (folder := tmp_path / "parts").mkdir()
    for name, text in {"b": "3,4", "a": "1,2", "_SUCCESS": "", ".a.crc": "junk", "c;d": "5,6"}.items():
        (folder / name).write_text(text)
    assert epoch(csv("", data_csv=folder)) == [1, 2, 3, 4, 5, 6]
    assert epoch(csv("", data_csv=f"{folder}/b;{folder}/a;")) == [3, 4, 1, 2]
    assert epoch(csv("", data_csv=folder / "c;d")) == [5, 6]
