"""Telling the user's code from this package's on the stack."""

import os
import sys
import traceback

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def user_stacklevel() -> int:
    """The `stacklevel` with which the caller's warning names the innermost running line outside this package."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return next((level for level, file in enumerate(files, 1) if not file.startswith(PACKAGE)), 1)
