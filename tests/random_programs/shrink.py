"""Makes a failing program smaller for as long as it still fails."""

from dataclasses import replace

from random_programs.program import Input

_MAX_TRIALS = 80


def shrink(program, still_fails):
    tried = {str(program)}
    while True:
        for smaller in (simpler.pruned() for simpler in _simplifications(program)):
            if len(tried) > _MAX_TRIALS:
                return program
            if str(smaller) not in tried:
                tried.add(str(smaller))
                if still_fails(smaller):
                    program = smaller
                    break
        else:
            return program


def _simplifications(program):
    for way in program.settings.ways:
        yield replace(program, settings=replace(program.settings, ways=(way,), varying=()))
    for way in program.settings.varying:
        yield replace(program, settings=replace(program.settings, ways=(), varying=(way,)))
    for name in dict.fromkeys(name for statement in program.statements for name in statement.targets):
        if program.outputs == (name,):
            break
        if name in program.samples:
            yield replace(program, outputs=(name,), seeded=frozenset([name]))
    for at in range(len(program.outputs) if len(program.outputs) > 1 else 0):
        yield replace(program, outputs=program.outputs[:at] + program.outputs[at + 1 :])
    for statement in _all(program.statements):
        if all(name in program.samples for name in statement.targets):
            yield _as_inputs(program, statement)


def _all(statements):
    for statement in reversed(statements):
        yield statement
        for body in statement.bodies:
            yield from _all(body.statements)


def _as_inputs(program, dropped):
    """With inputs, of the same names and values, in place of what `dropped` computes."""

    def without(statements):
        return tuple(
            replace(x, bodies=tuple(replace(body, statements=without(body.statements)) for body in x.bodies))
            for x in statements
            if x is not dropped
        )

    samples = {name: program.samples[name] for name in dropped.targets}
    inputs = {name: Input(array, False, array.dtype.kind == "f") for name, array in samples.items()}
    return replace(program, inputs=program.inputs | inputs, statements=without(program.statements))
