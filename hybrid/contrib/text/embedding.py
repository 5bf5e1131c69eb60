"""Vocabularies whose tokens have vectors, from files that are on disk. Nothing is downloaded."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from hybrid import ndarray, registry
from hybrid._array.ndarray import in_mode
from hybrid._base.errors import printable
from hybrid._formats.files import PathLike
from hybrid._formats.params import MissingFileError
from hybrid.contrib.text._vector_files import read_vectors
from hybrid.contrib.text.vocab import Vocabulary
from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Array

__all__ = [
    "CompositeEmbedding",
    "CustomEmbedding",
    "FastText",
    "GloVe",
    "create",
    "get_pretrained_file_names",
    "register",
]

_Class = TypeVar("_Class", bound=type)
_MakeVector = Callable[..., NDArray]


class _TokenEmbedding(Vocabulary):
    """Row `i` of `idx_to_vec` is the vector of token `i`."""

    idx_to_vec: NDArray

    @property
    def vec_len(self) -> int:
        return self.idx_to_vec.shape[1]

    def get_vecs_by_tokens(self, tokens: Any, lower_case_backup: bool = False) -> NDArray:
        """The vector of a token, or a matrix for a list. `lower_case_backup` tries an unknown one in lower case."""
        if not isinstance(tokens, list):
            return self.get_vecs_by_tokens([tokens], lower_case_backup)[0]
        if lower_case_backup:
            tokens = [token if token in self.token_to_idx else token.lower() for token in tokens]
        return cast(NDArray, ndarray.array(self._rows(tokens))._as_kind_of(self.idx_to_vec))

    def update_token_vectors(self, tokens: Any, new_vectors: NDArray) -> None:
        """Replace the vector of a token, or those of a list. That of unknown tokens goes by `unknown_token`."""
        tokens = tokens if isinstance(tokens, list) else [tokens]
        if unknown := [token for token in tokens if token not in self.token_to_idx]:
            raise ValueError(
                f"the token {unknown[0]!r} is unknown; all such share the vector of {self.unknown_token!r}"
            )
        rows, shape = np.atleast_2d(new_vectors.asnumpy()), (len(tokens), self.vec_len)
        if rows.shape != shape:
            raise ValueError(f"new_vectors must have the shape {shape}, not {new_vectors.shape}")
        self.idx_to_vec.as_nd_ndarray()[self.to_indices(tokens)] = rows

    def _rows(self, tokens: list[Any]) -> Array:
        return cast(Array, self.idx_to_vec._data[self.to_indices(tokens)])

    def _take_vocabulary(self, vocabulary: Vocabulary, sources: Sequence["_TokenEmbedding"]) -> None:
        """Hold the tokens of `vocabulary`, each with its vectors from `sources` side by side."""
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(f"vocabulary must be a Vocabulary, not {type(vocabulary).__name__}")
        known = vocabulary.idx_to_token[1:]
        self.idx_to_vec = in_mode(ndarray.array(np.hstack([x._rows([x.unknown_token, *known]) for x in sources])))
        self.idx_to_token, self.token_to_idx = list(vocabulary.idx_to_token), dict(vocabulary.token_to_idx)
        self.unknown_token, self.reserved_tokens = vocabulary.unknown_token, vocabulary.reserved_tokens


class CustomEmbedding(_TokenEmbedding):
    """The vectors of a text file, whose lines have a token and its numbers, with `elem_delim` between them.

    It holds the file's tokens, or else those of `vocabulary`. One that the file lacks gets the vector of the unknown
    token, which is `init_unknown_vec(shape=vec_len)` if the file lacks that too. `kwargs` are those of `Vocabulary`.
    """

    def __init__(
        self,
        pretrained_file_path: PathLike,
        elem_delim: str = " ",
        encoding: str = "utf8",
        init_unknown_vec: _MakeVector = ndarray.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        vectors = read_vectors(Path(pretrained_file_path).expanduser(), elem_delim, encoding)
        self.idx_to_token += [token for token in vectors if token not in self.token_to_idx]
        self.token_to_idx = {token: index for index, token in enumerate(self.idx_to_token)}
        if (unknown := vectors.get(self.unknown_token)) is None:
            unknown = init_unknown_vec(shape=len(next(iter(vectors.values())))).asnumpy()
        rows = np.array([vectors.get(token, unknown) for token in self.idx_to_token], "float32")
        self.idx_to_vec = in_mode(ndarray.array(rows))
        if vocabulary is not None:
            self._take_vocabulary(vocabulary, [self])


class CompositeEmbedding(_TokenEmbedding):
    """The tokens of `vocabulary`, each with its vectors from one or more embeddings, joined."""

    def __init__(self, vocabulary: Vocabulary, token_embeddings: _TokenEmbedding | Sequence[_TokenEmbedding]) -> None:
        super().__init__()
        sources = token_embeddings if isinstance(token_embeddings, Sequence) else [token_embeddings]
        if not sources or not all(isinstance(source, _TokenEmbedding) for source in sources):
            raise TypeError("token_embeddings must be an embedding, or a list of at least one")
        self._take_vocabulary(vocabulary, sources)


_register = registry.get_register_func(_TokenEmbedding, "token embedding")
_create = registry.get_create_func(_TokenEmbedding, "token embedding")


def register(embedding_cls: _Class) -> _Class:
    """A class decorator that lets `create` find an embedding by its name, in any case."""
    return _register(embedding_cls)


def create(embedding_name: str, **kwargs: Any) -> _TokenEmbedding:
    """The embedding of that name, such as "glove" or "fasttext", made with `kwargs`."""
    return _create(embedding_name, **kwargs)


def get_pretrained_file_names(embedding_name: str | None = None) -> Any:
    """The files of one kind of embedding that are in its default folder or, with no name, a dict of those for each."""
    names = {kind: _files_in(_folder(None, kind)) for kind in registry.get_registry(_TokenEmbedding)}
    if embedding_name is not None and embedding_name not in names:
        raise KeyError(f"no token embedding is named {embedding_name!r}; there are {', '.join(names)}")
    return names if embedding_name is None else names[embedding_name]


def _folder(root: PathLike | None, kind: str) -> Path:
    default = Path(os.environ.get("MXNET_HOME", "~/.mxnet"), "embeddings")
    return Path(default if root is None else root, kind).expanduser()


def _files_in(folder: Path) -> list[str]:
    return sorted(path.name for pattern in ("*.txt", "*.vec") for path in folder.glob(pattern))


def _published_file(root: PathLike | None, kind: str, name: str) -> Path:
    path = _folder(root, kind) / name
    if not path.is_file():
        raise MissingFileError(f"{printable(str(path))} is missing; word vectors are never downloaded, so put it there")
    return path


@register
class GloVe(CustomEmbedding):
    """The vectors in `embedding_root/glove/`. The root defaults to `embeddings` in `MXNET_HOME` or `~/.mxnet`."""

    def __init__(
        self,
        pretrained_file_name: str = "glove.840B.300d.txt",
        embedding_root: PathLike | None = None,
        init_unknown_vec: _MakeVector = ndarray.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        path = _published_file(embedding_root, "glove", pretrained_file_name)
        super().__init__(path, init_unknown_vec=init_unknown_vec, vocabulary=vocabulary, **kwargs)


@register
class FastText(CustomEmbedding):
    """The vectors in `embedding_root/fasttext/`. The root defaults to `embeddings` in `MXNET_HOME` or `~/.mxnet`."""

    def __init__(
        self,
        pretrained_file_name: str = "wiki.simple.vec",
        embedding_root: PathLike | None = None,
        init_unknown_vec: _MakeVector = ndarray.zeros,
        vocabulary: Vocabulary | None = None,
        **kwargs: Any,
    ) -> None:
        path = _published_file(embedding_root, "fasttext", pretrained_file_name)
        super().__init__(path, init_unknown_vec=init_unknown_vec, vocabulary=vocabulary, **kwargs)
