"""Small networks for the tests of `hybrid.optimize`, and what to ask of the results."""

import numpy as np

import hybrid as mx
import hybrid_ir as ir
from hybrid import nd
from hybrid._jit.recording import trace
from hybrid.gluon import HybridBlock, nn

PRECISIONS = ["bfloat16", "int8", "int4"]
# Of `error`, for a few layers.
TOLERANCES = {"bfloat16": 1e-2, "int8": 5e-2, "int4": 0.25}


def normal(*shape, seed=0):
    return nd.array(np.random.default_rng(seed).normal(size=shape))


def batches(*shape, count=3):
    return [normal(*shape, seed=seed) for seed in range(1, count + 1)]


def ready(net, *inputs):
    mx.random.seed(0)
    net.initialize(mx.init.Xavier())
    net(*inputs)
    return net


def stack(*layers, kind=nn.HybridSequential):
    net = kind()
    net.add(*layers)
    return net


def dense_net(kind=nn.HybridSequential):
    return stack(nn.Dense(64, "relu"), nn.Dense(32, "relu"), nn.Dense(10), kind=kind)


class Residual(HybridBlock):
    """Two convolutions read the input, and one of the layers is depthwise."""

    def __init__(self):
        super().__init__()
        self.wide, self.shortcut = nn.Conv2D(8, 3, padding=1, activation="relu"), nn.Conv2D(8, 1)
        self.depthwise, self.grouped = nn.Conv2D(8, 3, padding=1, groups=8), nn.Conv2D(8, 1, groups=2)
        self.norm, self.pool, self.head = nn.BatchNorm(), nn.GlobalMaxPool2D(), nn.Dense(4)

    def hybrid_forward(self, F, x):
        y = self.grouped(F.relu(self.norm(self.depthwise(self.wide(x)))))
        return self.head(self.pool(y + self.shortcut(x)))


class Language(HybridBlock):
    """Attention between a table and a head that shares it. One channel is far larger than the others."""

    def __init__(self):
        super().__init__()
        self.table, self.attention = nn.Embedding(48, 32), nn.MultiHeadAttention(32, 2, causal=True, in_units=32)
        self.norm = nn.LayerNorm(gamma_initializer=mx.init.Constant(nd.array([30] + [1] * 31)))
        self.head = nn.Dense(48, flatten=False, use_bias=False, params=self.table.params)

    def hybrid_forward(self, F, tokens, cache=None):
        x = self.table(tokens)
        return self.head(self.norm(x + self.attention(x, cache=cache)))


def tokens(*shape, seed=0):
    return nd.array(np.random.default_rng(seed).integers(48, size=shape), dtype="int32")


def error(result, exact):
    result, exact = result.asnumpy(), exact.asnumpy()
    return np.linalg.norm(result - exact) / np.linalg.norm(exact)


def same(one, other):
    return np.array_equal(one.asnumpy(), other.asnumpy())


def products(block, *inputs):
    """The precision of each product of a call, in order."""
    nodes = ir.simplify(trace(block, inputs, False).version.graph).nodes
    kinds = ir.Product | ir.GroupedMatMul
    return [ir.precision_of(node) or "float32" for node in nodes if isinstance(node.primitive, kinds)]


def precisions(block):
    return [layer.precision for layer in block.precision_report.layers]


def notes(block):
    return [layer.note for layer in block.precision_report.layers]


def parts(block, name):
    """Those of its parameters that are this part of a quantized weight."""
    return [x for x in block.collect_params().values() if x.name.endswith(f"__{name}")]
