"""What `check` has to say about a place in a file."""

from pathlib import Path
from typing import Literal, NamedTuple


class Place(NamedTuple):
    file: Path
    cell: int = 0  # of a notebook, counted from 1
    line: int = 0

    def __str__(self) -> str:
        return f"{self.file}{f':cell {self.cell}' * bool(self.cell)}{f':{self.line}' * bool(self.line)}"


class Finding(NamedTuple):
    place: Place
    kind: Literal["missing", "note", "unread"]
    name: str
    message: str
