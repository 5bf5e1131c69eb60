"""Distinct classes drawn by Zipf's law, as candidates for a sampled softmax."""

import functools
import math

import numpy as np

import hybrid_ir as ir
from hybrid._ops.attributes import Count, Ints
from hybrid._ops.registry import OpContext, operator
from hybrid_ir import Array, Tensor


def _distinct(generator: "np.random.Generator", classes: int, count: int) -> tuple[Array, int]:
    """The first `count` distinct classes of a stream of draws, and how many draws that took."""
    found, tries, batch = np.zeros(0, "int64"), 0, 2 * count
    while len(found) < count:
        drawn = np.rint(np.exp(generator.random(batch) * math.log(classes))).astype("int64") - 1
        stream = np.concatenate([found, drawn])
        firsts = np.sort(np.unique(stream, return_index=True)[1])[:count]
        tries += batch if len(firsts) < count else int(firsts[-1]) + 1 - len(found)
        found, batch = stream[firsts], min(2 * batch, 16 * count)
    return found, tries


def _draw(classes: int, rows: int, count: int, seed: Array) -> list[Array]:
    generator = np.random.default_rng(seed.astype("uint64").tolist())
    samples, tries = np.zeros((rows, count), "int64"), np.zeros(rows, "int64")
    for row in range(rows):
        samples[row], tries[row] = _distinct(generator, classes, count)
    return [samples, tries]


@operator("_sample_unique_zipfian", outputs=2)
def sample_unique_zipfian(*, range_max: Count, shape: Ints, context: OpContext) -> list[Tensor]:
    """Rows of distinct classes below `range_max`, log-uniformly drawn, and how many draws each row took."""
    if len(shape) != 2 or min(shape) < 0 or shape[1] > range_max:
        raise ir.ShapeError(f"shape must be (rows, samples), with at most {range_max} samples, not {shape}")
    types = ir.TensorType(shape, np.dtype("int64")), ir.TensorType(shape[:1], np.dtype("int64"))
    # The data decide how many draws it takes, so it is a loop in Python.
    draw = ir.Callback(functools.partial(_draw, range_max, *shape), types)
    return list(draw.apply(ir.random_bits(context.next_key(), (4,))))
