"""A model's weights as they are published: a file, shards with an index, or a folder. Each is read on demand."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from hybrid._base.errors import MXNetError, printable
from hybrid._formats import array_files, safetensors
from hybrid._formats.files import PYTORCH_PICKLE, PathLike, parse_json
from hybrid._formats.params import MissingFileError
from hybrid._formats.safetensors import SUFFIX, Stored

MAX_INDEX_BYTES = 64 << 20
_INDEX = f"{SUFFIX}.index.json"
_PICKLES = (".bin", ".pt", ".pth", ".ckpt")

Open = Callable[[Path], BinaryIO]


@contextlib.contextmanager
def opened(paths: Sequence[PathLike]) -> Iterator[list[Stored]]:
    """The arrays at `paths`. The files stay open, so replacing one meanwhile does not change what is read."""
    with contextlib.ExitStack() as files:
        try:
            stored = [x for path in paths for x in _stored(Path(path), functools.partial(_open, files))]
        except OSError as error:
            kind = MissingFileError if isinstance(error, FileNotFoundError) else MXNetError
            raise kind(f"cannot load {error.filename or paths[0]}: {error.strerror or error}") from None
        yield stored


def _refusal(path: Path, reason: str) -> MXNetError:
    return MXNetError(printable(f"cannot load {path}: {reason}"))


def _open(files: contextlib.ExitStack, path: Path) -> BinaryIO:
    if path.exists() and not path.is_file():
        raise _refusal(path, "it is not a regular file")
    return files.enter_context(path.open("rb"))


def _stored(path: Path, open_file: Open) -> list[Stored]:
    path = _weights_in(path) if path.is_dir() else path
    return _sharded(path, open_file) if path.suffix.lower() == ".json" else _in_file(path, open_file)


def _weights_in(folder: Path) -> Path:
    """Hugging Face's own names come first, and then whatever is alone of its kind."""
    names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    for name in f"model{SUFFIX}", f"model{_INDEX}":
        if name in names:
            return folder / name
    for suffixes in _INDEX, SUFFIX:
        if len(found := [name for name in names if name.endswith(suffixes)]) > 1:
            raise _refusal(folder, f"it holds {', '.join(found):.500}; name the file to load, or list the shards")
        if found:
            return folder / found[0]
    if pickles := [name for name in names if name.endswith(_PICKLES)]:
        raise _refusal(folder, f"it holds no {SUFFIX} file, and by its name {pickles[0]} is {PYTORCH_PICKLE}")
    raise _refusal(folder, f"it holds no {SUFFIX} file")


def _in_file(path: Path, open_file: Open) -> list[Stored]:
    file = open_file(path)
    if array_files.holds_safetensors(file.read(16), path):
        return safetensors.catalogue(file, str(path))
    arrays = safetensors.named(array_files.read(path).arrays)
    return [Stored.in_memory(name, array, str(path)) for name, array in arrays.items()]


def _sharded(index: Path, open_file: Open) -> list[Stored]:
    places = _weight_map(index, open_file(index))
    stored = []
    for shard in _checked_shards(index, dict.fromkeys(places.values())):
        # The index decides between shards that hold the same name.
        stored += [x for x in _in_file(index.parent / shard, open_file) if places.get(x.name, shard) == shard]
    if absent := places.keys() - {x.name for x in stored}:
        raise _refusal(index, f"it places {min(absent)!r:.200} in {places[min(absent)]}, which does not hold it")
    return stored


def _weight_map(index: Path, file: BinaryIO) -> dict[str, str]:
    if os.fstat(file.fileno()).st_size > MAX_INDEX_BYTES:
        raise _refusal(index, f"it is larger than {MAX_INDEX_BYTES >> 20} MB, the limit for an index")
    try:
        content = parse_json(file.read())
    except ValueError as error:
        raise _refusal(index, f"it is {error}") from None
    places = content.get("weight_map") if isinstance(content, dict) else None
    if not isinstance(places, dict):
        raise _refusal(index, "it is no index of shards, as it has no object 'weight_map'")
    for name, shard in places.items():
        if not isinstance(shard, str) or not shard.isprintable() or not shard:
            raise _refusal(index, f"it must give {name!r:.200} the name of a file, not {shard!r:.100}")
    return places


def _checked_shards(index: Path, shards: Iterable[str]) -> Iterator[str]:
    # In Hugging Face's cache, the index and its shards are all links into one other folder.
    homes = [os.path.realpath(index.parent), os.path.dirname(os.path.realpath(index))]
    for shard in shards:
        spelled = PureWindowsPath(shard)  # which knows both kinds of slash
        target = Path(os.path.realpath(index.parent / shard))
        if spelled.anchor or ".." in spelled.parts or not any(map(target.is_relative_to, homes)):
            raise _refusal(index, f"its shard {shard!r:.200} lies outside its folder")
        if not target.exists():
            raise MissingFileError(printable(f"cannot load {index}: its shard {shard!r:.200} is missing"))
        yield shard
