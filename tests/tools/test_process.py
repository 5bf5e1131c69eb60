"""`run` and `config`, and the command as a process."""

import subprocess
import sys
from pathlib import Path

from deploying import refusal, succeeds

COMMAND = [sys.executable, "-m", "hybrid_tools"]
SCRIPT = """
import pickle, sys
import mxnet, hybrid, neighbour
from mxnet.gluon.block import HybridBlock

class Mine: ...

print(__name__, sys.argv[1:], mxnet.__version__, HybridBlock is hybrid.gluon.HybridBlock, neighbour.total)
assert type(pickle.loads(pickle.dumps(Mine()))) is Mine
sys.exit(3)
"""


def test_run_starts_a_script_as_python_would_with_mxnet_aliased(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "neighbour.py").write_text("from mxnet import nd\ntotal = nd.ones(4).sum().asscalar()")
    result = subprocess.run([*COMMAND, "run", tmp_path / "script.py", "--", "--help"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (3, "__main__ ['--', '--help'] 1.9.1 True 4.0\n")


def test_run_leaves_a_script_its_traceback(tmp_path):
    (tmp_path / "script.py").write_text("raise ValueError('mine')")
    result = subprocess.run([*COMMAND, "run", tmp_path / "script.py"], capture_output=True, text=True)
    assert result.returncode == 1
    assert 'script.py", line 1' in result.stderr
    assert result.stderr.endswith("ValueError: mine\n")


def test_run_needs_a_script(tmp_path):
    assert "there is no script" in refusal("run", tmp_path / "script.py")


def test_config_names_what_is_installed():
    assert (Path(succeeds("config", "--source-dir").strip()) / "CMakeLists.txt").is_file()
    assert (Path(succeeds("config", "--cmake-dir").strip()) / "hybrid-config.cmake").is_file()
    both = [succeeds("config", option).strip() for option in ("--cxxflags", "--libs")]
    assert succeeds("config", "--cxxflags", "--libs") == " ".join(both) + "\n"
    assert "config needs one of" in refusal("config")
