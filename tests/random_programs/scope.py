"""A function while it is being written. The reference runs each statement at once, so its types are known."""

import itertools
import math
import random
from typing import NamedTuple

import numpy as np

from random_programs.program import Input, Statement, listed
from random_programs.reference import operators
from random_programs.reference.bounded import Bounded, Undecided

FLOATS = ("float32", "float64", "float16")
INTEGERS = ("int32", "int64", "int8", "uint8", "int16", "uint16", "uint32", "uint64")
DTYPES = (*FLOATS, *INTEGERS, "bool")
# Around the vector widths, so that kernels have tails.
EXTENTS = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 67)
_MAX_RANK = 5
# Beyond this, float16 gradients overflow and everything else saturates.
_MAX_MAGNITUDE = 200
# A value whose bound is a larger share of it would check too little.
_MAX_LOOSENESS = 0.03


class Unfit(Exception):
    """The step does not apply here, and another is drawn."""


def require(condition):
    if not condition:
        raise Unfit


class Variable(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str

    def __str__(self):
        return self.name

    @property
    def size(self):
        return math.prod(self.shape)

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def is_float(self):
        return self.dtype in FLOATS


class Draft:
    """What all the scopes of one program share. `steps` maps each step function to its weight."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.inputs, self.samples, self.serials = {}, {}, itertools.count()
        self.training = self.random.random() < 0.6
        self.steps, self.max_size, self.extents = {}, 0, EXTENTS


class Scope:
    """Later steps draw their operands from `visible`. `hazards` may be infinite or NaN, and no loss may use them."""

    def __init__(self, draft, outer=None):
        self.draft, self.random = draft, draft.random
        self.depth = outer.depth + 1 if outer else 0
        self.values = dict(outer.values) if outer else {"F": operators}
        self.visible = list(outer.visible) if outer else []
        self.statements, self.hazards = [], []
        self.layer_prefix = ""  # of the names of products and convolutions, which gives their precision

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def extent(self):
        return self.pick(*self.draft.extents)

    def spell(self, shape, *models):
        """`shape` as source. Most extents are read from `models` or from other values, so that they can vary."""

        def spelled(extent):
            sources = [*models, *reversed(self.visible)]
            reads = (f"{x}.shape[{axis}]" for x in sources for axis in range(x.ndim) if x.shape[axis] == extent)
            return next(reads, str(extent)) if extent > 1 and self.chance(0.9) else str(extent)

        return f"({', '.join(map(spelled, shape))}{',' * (len(shape) == 1)})"

    def name(self, letter="v"):
        return f"{letter}{next(self.draft.serials)}"

    def bind(self, name, value):
        self.values[name] = value
        return Variable(name, value.shape, value.dtype.name)

    def given(self, array, differentiable=True, role="index"):
        """A new input that holds `array`."""
        require(array.size <= 2 * self.draft.max_size)
        name, has_gradient = self.name("x"), differentiable and array.dtype.kind == "f" and self.chance(0.8)
        self.draft.inputs[name] = Input(array, self.chance(0.6), has_gradient, role)
        return self.bind(name, Bounded(array, array.dtype))

    def fresh(self, shape, dtype):
        """A new input. Some floats are on a grid, where ties and exact results are common."""
        require(math.prod(shape) <= self.draft.max_size)
        numbers = self.draft.numbers
        if dtype in FLOATS:
            array = numbers.standard_normal(shape)
            array = np.round(array * 4) / 4 if self.chance(0.3) else array
        elif dtype == "bool":
            array = numbers.integers(0, 2, shape)
        elif self.chance(0.3):
            array = numbers.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        else:
            array = numbers.integers(0 if dtype.startswith("u") else -9, 10, shape)
        return self.given(array.astype(dtype), role="data")

    def weight(self, shape, dtype, terms=1):
        """A new input of random signs, which keeps a sum of so many `terms` near 1."""
        require(math.prod(shape) <= 2 * self.draft.max_size)
        return self.given((self.draft.numbers.standard_normal(shape) / math.sqrt(terms)).astype(dtype), role="weight")

    def partner(self, shape, dtype):
        """An earlier value of that type, a constant or a new input."""
        alike = [x for x in self.visible if (x.shape, x.dtype) == (shape, dtype)]
        if alike and self.chance(0.6):
            return self.pick(*alike)
        if self.chance(0.1):
            return self.let(f"F.full({self.spell(shape)}, {self.number(dtype)}, dtype={dtype!r})")
        return self.fresh(shape, dtype)

    def number(self, dtype):
        """One that `dtype` holds exactly."""
        if dtype in FLOATS:
            return self.pick(0, 1, 2, -1, 0.5, -1.5, 0.25, 3)
        return self.pick(0, 1, *(() if dtype == "bool" else (2, 3, 7) if dtype.startswith("u") else (2, 3, -1, -5)))

    def let(self, expression, hazard=False):
        name = self.name()
        return self.run(Statement((name,), f"{name} = {expression}"), {name} if hazard else ())[0]

    def let_several(self, count, expression, bodies=()):
        names = tuple(self.name() for _ in range(count))
        return self.run(Statement(names, f"{listed(names)} = {expression}", bodies))

    def run(self, statement, hazards=()):
        """Add `statement`, if what it gives is fit to build on. `hazards` names results that need not be finite."""
        for name in statement.names - self.values.keys():
            if given := self.draft.inputs.get(name):
                self.bind(name, Bounded(given.array, given.array.dtype))
        exec("\n".join(statement.lines()), self.values)
        for name in statement.targets:
            value = self.values[name]
            require(0 < value.size <= self.draft.max_size and value.ndim <= _MAX_RANK)
            if value.is_float and name not in hazards:
                largest = abs(value.value).max()
                require(largest <= _MAX_MAGNITUDE and value.error.max() <= _MAX_LOOSENESS * largest)
            if name not in hazards:
                self.draft.samples[name] = value.value.astype(value.dtype)
        self.statements.append(statement)
        return [self.bind(name, self.values[name]) for name in statement.targets]

    def grow(self, count):
        """Take `count` random steps, most of them from the latest value."""
        steps, weights = list(self.draft.steps), list(self.draft.steps.values())
        for _ in range(count * 20):
            source = self.visible[-1] if self.chance(0.75) else self.pick(*self.visible)
            statements, hazards = len(self.statements), len(self.hazards)
            try:
                results = self.random.choices(steps, weights)[0](self, source)
            except (Unfit, Undecided):
                del self.statements[statements:], self.hazards[hazards:]
                continue
            self.visible += [results] if isinstance(results, Variable) else results
            count -= 1
            if not count:
                break

    def cast(self, x, dtype):
        if x.dtype == dtype:
            return x
        # What gradient integer arithmetic has is left open.
        source = f"F.BlockGrad({x})" if x.is_float and dtype not in FLOATS else x
        return self.let(f"{source}.astype({dtype!r})")

    def conform(self, x, shape, dtype):
        """`x`, repeated or cut to `shape`, in `dtype`."""
        size, spelled = math.prod(shape), self.spell(shape)
        if x.size != size:
            product = spelled.strip("(,)").replace(",", " *")
            x = self.let(f"F.tile(F.reshape({x}, (-1,)), ({-(-size // x.size)},))[:{product}]")
        return self.cast(x if x.shape == shape else self.let(f"F.reshape({x}, {spelled})"), dtype)
