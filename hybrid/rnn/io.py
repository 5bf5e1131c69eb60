"""Sentences as numbers, and in batches of like length."""

import bisect
import random
import warnings
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hybrid import ndarray
from hybrid._base.sampling import at_least
from hybrid.io._base import BatchIter, DataBatch, DataDesc

__all__ = ["BucketSentenceIter", "encode_sentences"]


def encode_sentences(
    sentences: Iterable[Iterable[Hashable]],
    vocab: dict[Any, int] | None = None,
    invalid_label: int = -1,
    invalid_key: Hashable = "\n",
    start_label: int = 0,
    unknown_token: Hashable | None = None,
) -> tuple[list[list[int]], dict[Any, int]]:
    """Each sentence as a list of numbers, and the vocabulary.

    Without `vocab`, words are numbered from `start_label` as they occur, and `invalid_key` has `invalid_label`.
    With one, a word that it lacks counts as `unknown_token`, which is added to it if need be.
    """
    is_new = vocab is None
    numbers = {invalid_key: invalid_label} if vocab is None else vocab
    next_label = start_label if is_new else max(start_label, max(numbers.values(), default=-1) + 1)

    def encode(word: Hashable) -> int:
        nonlocal next_label
        if word not in numbers and not is_new:
            if unknown_token is None:
                raise ValueError(f"vocab lacks the word {word!r}, and there is no unknown_token")
            word = unknown_token
        if word not in numbers:
            numbers[word] = next_label + (next_label == invalid_label)
            next_label = numbers[word] + 1
        return numbers[word]

    return [[encode(word) for word in sentence] for sentence in sentences], numbers


class BucketSentenceIter(BatchIter):
    """Batches for a language model, in which each word's label is the next word.

    A sentence is padded with `invalid_label` to the shortest of the lengths `buckets` that holds it. By default these
    are the lengths that fill a batch. Each epoch shuffles with `random` and `numpy.random`, and has only full batches.
    """

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: DTypeLike = "float32",
        layout: str = "NT",
    ) -> None:
        super().__init__(at_least(1, "batch_size", batch_size))
        if layout.find("N") not in (0, 1):
            raise ValueError(f"layout must be NT or TN, not {layout!r}")
        self.invalid_label, self.data_name, self.label_name = invalid_label, data_name, label_name
        self.dtype, self.layout, self.major_axis = dtype, layout, layout.find("N")
        if buckets is None or not len(buckets):
            counts = Counter(map(len, sentences))
            buckets = [length for length, count in counts.items() if length and count >= batch_size]
        members = _by_bucket(sentences, sorted(buckets))
        self.buckets = sorted(members)
        self.data = [self._padded(members[length], length) for length in self.buckets]
        self.default_bucket_key = self.buckets[-1]
        self.provide_data, self.provide_label = self._described(self.default_bucket_key)
        # Each batch's bucket and first row.
        self.idx = [
            (bucket, start)
            for bucket, rows in enumerate(self.data)
            for start in range(0, len(rows) - batch_size + 1, batch_size)
        ]
        self.reset()

    def _padded(self, sentences: Sequence[Sequence[int]], length: int) -> Any:
        rows = np.full((len(sentences), length), self.invalid_label, self.dtype)
        for row, sentence in zip(rows, sentences, strict=True):
            row[: len(sentence)] = sentence
        return rows

    def _described(self, length: int) -> list[list[DataDesc]]:
        shape = (length, self.batch_size) if self.major_axis else (self.batch_size, length)
        return [[DataDesc(name, shape, layout=self.layout)] for name in (self.data_name, self.label_name)]

    def reset(self) -> None:
        self.curr_idx = 0
        random.shuffle(self.idx)
        for rows in self.data:
            np.random.shuffle(rows)

    def _fetch(self) -> DataBatch | None:
        if self.curr_idx == len(self.idx):
            return None
        bucket, start = self.idx[self.curr_idx]
        self.curr_idx += 1
        words, length = self.data[bucket][start : start + self.batch_size], self.buckets[bucket]
        following = np.pad(words[:, 1:], [(0, 0), (0, 1)], constant_values=self.invalid_label)
        data, label = ([ndarray.array(x.T if self.major_axis else x, dtype=self.dtype)] for x in (words, following))
        return DataBatch(data, label, 0, None, length, *self._described(length))


def _by_bucket(sentences: Sequence[Sequence[int]], lengths: Sequence[int]) -> dict[int, list[Sequence[int]]]:
    """The sentences of each bucket that has any."""
    members: dict[int, list[Sequence[int]]] = {}
    for sentence in sentences:
        if (bucket := bisect.bisect_left(lengths, len(sentence))) < len(lengths):
            members.setdefault(lengths[bucket], []).append(sentence)
    if not members:
        problem = f"none fits the buckets {lengths}" if lengths else "no length fills a batch; give buckets"
        raise ValueError(f"of the {len(sentences)} sentences, {problem}")
    if dropped := len(sentences) - sum(map(len, members.values())):
        warnings.warn(f"discarded {dropped} sentences that are longer than the largest bucket", stacklevel=3)
    return members
