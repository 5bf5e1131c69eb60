"""A program: Python source over `F`, in statements that can be dropped one by one, and how to run it."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

_NAME = re.compile(r"\b[xv]\d+\b")


@dataclass(frozen=True)
class Input:
    """`role` says how to fill it at another size, and whether it stays a parameter while sizes vary."""

    array: np.ndarray
    is_parameter: bool
    has_gradient: bool
    role: Literal["data", "index", "weight", "headroom", "statistic"] = "index"


@dataclass(frozen=True)
class Body:
    """The function of a loop or a branch."""

    header: tuple[str, ...]
    statements: tuple["Statement", ...]
    result: str

    def lines(self):
        inner = [*self.header[1:], *(line for x in self.statements for line in x.lines()), f"return {self.result}"]
        return [self.header[0], *(f"    {line}" for line in inner)]


@dataclass(frozen=True)
class Statement:
    targets: tuple[str, ...]
    text: str
    bodies: tuple[Body, ...] = ()

    def lines(self):
        return [*(line for body in self.bodies for line in body.lines()), *self.text.splitlines()]

    @property
    def names(self):
        return names_in("\n".join(self.lines()))


@dataclass(frozen=True)
class Settings:
    """`ways` are keys of `check.WAYS`. `target` counts among those that the processor runs.

    The `varying` ways compile once for every size. `sizes_seed` draws their hints and the sizes that they run.
    """

    ways: tuple[str, ...]
    training: bool
    target: int
    threads: int
    cache_bytes: int
    guard_at_end: bool
    costs: int = 0  # counts among `check.COSTS`
    varying: tuple[str, ...] = ()
    sizes_seed: int = 0
    is_narrow: bool = False  # then `target` also counts those for narrow products, real or emulated


@dataclass(frozen=True)
class Program:
    """The loss uses the `seeded` outputs. `samples` holds a value that each result, bar the hazards, may have."""

    inputs: dict[str, Input]
    statements: tuple[Statement, ...]
    outputs: tuple[str, ...]
    seeded: frozenset[str]
    settings: Settings
    samples: dict[str, np.ndarray]

    @property
    def source(self):
        header = f"def program({', '.join(['F', *self.inputs])}):"
        return "\n".join(Body((header,), self.statements, listed(self.outputs)).lines())

    def function(self):
        scope = {}
        exec(self.source, scope)
        return scope["program"]

    def pruned(self):
        """Without the statements and inputs that no output needs."""
        statements, needed = needed_by(self.statements, set(self.outputs))
        inputs = {name: given for name, given in self.inputs.items() if name in needed}
        if all(given.is_parameter for given in inputs.values()):
            # A block needs an argument.
            first = next(iter(inputs or self.inputs))
            inputs[first] = replace(self.inputs[first], is_parameter=False)
        return replace(self, inputs=inputs, statements=statements)

    def __str__(self):
        lines = [f"# {self.settings}"]
        for name, given in self.inputs.items():
            role = ("parameter" if given.is_parameter else "argument") + " with a gradient" * given.has_gradient
            content = f" = {given.array.tolist()}" if given.array.size <= 8 else ""
            lines.append(f"# {name}: {role}, {given.array.dtype} {given.array.shape}{content}")
        return "\n".join(
            [*lines, self.source, f"# The loss uses {listed(x for x in self.outputs if x in self.seeded)}."]
        )


def listed(names):
    return f"[{', '.join(names)}]"


def names_in(text):
    return set(_NAME.findall(text))


def needed_by(statements, needed):
    """The statements that the names `needed` depend on, and all the names in them."""
    kept = []
    for statement in reversed(statements):
        if needed.intersection(statement.targets):
            bodies = [replace(x, statements=needed_by(x.statements, names_in(x.result))[0]) for x in statement.bodies]
            kept.append(replace(statement, bodies=tuple(bodies)))
            needed = needed | kept[-1].names
    return tuple(reversed(kept)), needed
