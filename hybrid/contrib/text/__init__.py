"""Counting tokens, numbering them, and their vectors."""

from hybrid.contrib.text import embedding, utils, vocab

__all__ = ["embedding", "utils", "vocab"]
