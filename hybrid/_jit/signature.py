"""What tells one compiled program of an owner from another."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hybrid._array.ndarray import NDArray
from hybrid._base import modes
from hybrid._exec.versions import Shapes
from hybrid._jit import nesting
from hybrid_ir import TensorType

Key = tuple[Any, ...]


class CallSignature(NamedTuple):
    """All of a call that a trace or a program may depend on."""

    pattern: nesting.Pattern
    types: tuple[TensorType, ...]
    training: bool
    recording: bool

    @classmethod
    def of(cls, arguments: Sequence[Any]) -> CallSignature:
        arrays: list[NDArray] = []
        pattern = nesting.flatten(arguments, arrays)
        return cls(pattern, tuple(map(type_of, arrays)), modes.current.training, modes.current.recording)

    @property
    def key(self) -> Key:
        """The same as one flat tuple, which a call can make and look up in less time than the signature."""
        return _brief(self.pattern), self.training, self.recording, *itertools.chain(*self.types)

    @classmethod
    def from_key(cls, key: Key) -> CallSignature:
        return cls((None,) if key[0] is None else key[0], tuple(map(TensorType, key[3::2], key[4::2])), *key[1:3])

    @staticmethod
    def split(key: Key) -> tuple[Shapes, Key]:
        """The shapes in a key, and all the rest."""
        return key[3::2], key[:3] + key[4::2]

    @property
    def shapes(self) -> Shapes:
        return tuple(shape for shape, _ in self.types)

    def with_shapes(self, shapes: Shapes) -> CallSignature:
        return self._replace(types=tuple(map(TensorType, shapes, (dtype for _, dtype in self.types))))

    def as_dense(self) -> CallSignature:
        """With dense arrays in place of CSR ones, as files describe them."""
        types = [
            TensorType((given.shape[0], leaf.width), np.dtype(leaf.dtype)) if type(leaf) is nesting.Packed else given
            for leaf, given in zip(nesting.leaves_of(self.pattern), self.types, strict=True)
        ]
        return self._replace(pattern=nesting.without_packing(self.pattern), types=tuple(types))

    def in_mode(self, training: bool) -> CallSignature:
        """The same arguments in a recorded training pass, or in plain inference."""
        return self._replace(training=training, recording=training)

    def seen_by(self, asked: set[str]) -> tuple[Any, ...]:
        """The part that matters to code that has read what `asked` names."""
        shapes = self.shapes if "shape" in asked else None
        dtypes = [dtype for _, dtype in self.types] if "dtype" in asked else None
        return self.pattern, shapes, dtypes, (self.training, self.recording) if "mode" in asked else None


def key_of(pattern: nesting.Pattern, arrays: Sequence[NDArray], training: bool, recording: bool) -> Key:
    """The `key` of a call's signature."""
    key: list[Any] = [_brief(pattern), training, recording]
    for array in arrays:
        key += array._data.shape, array._data.dtype
    return tuple(key)


def _brief(pattern: nesting.Pattern) -> nesting.Pattern:
    """None for one array alone, which is the commonest call."""
    return None if pattern == (None,) else pattern


def type_of(array: NDArray) -> TensorType:
    return TensorType(array.shape, np.dtype(array.dtype))
