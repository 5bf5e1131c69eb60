"""Reverse-mode differentiation of bounded arrays. What the outputs do not use is never visited."""

import heapq

import numpy as np

from random_programs.reference.bounded import Bounded, rounded, rounding


def gradients(outputs, seeds, inputs):
    waiting, parts, found = [], {}, {}

    def send(array, grad):
        if array not in parts:
            heapq.heappush(waiting, (-array.serial, array))
        parts.setdefault(array, []).append(grad)

    for output, seed in zip(outputs, seeds, strict=True):
        send(output, seed)
    while waiting:
        _, array = heapq.heappop(waiting)
        grad = _sum(parts.pop(array))
        if not array.sources:
            found[array] = grad
        for operand, rule in array.sources:
            send(operand, rule(grad))
    return [found[x] if x in found else Bounded(np.zeros(x.shape), x.dtype) for x in inputs]


def _sum(parts):
    """In any order, rounding after each term."""
    if len(parts) == 1:
        return parts[0]
    dtype = parts[0].dtype
    error = sum(part.error + abs(part.value) * rounding(dtype) * len(parts) / 2 for part in parts)
    return rounded(sum(part.value for part in parts), error, dtype)
