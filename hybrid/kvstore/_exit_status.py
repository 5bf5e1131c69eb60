"""The status that this process is exiting with, which Python does not tell its exit handlers."""

import builtins
import sys
from typing import Any, NoReturn

_status = 0


def _note(code: object) -> None:
    global _status
    _status = code if isinstance(code, int) else int(code is not None)


class _WatchedExit(SystemExit):
    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        # The program may catch this and go on. If it does not, the interpreter itself asks for the code.
        if name == "code" and sys._getframe().f_back is None:
            _note(value)
        return value


def _exit(code: object = None) -> NoReturn:
    raise _WatchedExit(code)


def watch() -> None:
    """See later calls of `sys.exit` and `exit`, and under `python -m mpi4py` every SystemExit."""
    from mpi4py import run

    tell_mpi4py = run.set_abort_status

    def set_abort_status(status: object) -> None:
        _note(status.code if isinstance(status, SystemExit) else status)
        tell_mpi4py(status)

    vars(run)["set_abort_status"] = set_abort_status
    vars(sys)["exit"] = vars(builtins)["exit"] = _exit


def status() -> int:
    """0 unless the process is known to be failing."""
    # Python sets `last_value` for an uncaught exception, whichever hook reports it.
    return _status or int(hasattr(sys, "last_value"))
