"""Reading word vectors from text, in which each line has a token and then its numbers."""

import os
import warnings

import numpy as np

from hybrid._base.errors import printable
from hybrid._formats.files import PathLike
from hybrid._graph.origin import user_stacklevel
from hybrid_ir import Array


def read_vectors(path: PathLike, delimiter: str, encoding: str) -> dict[str, Array]:
    """The first vector of each token, in the file's order. They all have one length."""
    label = printable(os.fsdecode(path))
    if not os.path.isfile(path):
        raise ValueError(f"there is no file of word vectors at {label}")
    vectors: dict[str, Array] = {}
    length = repeats = 0
    # Only a line feed ends a line, since a token may be any other character.
    with open(path, encoding=encoding, newline="\n") as file:
        try:
            for number, line in enumerate(file, 1):
                token, *fields = (line.removeprefix("\ufeff") if number == 1 else line).rstrip().split(delimiter)
                is_header = number == 1 and len(fields) == 1 and token.isdecimal() and fields[0].isdecimal()
                if is_header or not (token or fields):
                    continue
                length = length or len(fields)
                vector = _parse(fields, length, f"line {number} of {label}")
                repeats += token in vectors
                vectors.setdefault(token, vector)
        except UnicodeError as error:
            raise ValueError(f"{label} is not text in the encoding {encoding!r}: {error}") from None
    if not vectors:
        raise ValueError(f"{label} holds no word vectors")
    if repeats:
        message = f"{label} repeats a token on {repeats} of its lines; each token keeps its first vector"
        warnings.warn(message, stacklevel=user_stacklevel())
    return vectors


def _parse(fields: list[str], length: int, place: str) -> Array:
    if not fields:
        raise ValueError(f"{place} has no numbers after its token; is elem_delim right?")
    if len(fields) != length:
        raise ValueError(f"{place} has {len(fields)} numbers, but the lines before it have {length}")
    try:
        return np.array(fields, "float32")
    except ValueError as error:
        raise ValueError(f"{place} is not a token and its numbers: {printable(str(error))}") from None
