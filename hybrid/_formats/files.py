"""Atomic writing, and naming what a mistaken file really is."""

import contextlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

PathLike = str | os.PathLike[str]

PYTORCH_PICKLE = (
    "a PyTorch pickle, which is never loaded because it can run code. Convert it where PyTorch is installed: "
    "safetensors.torch.save_file({name: tensor.contiguous().clone() for name, tensor in "
    "torch.load(PATH, 'cpu', weights_only=True).items()}, 'model.safetensors')"
)
_SIGNATURES = {
    b"\x80\x02\x8a\x0al\xfc\x9c": PYTORCH_PICKLE,  # before PyTorch 1.6
    b"version https://git-lfs": "a Git LFS pointer, not the file itself; fetch it with `git lfs pull`",
    b"<!doctype html": "an HTML page, probably from a failed download",
    b"<html": "an HTML page, probably from a failed download",
    b"<?xml": "an XML page, probably from a failed download",
    b"pk\x03\x04": "a zip archive; unpack it first",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"bzh91ay": "compressed with bzip2; unpack it first",
    b"\xfd7zxz": "compressed with xz; unpack it first",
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
    if start.startswith(b"PK\x03\x04") and b"/data.pkl" in start[:512]:
        return PYTORCH_PICKLE
    if starts_like_onnx(start):
        return "an ONNX model, which hybrid.onnx.load reads"
    text = start[:512].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    return next((kind for signature, kind in _SIGNATURES.items() if text.startswith(signature)), None)


def starts_like_onnx(start: bytes) -> bool:
    """The format has no signature, but a model begins with its version, and then some other field of its own."""
    return len(start) > 2 and start[0] == 0x08 and 0 < start[1] < 0x80 and start[2] in b"\x12\x1a\x22\x28\x32\x3a\x42"


def parse_json(content: bytes) -> Any:
    """JSON in any Unicode encoding. The message of a ValueError completes "the file is ..."."""
    try:
        return json.loads(content)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    except ValueError as error:
        if content.startswith(b"\x12\x01\0\0"):
            reason = "a .params file, not JSON"
        elif content.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and content.count(b"{") > content.count(b"}"):
            reason = f"cut short, probably by a failed download: {error}"
        else:
            reason = identify(content) or f"not valid JSON: {error}"
        raise ValueError(reason) from None


def split_columns(line: str) -> list[str]:
    """A line of a `.lst` or `.idx` file. Spaces separate its columns only if it has no tab."""
    line = line.strip()
    return line.split("\t" if "\t" in line else None)


class Replacement:
    """The next content of `path`, written to `file` beside it. Until `commit`, the path keeps what it had."""

    def __init__(self, path: PathLike) -> None:
        self._path = os.fspath(path)
        self._target = target = Path(os.path.realpath(path))
        self._temporary = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.tmp")
        # A pipe or a device has no content to keep, and renaming over it would destroy it.
        self._direct = os.path.exists(path) and not os.path.isfile(path)
        with self.naming_errors():
            self.file: BinaryIO = open(path, "wb") if self._direct else open(self._temporary, "xb")  # noqa: SIM115

    @contextlib.contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Make a failure name the path that the user gave."""
        try:
            yield
        except OSError as error:
            if error.errno and error.filename in (None, str(self._temporary)):
                raise OSError(error.errno, error.strerror, self._path) from None
            raise

    def finish(self) -> None:
        """Put everything on disk, which is the last step that a full disk can fail."""
        with self.naming_errors(), self.file:
            self.file.flush()
            if not self._direct:
                os.fsync(self.file.fileno())

    def commit(self) -> None:
        if not self._direct:
            with self.naming_errors():
                if self._target.exists():
                    shutil.copymode(self._target, self._temporary)
                os.replace(self._temporary, self._target)

    def discard(self) -> None:
        """Drop whatever has not been committed."""
        with contextlib.suppress(OSError):  # closing flushes, and fails again on a full disk
            self.file.close()
        self._temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Write beside `path`, and replace it only once everything is on disk."""
    replacement = Replacement(path)
    try:
        with replacement.naming_errors():
            yield replacement.file
        replacement.finish()
        replacement.commit()
    finally:
        replacement.discard()
