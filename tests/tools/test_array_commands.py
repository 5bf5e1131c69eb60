"""`inspect`, `diff` and `convert` on files of arrays."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import hybrid as mx
from deploying import SAMPLE, refusal, succeeds, tools
from hybrid.gluon import nn

ARRAYS = {
    "weight": np.float32([[1, 2, 3], [np.nan, np.inf, 6]]),
    "file": np.int64([2**62 + 1, -3]),
    "half": np.float16([0.5]),
    "mask": np.array([True, False]),
    "bytes": np.uint8([0, 255]),
}


def save(name, arrays):
    mx.nd.save(name, {key: mx.nd.array(array, dtype=array.dtype) for key, array in arrays.items()})


def assert_holds(found, wanted):
    assert set(found) == set(wanted)
    for name, array in wanted.items():
        np.testing.assert_array_equal(np.asarray(found[name]), array, strict=True)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("a.params", ARRAYS)


def test_inspect_prints_each_array_and_totals():
    header, weight, *_, total = succeeds("inspect", "a.params").splitlines()
    assert header.split() == ["name", "shape", "dtype", "size", "min", "max", "mean", "std", "nan/inf"]
    assert weight.split() == ["weight", "2x3", "float32", "6", "1", "6", "3", "1.871", "2"]
    assert total == "total: 5 arrays, 13 values, 46 B, 2 NaN or infinite"


def test_inspect_as_json():
    save("b.params", {**ARRAYS, "huge": np.float64([1e308, -1e308]), "void": np.float32([np.nan])})
    report = json.loads(succeeds("inspect", "b.params", "--json"))
    arrays = {entry["name"]: entry for entry in report["arrays"]}
    assert (arrays["file"]["max"], arrays["huge"]["std"], arrays["void"]["mean"]) == (2**62 + 1, 1e308, None)
    assert report["totals"] == {"arrays": 7, "size": 16, "bytes": 66, "nonfinite": 3}


def test_inspect_reads_lists_and_files_of_nothing():
    mx.nd.save("list.params", [mx.nd.ones(2), mx.nd.zeros(1)])
    mx.nd.save("none.params", {})
    assert succeeds("inspect", "list.params").splitlines()[2].startswith("arr_1")
    assert "0 arrays" in succeeds("inspect", "none.params")


def test_a_name_cannot_drive_the_terminal():
    save("b.params", {"\x1b[2J\n": np.float32([1])})
    assert "\\x1b[2J\\n" in succeeds("inspect", "b.params")


def test_inspect_reads_checkpoints():
    net = nn.Dense(2, in_units=3)
    net.initialize(mx.init.Constant(4))
    trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.25})
    extra = {"epoch": 7, "best": float("inf"), "token": b"\xff", "losses": [np.float32(0.5)]}
    mx.checkpoint.save("run.checkpoint", net=net, trainer=trainer, **extra)
    assert ["extra/epoch", "7"] in [line.split() for line in succeeds("inspect", "run.checkpoint").splitlines()]
    report = json.loads(succeeds("inspect", "run.checkpoint", "--json"))
    assert (report["kind"], report["values"]["extra/epoch"], report["values"]["extra/best"]) == ("checkpoint", 7, "inf")
    assert report["values"]["extra/losses"] == [0.5]
    assert 0.25 in report["values"].values()
    assert {entry["name"]: entry["mean"] for entry in report["arrays"]}["net/weight"] == 4


def test_plot_writes_a_picture():
    image = pytest.importorskip("matplotlib.image")
    succeeds("inspect", "a.params", "--plot")
    pixels = image.imread("a.png")
    assert (pixels[..., 2] > pixels[..., 0] + 0.3).any(), "it has no blue bars"
    succeeds("inspect", "a.params", "--plot", "b.svg")
    assert "<svg" in Path("b.svg").read_text()


@pytest.mark.parametrize("suffix", [".params", ".npz", ".safetensors"])
def test_a_missing_or_damaged_file_gets_one_line(suffix):
    path = Path(f"b{suffix}")
    assert "No such file" in refusal("inspect", path)
    succeeds("convert", "a.params", path)
    content = path.read_bytes()
    for size in 0, 3, 30, len(content) // 2, len(content) - 1:
        path.write_bytes(content[:size])
        assert path.name in refusal("inspect", path)


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["inspect", "."], "Is a directory"),
        (["inspect", "a.params", "--input", "data:1"], "--input is for a -symbol.json"),
        (["inspect", SAMPLE, "--plot"], "--plot is for a file of arrays"),
        (["diff", "a.params", SAMPLE], "compiled model, not a file of arrays"),
        (["diff", "a.params", "a.params", "--atol", "-1"], "from 0 up"),
        (["convert", "a.params", "a.h5"], "must end in one of"),
        (["convert", "a.params", "missing/a.npz"], "missing/a.npz: No such file"),
        (["shred"], "invalid choice"),
        ([], "required"),
    ],
)
def test_mistakes(words, text):
    assert text in refusal(*words)


def test_convert_keeps_names_dtypes_and_values():
    succeeds("convert", "a.params", "b.safetensors")
    succeeds("convert", "b.safetensors", "c.npz")
    succeeds("convert", "c.npz", "d.params")
    assert_holds(safetensors.numpy.load_file("b.safetensors"), ARRAYS)
    with np.load("c.npz") as archive:
        assert_holds(archive, ARRAYS)
    assert_holds(mx.nd.load("d.params"), ARRAYS)


def test_a_list_stays_a_list():
    np.savez_compressed("list.npz", *(np.full((2, 3), number, ">f4", order="F") for number in range(11)))
    succeeds("convert", "list.npz", "list.safetensors")
    succeeds("convert", "list.safetensors", "list.params")
    assert [array.asnumpy()[0, 0] for array in mx.nd.load("list.params")] == list(range(11))


def test_bfloat16_becomes_float32():
    header = json.dumps({"w": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}).encode()
    Path("b.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + struct.pack("<2H", 0x3FC0, 0xC000))
    succeeds("convert", "b.safetensors", "b.params")
    assert_holds(mx.nd.load("b.params"), {"w": np.float32([1.5, -2])})


def test_metadata_is_kept_or_its_loss_is_reported():
    safetensors.numpy.save_file({"w": np.ones(2, "int16"), "n": np.array(3)}, "b.safetensors", {"format": "pt"})
    succeeds("convert", "b.safetensors", "c.safetensors")
    assert Path("c.safetensors").read_bytes() == Path("b.safetensors").read_bytes()
    status, _, errors = tools("convert", "b.safetensors", "c.npz")
    assert status == 0 and "no place for the metadata of b.safetensors: format" in errors


def test_pickles_are_not_loaded():
    np.savez("b.npz", thing=np.array([{}], object))
    assert "not real numbers" in refusal("inspect", "b.npz")


def test_diff():
    succeeds("convert", "a.params", "same.npz")
    assert succeeds("diff", "a.params", "same.npz") == "5 arrays: 5 the same, 0 different\n"

    changes = {"weight": ARRAYS["weight"] + 0.25, "file": ARRAYS["file"] - [1, 0], "half": np.float32([0.5])}
    save("b.params", {**changes, "mask": np.array([True]), "new": np.float32([1])})
    status, out, _ = tools("diff", "a.params", "b.params", "--json")
    assert status == 1
    assert json.loads(out)["differences"] == [
        {"name": "weight", "size": 6, "different": 4, "max_difference": 0.25},
        {"name": "file", "size": 2, "different": 1, "max_difference": 1},
        {"name": "half", "dtypes": ["float16", "float32"]},
        {"name": "mask", "shapes": [[2], [1]]},
        {"name": "bytes", "only_in": "first"},
        {"name": "new", "only_in": "second"},
    ]
    assert "4 of 6 values, by up to 0.25" in tools("diff", "a.params", "b.params").out


@pytest.mark.parametrize(
    ("option", "status"), [("--atol=0.3", 0), ("--atol=0.2", 1), ("--rtol=0.21", 0), ("--rtol=0.1", 1)]
)
def test_diff_tolerances(option, status):
    save("b.params", {**ARRAYS, "weight": ARRAYS["weight"] + 0.25})
    assert tools("diff", "a.params", "b.params", option).status == status
