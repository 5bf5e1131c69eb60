"""Counting tokens and numbering them."""

from hybrid.contrib.text import utils, vocab

__all__ = ["utils", "vocab"]
