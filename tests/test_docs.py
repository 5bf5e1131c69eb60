"""Runs the Python blocks of each page in order, as one program in an empty folder.

`<!-- not run -->` on the line before a block leaves it out.
"""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^(?P<skip> *<!-- not run -->\n)?(?P<indent> *)```python\n(?P<code>.*?)^ *```$", re.M | re.S)


def program(page):
    """The code alone, on the lines that it has in the page, so that a traceback points into the page."""
    lines = [""] * (page.count("\n") + 1)
    for block in BLOCK.finditer(page):
        if not block["skip"]:
            for at, line in enumerate(block["code"].splitlines(), page.count("\n", 0, block.start("code"))):
                lines[at] = line.removeprefix(block["indent"])
    return "\n".join(lines)


PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
    if program(page.read_text("utf-8")).strip()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path):
    runner = "import sys; exec(compile(sys.stdin.read(), sys.argv.pop(), 'exec'))"
    command, code = [sys.executable, "-c", runner, page], program(page.read_text("utf-8"))
    finished = subprocess.run(command, input=code, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert finished.returncode == 0, finished.stderr


def test_blocks_keep_their_lines_and_may_be_left_out():
    page = "```python\na\n```\n<!-- not run -->\n```python\nb\n```\n```sh\nc\n```\n- item\n  ```python\n  d\n  ```\n"
    assert {at: line for at, line in enumerate(program(page).split("\n"), 1) if line} == {2: "a", 13: "d"}
