"""What the reference says of a program, and the comparison with it."""

import functools

import numpy as np

from random_programs.reference import operators, tape
from random_programs.reference.bounded import Bounded


class Mismatch(AssertionError):
    pass


class Expected:
    """`seeds` maps the position of each output that the loss uses to its gradient."""

    def __init__(self, program):
        self.inputs = {name: Bounded(given.array, given.array.dtype) for name, given in program.inputs.items()}
        self.varying = [name for name, given in program.inputs.items() if given.has_gradient]
        for name in self.varying:
            self.inputs[name].tracked = True
        self.outputs = program.function()(operators, *self.inputs.values())
        self.seeds = {
            at: seed_for(int(name[1:]), output)
            for at, (name, output) in enumerate(zip(program.outputs, self.outputs, strict=True))
            if name in program.seeded and output.tracked
        }

    @functools.cached_property
    def gradients(self):
        seeds = [Bounded(seed, seed.dtype) for seed in self.seeds.values()]
        found = tape.gradients([self.outputs[at] for at in self.seeds], seeds, [self.inputs[x] for x in self.varying])
        return dict(zip(self.varying, found, strict=True))


def seed_for(number, output):
    """Each element is far from 0, so that none can be lost unseen."""
    numbers = np.random.default_rng(number)
    return (numbers.integers(8, 25, output.shape) / 16 * numbers.choice((-1, 1), output.shape)).astype(output.dtype)


def compare(what, got, wanted):
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        raise Mismatch(f"{what} is {got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}")
    if wanted.is_float:
        wrong = np.isfinite(wanted.value + wanted.error) & ~(abs(got - wanted.value) <= wanted.error)
    else:
        wrong = got != wanted.value
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise Mismatch(
            f"{what} is wrong in {wrong.sum()} of {wrong.size} elements: "
            f"{got[at]} at {at}, not {wanted.value[at]} ± {wanted.error[at]:.2g}"
        )
