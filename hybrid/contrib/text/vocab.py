"""Numbering tokens."""

from collections.abc import Mapping, Sequence
from typing import Any

from hybrid._base.sampling import at_least
from hybrid.base import integer_types

__all__ = ["Vocabulary"]


class Vocabulary:
    """Numbers the unknown token 0, then the reserved tokens, then those of `counter` from the most frequent down.

    It takes at most `most_freq_count` from `counter`, and none rarer than `min_freq`. Ties go in sorted order.
    """

    def __init__(
        self,
        counter: Mapping[Any, int] | None = None,
        most_freq_count: int | None = None,
        min_freq: int = 1,
        unknown_token: Any = "<unk>",
        reserved_tokens: Sequence[Any] | None = None,
    ) -> None:
        at_least(1, "min_freq", min_freq)
        special, counts = [unknown_token, *(reserved_tokens or ())], counter or {}
        if len(set(special)) < len(special):
            raise ValueError("reserved_tokens cannot hold a token twice, nor the unknown token")
        frequent = [token for token, count in counts.items() if count >= min_freq and token not in special]
        frequent.sort(key=lambda token: (-counts[token], token))
        self.unknown_token = unknown_token
        self.reserved_tokens = None if reserved_tokens is None else list(reserved_tokens)
        self.idx_to_token = special + frequent[:most_freq_count]
        self.token_to_idx = {token: index for index, token in enumerate(self.idx_to_token)}

    def __len__(self) -> int:
        return len(self.idx_to_token)

    def to_indices(self, tokens: Any) -> Any:
        """The index of a token, or a list of them for a list. An unknown token has index 0."""
        if isinstance(tokens, list):
            return [self.token_to_idx.get(token, 0) for token in tokens]
        return self.token_to_idx.get(tokens, 0)

    def to_tokens(self, indices: Any) -> Any:
        """The token at an index, or a list of them for a list."""
        if isinstance(indices, list):
            return [self.to_tokens(index) for index in indices]
        if not isinstance(indices, integer_types) or not 0 <= indices < len(self):
            raise ValueError(f"a token's index must be an integer from 0 to {len(self) - 1}, not {indices!r}")
        return self.idx_to_token[indices]
