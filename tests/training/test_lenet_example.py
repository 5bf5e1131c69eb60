import gzip
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np

import hybrid as mx

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_lenet.py"


def run(*arguments):
    return subprocess.run([sys.executable, EXAMPLE, *map(str, arguments)], capture_output=True, text=True)


def test_it_learns_the_bundled_digits_and_exports(tmp_path):
    finished = run("--epochs", 4, "--limit", 1024, "--output", tmp_path, "--export")
    assert finished.returncode == 0, finished.stderr
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", finished.stdout)[1]) > 70
    assert (tmp_path / "training.png").read_bytes().startswith(b"\x89PNG")
    net = mx.gluon.SymbolBlock.imports(tmp_path / "lenet-symbol.json", "data", tmp_path / "lenet-0000.params")
    assert net(mx.nd.zeros((1, 1, 32, 32))).shape == (1, 10)


def test_it_resumes_on_idx_files(tmp_path):
    assert "has neither" in run("--data", tmp_path).stderr
    random = np.random.RandomState(0)
    for part in "train", "t10k":
        images = struct.pack(">4I", 0x803, 128, 28, 28) + random.bytes(128 * 28 * 28)
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 128) + bytes(range(8)) * 16)
    for folder, *flags in ("whole", "--epochs=2"), ("parts", "--epochs=1"), ("parts", "--epochs=2", "--resume"):
        finished = run("--data", tmp_path, "--output", tmp_path / folder, *flags)
        assert finished.returncode == 0, finished.stderr
    assert "Resuming after epoch 1" in finished.stdout
    assert (tmp_path / "whole/model.params").read_bytes() == (tmp_path / "parts/model.params").read_bytes()
