"""Atomic writing, and naming what a mistaken file really is."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]

_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer, not the file itself; fetch it with `git lfs pull`",
    b"<!doctype html": "an HTML page, probably from a failed download",
    b"<html": "an HTML page, probably from a failed download",
    b"<?xml": "an XML page, probably from a failed download",
    b"pk\x03\x04": "a zip archive; unpack it first",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"\x7felf": "a compiled program or library",
    b"\x80\x02": "a pickle, which is never loaded because it can run code",
    b"\x80\x03": "a pickle, which is never loaded because it can run code",
    b"\x80\x04": "a pickle, which is never loaded because it can run code",
    b"\x80\x05": "a pickle, which is never loaded because it can run code",
}


def identify(start: bytes) -> str | None:
    """Complete "the file is ..." from the first bytes of a file that a reader refused, if they are well known."""
    if not start:
        return "empty"
    text = start[:512].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return next((kind for signature, kind in _SIGNATURES.items() if text.startswith(signature)), None)


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a name from a file cannot drive the terminal."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Write beside `path`, and replace it only once everything is on disk."""
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(temporary, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        temporary.unlink(missing_ok=True)
