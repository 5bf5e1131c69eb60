"""Other sizes for a program's arguments, hints that have nothing to do with them, and inputs of those sizes."""

import math
from dataclasses import replace

import numpy as np

import hybrid_ir as ir
from hybrid_ir import polynomials

# Around the edges of vectors and of tiles. The last are past strips, cache blocks and the length of one sum.
_SIZES = (1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 23, 24, 25, 31, 32, 33, 47, 49, 63, 65, 97, 129)
_LONG = (255, 257, 300, 513, 700, 1025, 2100, 4097, 9001)
_HINTS = (8, 8, 9, 14, 16, 28, 33, 56, 64, 100, 128, 300, 1000, 5000)
_MAX_HINTED = 30_000_000  # elements in an argument
_CALLS, _TRIALS = 6, 40
# The reference's time grows with both.
_MAX_ELEMENTS, _MAX_STEPS = 40_000, 12


def every_axis(arrays):
    """The argument `dynamic` that gives each axis a name of its own. The guards then say which are equal."""
    names = [f"data{at}" for at in range(len(arrays))] if len(arrays) > 1 else ["data"]
    pairs = zip(names, arrays, strict=True)
    return {name: {axis: f"{name}_{axis}" for axis in range(array.ndim)} for name, array in pairs}


def with_data_as_arguments(program, numbers):
    """A parameter fixes every axis that meets one of its own, so few but the weights stay parameters."""

    def changed(given):
        is_weight = given.role in ("weight", "headroom", "statistic")
        return replace(given, is_parameter=numbers.random() < (0.85 if is_weight else 0.1 * given.is_parameter))

    return replace(program, inputs={name: changed(given) for name, given in program.inputs.items()}).pruned()


def hints(program, numbers):
    """A stand-in for `versions.hint`. Axes of one extent get one hint, since they may well be one size."""
    shapes = [given.array.shape for given in program.inputs.values() if not given.is_parameter]
    drawn = {extent: int(numbers.choice(_HINTS)) for shape in shapes for extent in shape}
    for shape in shapes:
        while math.prod(drawn[extent] for extent in shape) > _MAX_HINTED:
            drawn[max(shape, key=drawn.get)] //= 2
    return lambda largest: drawn.get(largest, 8)


def admitted(sizes, graph, numbers):
    """A few values of `sizes` that pass the guards. One call has a long size, one mostly ones, and one a 0."""
    first = tuple(size.value for size in sizes.declared)
    limits = [max(x) for x in zip(_work(graph, first), (_MAX_ELEMENTS, _MAX_STEPS), strict=True)]
    seen = {first}
    for call in range(_CALLS):
        for trial in range(_TRIALS):
            # Later trials change less, and stay smaller.
            share, choices = 1 - trial / _TRIALS, _SIZES[: max(len(_SIZES) - trial, 6)]
            choices = (1,) if call == 1 else choices
            values = [int(numbers.choice(choices)) if numbers.random() < share else value for value in first]
            if call in (0, _CALLS - 1):
                values[numbers.integers(len(values))] = 0 if call else int(numbers.choice(_LONG))
            values = _repaired(sizes, values, first)
            if not values or values in seen or (call == 0 and trial < _TRIALS - 10 and max(values) < _LONG[0]):
                continue
            if call == _CALLS - 1 and trial < _TRIALS - 10 and min(values):
                continue
            if all(work <= limit for work, limit in zip(_work(graph, values), limits, strict=True)):
                seen.add(values)
                yield values
                break


def _repaired(sizes, values, first):
    """`values`, changed until no guard fails, or None. An equality is solved for its last size if it can be."""
    for _ in range(3 * len(values)):
        if not (guard := sizes.failed_guard(values)):
            return tuple(values) if min(values) >= 0 else None
        known = dict(zip(sizes.names, values, strict=True))
        lone = [at for at, name in enumerate(sizes.names) if abs(guard.polynomial.get((name,), 0)) == 1]
        if lone and guard.relation != "!=":
            sign = guard.polynomial[sizes.names[lone[-1]],]
            values[lone[-1]] -= sign * polynomials.evaluate(guard.polynomial, known)
        else:
            for name in polynomials.sizes_in(guard.polynomial):
                values[sizes.names.index(name)] = first[sizes.names.index(name)]
    return None


def _work(graph, values):
    """The elements of the largest tensor and the steps of the longest loop. No axis counts as empty."""

    def at(extent):
        return max(extent.at(values) if ir.varies(extent) else extent, 1)

    tensors = [*graph.inputs, *(result for node in graph.nodes for result in node.results)]
    loops = [node.primitive for node in graph.nodes if isinstance(node.primitive, ir.Scan)]
    elements = max(math.prod(map(at, tensor.shape)) for tensor in tensors)
    inner = [_work(loop.body, values) for loop in loops]
    steps = [at(loop.length) * steps for loop, (_, steps) in zip(loops, inner, strict=True)]
    return max([elements, *(elements for elements, _ in inner)]), max(steps, default=1)


def resized(program, shapes, numbers):
    """With new inputs where `shapes` gives another shape."""

    def filled(given, shape):
        old = given.array
        if shape == old.shape:
            return given
        if given.role == "headroom":  # which codes this small have in any order
            return replace(given, array=numbers.choice(old.ravel(), shape).clip(-16, 16))
        if old.dtype.kind != "f" or given.role in ("index", "statistic"):
            return replace(given, array=numbers.choice(old.ravel(), shape))
        array = numbers.standard_normal(shape)
        if given.role == "weight":
            array *= math.sqrt(np.square(old, dtype="float64").mean())
        elif (old * 4 % 1 == 0).all():
            array = np.round(array * 4) / 4
        return replace(given, array=array.astype(old.dtype))

    return replace(program, inputs=program.inputs | {x: filled(program.inputs[x], shapes[x]) for x in shapes})
