"""Multi-head attention, and its cache of keys and values."""

import functools
import operator
from typing import Any, NamedTuple

from numpy.typing import DTypeLike

from hybrid import ndarray
from hybrid._array.ndarray import in_mode
from hybrid.gluon.block import HybridBlock
from hybrid.gluon.nn._arguments import Init
from hybrid.gluon.nn.basic_layers import Dense
from hybrid.gluon.nn.positions import RotaryEmbedding

__all__ = ["KeyValueCache", "MultiHeadAttention"]


class KeyValueCache(NamedTuple):
    """What one attention layer has seen. A call of the layer updates all three arrays in place."""

    keys: Any  # (batch, key heads, capacity, width)
    values: Any
    length: Any  # (batch,) int32: how many positions of each sample are in use

    @property
    def capacity(self) -> int:
        capacity: int = self.keys.shape[2]
        return capacity

    def reset(self) -> None:
        """Forget everything."""
        for array in self:
            array[:] = 0


def _count(argument: str, value: Any) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{argument} must be an integer, not {value!r:.100}") from None
    if count < 1:
        raise ValueError(f"{argument} must be at least 1, not {count}")
    return count


class MultiHeadAttention(HybridBlock):
    """Attention on `(batch, length, units)`, between the dense layers `query`, `key` and `value`, and `output`.

    Call it as `attention(query, key=None, value=None, mask=None, valid_length=None, cache=None)`. `key` is by default
    `query`, and `value` is `key`. A query that may see no key gets zeros before `output`.

    - `mask` is `(batch, queries, keys)` or `(batch, heads, queries, keys)`, with 1 for any axis that it does not vary
      along. A query may see a key where it is not 0. With a cache, `keys` is the capacity.
    - `valid_length` gives the number of real keys of each sample; the rest are padding.
    - `cache`, from `begin_cache`, gains the keys and values of this call, and the queries see all that it holds.

    With `causal`, no query sees a later position. Neighbouring heads share each of `num_kv_heads` keys and values.
    A head has `head_units`, by default `units / num_heads`, and `scale` is by default one over their square root.
    `dropout` acts on the weights of the values. `rotary` is True or a `RotaryEmbedding`, which turns the queries and
    the keys by their positions. `in_units` and `key_units` are the inputs' widths; 0 leaves them to the first call.
    """

    def __init__(
        self,
        units: int,
        num_heads: int,
        *,
        num_kv_heads: int | None = None,
        head_units: int | None = None,
        causal: bool = False,
        dropout: float = 0,
        scale: float | None = None,
        rotary: bool | HybridBlock = False,
        use_bias: bool = True,
        dtype: DTypeLike = "float32",
        weight_initializer: Init = None,
        bias_initializer: Init = "zeros",
        in_units: int = 0,
        key_units: int = 0,
        **kwargs: Any,
    ) -> None:
        units, heads = _count("units", units), _count("num_heads", num_heads)
        key_heads = heads if num_kv_heads is None else _count("num_kv_heads", num_kv_heads)
        if heads % key_heads:
            raise ValueError(f"num_kv_heads ({key_heads}) must divide num_heads ({heads})")
        if head_units is None and units % heads:
            raise ValueError(f"num_heads ({heads}) must divide units ({units}), unless head_units is given")
        if not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be between 0 and 1, not {dropout}")
        if not isinstance(rotary, bool | HybridBlock):
            raise TypeError(f"rotary must be True, False or a RotaryEmbedding, not {rotary!r:.100}")
        width = units // heads if head_units is None else _count("head_units", head_units)
        super().__init__(**kwargs)
        self._units, self._head_units = units, width
        self._kwargs: dict[str, Any] = {
            "num_heads": heads,
            "num_kv_heads": key_heads,
            "causal": bool(causal),
            "dropout": dropout,
            "scale": None if scale is None else float(scale),
        }
        dense = functools.partial(
            Dense,
            use_bias=use_bias,
            flatten=False,
            dtype=dtype,
            weight_initializer=weight_initializer,
            bias_initializer=bias_initializer,
        )
        with self.name_scope():
            self.query = dense(heads * width, in_units=in_units, prefix="query_")
            self.key = dense(key_heads * width, in_units=key_units or in_units, prefix="key_")
            self.value = dense(key_heads * width, in_units=key_units or in_units, prefix="value_")
            self.output = dense(units, in_units=heads * width, prefix="output_")
            self.rotary = RotaryEmbedding() if rotary is True else None if rotary is False else rotary

    def _alias(self) -> str:
        return "attention"

    def begin_cache(self, batch_size: int, capacity: int) -> KeyValueCache:
        """An empty cache with room for `capacity` positions of each sample."""
        batch_size, capacity = _count("batch_size", batch_size), _count("capacity", capacity)
        shape = (batch_size, self._kwargs["num_kv_heads"], capacity, self._head_units)
        keys, values = (ndarray.zeros(shape, dtype=self.key.weight.dtype) for _ in range(2))
        return KeyValueCache(*map(in_mode, (keys, values, ndarray.zeros((batch_size,), dtype="int32"))))

    def hybrid_forward(
        self,
        F: Any,
        query: Any,
        key: Any = None,
        value: Any = None,
        mask: Any = None,
        valid_length: Any = None,
        cache: Any = None,
    ) -> Any:
        if cache is not None and not (isinstance(cache, list | tuple) and len(cache) == len(KeyValueCache._fields)):
            raise TypeError(f"the cache of {self.name} must be what its begin_cache gives, not {cache!r:.100}")
        key = query if key is None else key
        value = key if value is None else value
        query, key, value = self.query(query), self.key(key), self.value(value)
        if self.rotary is not None:
            offset = None if cache is None else cache[-1]
            query, key = (self._turned(F, self.rotary, x, offset) for x in (query, key))
        mixed = F.contrib.attention(
            query,
            key,
            value,
            mask,
            valid_length,
            *(cache or ()),
            use_mask=mask is not None,
            use_valid_length=valid_length is not None,
            use_cache=cache is not None,
            name="fwd",
            **self._kwargs,
        )
        return self.output(mixed)

    def _turned(self, F: Any, rotary: HybridBlock, x: Any, offset: Any) -> Any:
        heads = F.swapaxes(F.reshape(x, (0, 0, -4, -1, self._head_units)), 1, 2)
        return F.reshape(F.swapaxes(rotary(heads, offset), 1, 2), (0, 0, -3))

    def __repr__(self) -> str:
        options = "".join(f", {name}={value}" for name, value in self._kwargs.items() if value)
        return f"{type(self).__name__}({self._units}{options})"
