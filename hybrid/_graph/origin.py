"""Where in the user's program an operator was called, for error messages."""

import linecache
import sys
import threading
import traceback
from types import FrameType
from typing import NamedTuple

from hybrid._base.errors import printable
from hybrid._base.stack import PACKAGE
from hybrid._base.stack import user_stacklevel as user_stacklevel

_LIBRARIES = {"hybrid_ir", "numpy", *sys.stdlib_module_names}
Line = tuple[str, int]


class Origin(NamedTuple):
    block: str = ""
    line: Line | None = None

    def __str__(self) -> str:
        text = f"\n  in block {printable(self.block)}" if self.block else ""
        if line := self.line or user_line():
            source = linecache.getline(*line).strip()
            text += f'\n  File "{line[0]}", line {line[1]}' + (f"\n    {source}" if source else "")
        return text


class _Applying(threading.local):
    origin: Origin | None = None  # of the node whose operator is running on tensors


applying = _Applying()


def _is_users(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return not frame.f_code.co_filename.startswith(PACKAGE) and package not in _LIBRARIES


def user_line(until: FrameType | None = None) -> Line | None:
    """The innermost running line outside this package and its libraries, no further out than the frame `until`."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame is not until:
        if _is_users(frame):
            return frame.f_code.co_filename, frame.f_lineno
        frame = frame.f_back
    return None


def locate(error: Exception, origin: Origin) -> None:
    """Add `origin` to the message of `error`, unless a place further in has been added already."""
    if not getattr(error, "_located", False):
        raised_at = [(f.f_code.co_filename, n) for f, n in traceback.walk_tb(error.__traceback__) if _is_users(f)]
        error.args = (f"{error}{Origin(origin.block, origin.line or (raised_at[-1] if raised_at else None))}",)
        error._located = True  # type: ignore[attr-defined]
