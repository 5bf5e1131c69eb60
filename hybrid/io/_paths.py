"""The several files that one path argument of an iterator may stand for."""

import os

from hybrid._formats.files import PathLike


def expand(paths: PathLike) -> list[str]:
    """Paths are joined by semicolons. A folder stands for its visible files, in the order of their names."""
    joined = os.fspath(paths)
    files = []
    for path in [joined] if os.path.exists(joined) else filter(None, joined.split(";")):
        if os.path.isdir(path):
            files += sorted(entry.path for entry in os.scandir(path) if entry.name[0] != "." and not entry.is_dir())
        else:
            files.append(path)
    return files
