"""Plans and object code by key, in memory and on disk. A damaged entry or an unusable folder costs a recompile.

Callers hold `forks.compiling`.
"""

import contextlib
import functools
import hashlib
import os
import secrets
from collections import OrderedDict
from pathlib import Path

import llvmlite
import numpy as np

import hybrid_ir

MAX_DISK_BYTES = 256 << 20
_MAX_MEMORY_ENTRIES = 1024
# Each entry has this many subfolders to fall in, so that trimming lists only a small share of the cache.
_SHARDS = 256
_BLOCK = 4096

_recent: OrderedDict[str, bytes] = OrderedDict()


@functools.cache
def _compiler_digest() -> bytes:
    """Any change to the code generator, the IR, LLVM or NumPy gives new keys."""
    sources = [path for file in (__file__, hybrid_ir.__file__) for path in sorted(Path(file).parent.rglob("*.py"))]
    versions = f"{llvmlite.__version__} {np.__version__}".encode()
    return hashlib.sha256(b"".join([versions, *map(Path.read_bytes, sources)])).digest()


def _root() -> Path:
    if chosen := os.environ.get("HYBRID_CACHE_DIR"):
        return Path(chosen).expanduser()
    # The XDG specification says to ignore a relative path.
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (base if base.is_absolute() else Path.home() / ".cache") / "hybrid"


def _folder() -> Path | None:
    try:
        folder = _root() / f"kernels-{os.getuid()}"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except (OSError, RuntimeError):
        return None
    # Entries are run as native code, so nobody else may be able to write them.
    return folder if status.st_uid == os.getuid() and not status.st_mode & 0o077 else None


def _read(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if content[:32] == _checksum(path, content[32:]):
            with contextlib.suppress(OSError):
                os.utime(path)
            return content[32:]
    return None


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _write(path: Path, code: bytes) -> None:
    with contextlib.suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        temporary = path.with_suffix("." + secrets.token_hex(4))
        temporary.write_bytes(_checksum(path, code) + code)
        temporary.replace(path)
        room = MAX_DISK_BYTES // _SHARDS
        for status, entry in sorted(((x.stat(), x) for x in path.parent.iterdir()), key=lambda x: -x[0].st_mtime_ns):
            room -= -(-status.st_size // _BLOCK) * _BLOCK
            if room < 0:
                entry.unlink()


def _name(key: str) -> str:
    return hashlib.sha256(_compiler_digest() + key.encode()).hexdigest()[:42]


def _path(name: str) -> Path | None:
    folder = _folder()
    return folder and folder / name[:2] / name[2:]


def _remember(name: str, content: bytes) -> None:
    _recent[name] = content
    _recent.move_to_end(name)
    if len(_recent) > _MAX_MEMORY_ENTRIES:
        _recent.popitem(last=False)


def read(key: str) -> bytes | None:
    name = _name(key)
    content = _recent.get(name)
    if content is None and (path := _path(name)):
        content = _read(path)
    if content is not None:
        _remember(name, content)
    return content


def write(key: str, content: bytes) -> None:
    name = _name(key)
    _remember(name, content)
    if path := _path(name):
        _write(path, content)
