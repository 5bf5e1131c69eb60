import runpy
from pathlib import Path

from hybrid._ops import OPERATORS


def test_the_pages_are_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "docs/make_operators.py"))
    for path, text in script["pages"]().items():
        assert path.read_text("utf-8") == text, "run python docs/make_operators.py"


def test_every_operator_has_a_description():
    assert not [name for name, operator in OPERATORS.items() if not operator.function.__doc__]
