import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import hybrid as mx

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name, *arguments):
    return subprocess.run([sys.executable, EXAMPLES / name, *map(str, arguments)], capture_output=True, text=True)


def test_the_ssd_learns_and_its_compiled_model_finds_a_square(tmp_path):
    finished = run("ssd.py", "--steps", 200, "--output", tmp_path)
    assert finished.returncode == 0, finished.stderr
    assert int(re.search(r"Found (\d+) of 100", finished.stdout)[1]) > 50
    assert (tmp_path / "boxes.png").read_bytes().startswith(b"\x89PNG")
    image = np.random.default_rng(0).uniform(0, 0.3, (1, 3, 64, 64))
    image[:, :, 12:29, 36:53] = 0.8
    boxes = mx.deploy.load(tmp_path / "ssd.so")(data=mx.nd.array(image))
    kind, _, *corners = np.asarray(boxes)[0, 0] * [1, 1, 64, 64, 64, 64]
    assert kind == 1
    np.testing.assert_allclose(corners, [36, 12, 53, 29], atol=4)


def test_the_character_lstm_learns_a_phrase(tmp_path):
    phrase, text = "the café that they chose. ", tmp_path / "text.txt"
    text.write_text(phrase * 900, encoding="utf-8")
    small = "--hidden=32", "--epochs=4", "--learning-rate=0.02", "--temperature=0.1"
    finished = run("char_lstm.py", text, *small, "--start", phrase[:8], "--length", len(phrase) * 2 - 8)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.splitlines()[-1] == phrase * 2
    assert "['z']" in run("char_lstm.py", text, "--start=z").stderr
