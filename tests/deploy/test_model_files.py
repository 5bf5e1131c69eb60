"""The file format, on the stored samples that make_sample.py describes. cpp/tests has the same under sanitizers."""

import platform
import struct
import subprocess
import sys

import hybrid_runtime
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import hybrid as mx
from deploying import SAMPLE, STAGED_SAMPLE, STATE_SAMPLE, VARYING_SAMPLE, every_kind_of_step, succeeds, tools
from graph_helpers import assert_same, sample

CONTENT = SAMPLE.read_bytes()
CONTENTS = [CONTENT, VARYING_SAMPLE.read_bytes(), STATE_SAMPLE.read_bytes(), STAGED_SAMPLE.read_bytes()]
each_format = pytest.mark.parametrize("original", CONTENTS, ids=["format1", "format2", "format3", "format4"])

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the sample holds x86-64 code")
fuzz = settings(
    max_examples=200,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.so"


def check_sample(model, sizes=(1, 4096)):
    data = np.tile(np.float32([5, -1, 2]), (4096, 1))
    for rows in sizes:
        scores, order, noise = model(data=data[:rows], shift=np.int32([7]))
        assert scores.asnumpy().tolist() == [[16, 34]] * rows
        assert order.asnumpy().tolist() == [[1, 2, 0]] * rows
        assert 0 <= noise.asscalar() < 1


def check_state_sample(model):
    for rows in 4, 7:
        model.reset()
        assert [model(np.ones((rows, 3), "float32")).asnumpy().tolist() for _ in range(3)] == [
            [total] * rows for total in (3, 6, 9)
        ]
        with pytest.raises(IndexError, match="capacity 3 cannot hold 4"):
            model(np.ones((rows, 3), "float32"))


def check_staged_sample(model):
    totals, places, _ = model(np.float32([0, 4, -4, 0, 1]), np.int64([1]))
    assert (totals.asnumpy().tolist(), places.asnumpy().tolist()) == ([[4, 0, 1]], [[0, 0], [0, 2]])


def descriptor_at(content):
    return content.index(b"hybrid\0\0") + 8


def count_words(content):
    return struct.unpack_from("<I", content, descriptor_at(content) - 16)[0] // 8


def with_word(content, number, value):
    at = descriptor_at(content) + 8 * number
    return content[:at] + struct.pack("<q", value) + content[at + 8 :]


@on_x86
def test_format_1_still_runs():
    check_sample(mx.deploy.load(SAMPLE))


@on_x86
def test_format_2_still_runs():
    check_sample(mx.deploy.load(VARYING_SAMPLE), (1, 4096, 0, 77))


@on_x86
def test_format_3_still_runs():
    check_state_sample(mx.deploy.load(STATE_SAMPLE))


@on_x86
def test_format_4_still_runs():
    assert hybrid_runtime.MODEL_FORMAT == 4, "keep this sample, and add one of the new format"
    check_staged_sample(mx.deploy.load(STAGED_SAMPLE))


@pytest.mark.parametrize(("number", "claimed"), [(2, 2), (1, 3), (3, 2), (3, 3), (1, 4), (2, 4)])
def test_only_format_3_has_state_and_only_format_4_has_stages(path, number, claimed):
    path.write_bytes(with_word(CONTENTS[number], 0, claimed))
    hybrid_runtime.seal_model(bytes(path))
    with pytest.raises(mx.MXNetError, match="is damaged"):
        mx.deploy.load(path)


def test_format_1_cannot_have_sizes(path):
    path.write_bytes(with_word(CONTENTS[1], 0, 1))
    hybrid_runtime.seal_model(bytes(path))
    with pytest.raises(mx.MXNetError, match="is damaged: format 1 has no sizes"):
        mx.deploy.load(path)


@on_x86
def test_a_stripped_model_still_runs(path):
    subprocess.run(["strip", "-o", path, SAMPLE], check=True)
    check_sample(mx.deploy.load(path))


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (b"", "is empty"),
        (b'{"nodes": []}', "is not a compiled model"),
        (CONTENT[:30], "is cut short"),
        (CONTENT[:-1], "is cut short"),
        (with_word(CONTENT, 0, 5), "has format 5, which is newer"),
        (with_word(CONTENT, 5, 1), "is damaged: its checksum does not match"),
    ],
    ids=["empty", "json", "header", "cut", "newer", "damaged"],
)
def test_bad_files_are_refused(content, text, path):
    path.write_bytes(content)
    with pytest.raises(mx.MXNetError, match=f"model.so' {text}"):
        mx.deploy.load(path)


def test_other_things_than_models_are_refused(path):
    with pytest.raises(FileNotFoundError, match=r"model\.so"):
        mx.deploy.load(path)
    with pytest.raises(mx.MXNetError, match="Is a directory"):
        mx.deploy.load(path.parent)
    for program in sys.executable, hybrid_runtime.__file__:
        with pytest.raises(mx.MXNetError, match="not a compiled model"):
            mx.deploy.load(program)


@on_x86
def test_a_model_that_this_cpu_cannot_run_can_be_inspected(path):
    path.write_bytes(CONTENT.replace(b"popcnt", b"future"))
    hybrid_runtime.seal_model(bytes(path))
    with pytest.raises(mx.MXNetError, match=r"this CPU lacks \('future'\)"):
        mx.deploy.load(path)
    assert "future" in succeeds("inspect", path)


@on_x86
@each_format
@fuzz
@given(data=st.data())
def test_a_damaged_model_is_refused_or_still_right(path, original, data):
    content = bytearray(original)
    flips = st.dictionaries(st.integers(0, len(content) - 1), st.integers(1, 255), min_size=1, max_size=3)
    for at, bits in data.draw(flips).items():
        content[at] ^= bits
    path.write_bytes(content)
    try:
        model = mx.deploy.load(path)
    except mx.MXNetError:
        return
    (check_sample, check_sample, check_state_sample, check_staged_sample)[CONTENTS.index(original)](model)


@each_format
@fuzz
@given(data=st.data())
def test_any_descriptor_is_read_or_refused(path, original, data):
    """With the checksum made right again, the C++ parser meets the damage, and Python meets what that lets by."""
    content, values = original, st.integers(-12, 12) | st.integers(-(2**63), 2**63 - 1)
    words = st.dictionaries(st.integers(2, count_words(content) - 1), values, min_size=1, max_size=2)
    for number, value in data.draw(words).items():
        content = with_word(content, number, value)
    path.write_bytes(content)
    hybrid_runtime.seal_model(bytes(path))
    status, out, err = tools("inspect", path)
    assert all(line.isprintable() for line in (out + err).split("\n"))
    assert (status, err) == (0, "") or (status == 2 and "is damaged" in err)
    try:
        # It is not run: a forged plan is native code that is wrong.
        model = mx.deploy.load(path)
    except mx.MXNetError:
        return
    assert status == 0
    assert repr(model).isprintable()


@on_x86
def test_a_kept_model_with_every_kind_of_step_runs():
    """It is `every_kind_of_step`, compiled for x86-64-v2."""
    model, x, rows = mx.deploy.load(SAMPLE.with_name("format1-steps.model")), sample(64, 256), mx.nd.array([63, 2])
    assert_same(model(x, rows), every_kind_of_step(mx.nd, x, rows))
    with pytest.raises(IndexError, match="index 64"):
        model(x, rows + 1)
