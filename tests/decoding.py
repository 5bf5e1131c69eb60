"""A small language model that has caches."""

import numpy as np

import hybrid as mx
from hybrid import nd
from hybrid.gluon import nn


class Decoder(nn.HybridBlock):
    """Gives the scores of the next token after each of `tokens`."""

    def __init__(self, **options):
        super().__init__(prefix="decoder_")
        with self.name_scope():
            self.words, self.places = nn.Embedding(11, 16), nn.Embedding(40, 16)
            self.layers = nn.HybridSequential()
            self.layers.add(*(nn.MultiHeadAttention(16, 4, num_kv_heads=2, causal=True, **options) for _ in range(2)))
            self.scores = nn.Dense(11, flatten=False)
        mx.random.seed(0)
        self.initialize(mx.init.Normal(0.3))
        self(nd.zeros((1, 1), dtype="int32"))

    def begin_caches(self, batch_size, capacity):
        return [layer.begin_cache(batch_size, capacity) for layer in self.layers]

    def hybrid_forward(self, F, tokens, caches=None, valid_length=None):
        places = F.contrib.arange_like(tokens.astype("int64"), axis=1).reshape((1, -1))
        if caches:
            places = F.broadcast_add(places, caches[0].length.astype("int64").reshape((-1, 1)))
        x = F.broadcast_add(self.words(tokens), self.places(places))
        for layer, cache in zip(self.layers, caches or [None, None], strict=True):
            x = x + layer(x, valid_length=valid_length, cache=cache)
        return self.scores(x)


def tokens(batch, length, seed=0):
    return nd.array(np.random.default_rng(seed).integers(0, 11, (batch, length)), dtype="int32")
