"""`hybrid-tools check`. It installs the alias, so one process of its own checks a folder of all the cases."""

import json
import subprocess
import sys

import pytest

import hybrid as mx

# A line that must be reported says so, with the name.
SCRIPT = """
raise SystemExit("this must not run")
import mxnet as mx, numpy, os.path
import hybrid as ours
import mxnet.gone  # missing mxnet.gone
import mxnet.gluon.nn as layers
from mxnet import nd, gluon as g
from mxnet.gluon import (
    Block,
    Gone,  # missing mxnet.gluon.Gone
)
from mxnet.test_utils import *
from helpers import arrays
import helpers

mx.nd.contrib.gone(1).more  # missing mxnet.nd.contrib.gone
ours.sym.gone  # missing hybrid.sym.gone
layers.Dense, Gone.more, get_mnist(), os.gone, mx.__version__, mx.nd.NDArray.asnumpy, mx.contrib.amp.init
layers.Gone  # missing mxnet.gluon.nn.Gone
get_nothing()  # missing get_nothing
arrays.gone  # missing mxnet.ndarray.gone
helpers.arrays.gone  # missing mxnet.ndarray.gone
short, other = mx.nd.linalg, 1
short.gone  # missing mxnet.nd.linalg.gone
short = other
short.gone, [nd.gone for nd in ()], lambda g: g.gone
mx.nd.added = 1
mx.nd.added
mx.gpu(0), mx.gpu(1)  # note mxnet.gpu
numpy.float_
numpy.find_common_type  # note numpy.find_common_type

nd.zeros(3, ctx=None), nd.sum(data=other, axis=0, out=None), mx.sym.Convolution(name="c", lr_mult=2, cudnn_off=True)
nd.sum(other, gone=1)  # missing mxnet.nd.sum(gone=)
nd.Activation(other, act_type="gone")  # missing mxnet.nd.Activation(act_type=)
trainer = g.Trainer(other, "sgd", gone=1)  # missing mxnet.gluon.Trainer(gone=)
trainer.step(1, gone=1)  # missing mxnet.gluon.Trainer.step(gone=)
trainer.vanish()  # missing mxnet.gluon.Trainer.vanish
trainer.mine = trainer.learning_rate, mx.io.DataBatch([]).pad
trainer.mine

try:
    from mxnet import newer  # note mxnet.newer
except ImportError:
    newer = None
try:
    from mxnet.metric import Accuracy
except ImportError:
    from mxnet.gluon.later import Accuracy  # note mxnet.gluon.later
try:
    mx.needed  # missing mxnet.needed
except ValueError:
    pass
if hasattr(mx, "maybe"):
    mx.maybe()  # note mxnet.maybe
if other:
    import torch as backend
else:
    import mxnet as backend
backend.gone


def shadows(nd):
    mx = 1
    return nd.gone, mx.gone, late.gone  # missing mxnet.sym.gone


class Net(g.HybridBlock):
    nd = 1

    def hybrid_forward(self, ops, x):
        self._own = self.params, self._own, self._children, self.set_elsewhere, ops.array, ops.var, ops.np.sum
        self._gone  # missing mxnet.gluon.HybridBlock._gone
        nd.gone  # missing mxnet.nd.gone
        ops.np.gone  # missing ops.np.gone
        return ops.contrib.gone(x)  # missing ops.contrib.gone


def helper(F, x):
    return F.gone(x)  # missing F.gone


late = mx.sym
"""
LACKING = "import mxnet as mx\nmx.gone\n"


def graph():
    data = mx.sym.var("data")
    loop = mx.sym.contrib.foreach(lambda row, states: (mx.sym.exp(row), states), data, [])[0]
    return mx.sym.Activation(mx.sym.sin(mx.sym.sin(loop)), act_type="relu").tojson()


def notebook(*cells):
    listed = [{"cell_type": "code", "source": cell.splitlines(True)} for cell in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "mx.prose"}, *listed]})


def run(*words):
    return subprocess.run([sys.executable, "-m", "hybrid_tools", "check", *words], capture_output=True, text=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    files = {
        "script.py": SCRIPT,
        "helpers.py": "import mxnet.ndarray as arrays",
        "package/__init__.py": "from mxnet import nd\nfrom . import inner",
        "package/inner.py": "from . import *\nnd.gone",
        "torch_user.py": "import torch.nn.functional as F\ndef f(F): F.gone\nF.gone",
        "windows.py": LACKING.replace("\n", "\r\n").encode("utf-8-sig"),
        "wide.py": LACKING.encode("utf-16"),
        "latin.py": f"{LACKING}'é'".encode("latin-1"),
        "old.py": "import mxnet as mx\ntry:\n  print 'a', mx.gone\nexcept E, e:\n  raise E, 10L",
        "broken\x1b.py": "x = 1\ndef f(:",
        "binary.py": b"\0\1",
        "venv/pyvenv.cfg": "",
        "venv/skipped.py": LACKING,
        "book.ipynb": notebook(
            "!pip install x\nimport mxnet as mx", "%%bash\nmx.shell", "%matplotlib x\n%time mx.gone"
        ),
        "good-symbol.json": graph(),
        "bad-symbol.json": graph().replace('"exp"', '"inner"').replace('"sin"', '"outer"').replace('"relu"', '"new"'),
        "cut-symbol.json": graph()[:99],
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.fixture(scope="module")
def found(folder):
    result = run(folder, "--json")
    assert result.returncode == 1 and not result.stderr
    by_file = {}
    for finding in json.loads(result.stdout)["findings"]:
        by_file.setdefault(finding["file"].removeprefix(f"{folder}/"), []).append(finding)
    return by_file


def brief(findings):
    return [(finding["line"], f"{finding['kind']} {finding['name']}".strip()) for finding in findings]


def test_names_are_followed_through_a_script(found):
    lines = enumerate(SCRIPT.splitlines(), 1)
    assert brief(found["script.py"]) == [
        (number, line.partition("  # ")[2]) for number, line in lines if "  # " in line
    ]
    assert brief(found["package/inner.py"]) == [(2, "missing mxnet.nd.gone")]
    assert found.keys().isdisjoint(["helpers.py", "torch_user.py", "venv/skipped.py", "good-symbol.json"])


def test_any_encoding_and_python_2_are_read_and_other_files_are_named(found):
    for name in "windows.py", "wide.py", "latin.py":
        assert brief(found[name]) == [(2, "missing mxnet.gone")]
    assert brief(found["old.py"]) == [(None, "note"), (3, "missing mxnet.gone")]
    assert brief(found["broken\x1b.py"]) == [(2, "unread")] and found["binary.py"][0]["kind"] == "unread"
    assert [(x["cell"], x["line"], x["name"]) for x in found["book.ipynb"]] == [(4, 2, "mxnet.gone")]


def test_a_graph_gives_each_operator_once_with_its_line(found, folder):
    lines = (folder / "bad-symbol.json").read_text().splitlines()
    assert [x["name"] for x in found["bad-symbol.json"]] == ["inner", "outer", "Activation"]
    assert all(f'"op": "{x["name"]}"' in lines[x["line"] - 1] for x in found["bad-symbol.json"])
    assert (
        "and 1 more" in found["bad-symbol.json"][1]["message"] and "act_type" in found["bad-symbol.json"][2]["message"]
    )
    assert "cut short" in found["cut-symbol.json"][0]["message"]


def test_the_status_tells_clean_from_unread(folder):
    clean, unread = run(folder / "helpers.py", folder / "good-symbol.json"), run(folder / "broken\x1b.py")
    assert (clean.returncode, clean.stdout) == (0, "2 files: found nothing that hybrid lacks\n")
    assert unread.returncode == 2 and "broken\\x1b.py:2: not checked: syntax error" in unread.stdout
