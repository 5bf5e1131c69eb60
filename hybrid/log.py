"""Loggers whose lines look like MXNet's."""

import logging
import sys
import warnings
from logging import CRITICAL, DEBUG, ERROR, INFO, NOTSET, WARNING

from hybrid._formats.files import PathLike

__all__ = ["CRITICAL", "DEBUG", "ERROR", "INFO", "NOTSET", "WARNING", "getLogger", "get_logger"]

_RED, _GREEN, _BLUE, _PLAIN = "\x1b[31m", "\x1b[32m", "\x1b[34m", "\x1b[0m"
_PLACE = logging.Formatter("%(levelname).1s%(asctime)s %(process)d %(pathname)s:%(funcName)s:%(lineno)d]")
_set_up: set[str] = set()


class _Coloured(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        record.asctime = self.formatTime(record, "%m%d %H:%M:%S")
        place = _PLACE.formatMessage(record)
        if sys.stderr.isatty():
            colour = _RED if record.levelno >= WARNING else _GREEN if record.levelno >= INFO else _BLUE
            place = colour + place + _PLAIN
        return f"{place} {record.message}"


def get_logger(
    name: str | None = None, filename: PathLike | None = None, filemode: str | None = None, level: int = WARNING
) -> logging.Logger:
    """The logger `name`. The first call for a name sets its `level`, and gives it a handler.

    A file gets the bare messages. Without one they go to the standard error, after their level, time and place.
    The root logger, which has no name, is left as it is.
    """
    logger = logging.getLogger(name)
    if name is not None and name not in _set_up:
        handler = logging.FileHandler(filename, filemode or "a") if filename else logging.StreamHandler()
        if not filename:
            handler.setFormatter(_Coloured())
        logger.addHandler(handler)
        logger.setLevel(level)
        _set_up.add(name)
    return logger


def getLogger(
    name: str | None = None, filename: PathLike | None = None, filemode: str | None = None, level: int = WARNING
) -> logging.Logger:
    """The older name of `get_logger`."""
    warnings.warn("getLogger is deprecated; use get_logger", DeprecationWarning, stacklevel=2)
    return get_logger(name, filename, filemode, level)
