import subprocess
import sys
from pathlib import Path


def test_the_cases_that_need_the_alias():
    """The alias cannot be undone, so they share a process of their own."""
    cases = Path(__file__).with_name("alias_cases.py")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "no:xdist", "--noconftest", cases]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
