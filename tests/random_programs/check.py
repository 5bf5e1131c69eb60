"""Runs a program in the ways that its settings name, and compares each with the reference."""

import contextlib
import dataclasses
import warnings
from unittest import mock

import hybrid_runtime
import numpy as np
import pytest

import narrow_instructions
from compiling import fenced
from hybrid import autograd, gluon, init, nd
from hybrid._exec import backends, versions
from hybrid.base import MXNetError
from hybrid_codegen import compiled
from hybrid_codegen.costs import AVX2, EARLY_INTEL_AVX512, Costs
from hybrid_codegen.target import NARROW_TARGET_NAMES, TARGET_NAMES, find_target, runs_here
from random_programs import resizing
from random_programs.expected import Expected, Mismatch, compare, seed_for
from random_programs.extended import Extended
from random_programs.reference.bounded import Bounded, Undecided

# In one set, small arrays are treated as large ones are, so that they reach what only those would.
_AS_IF_LARGE = {
    "attention_keys": 16,
    "attention_vectors": 1,
    "attention_reuse_worth_copying": 2,
    "crowding_keys": 4,
    "crowding_values": 8,
    "worth_lodging": 1,
    "outer_product_steps": 4,
    "outer_product_row": 2,
    "outer_product_band": 6,
    "outer_product_rows": 32,
    "outer_product_columns": 32,
    "update_worth_joining": 1,
    "update_worth_interleaving": 1,
    "streamed_share": 0,
    "streamed_row_bytes": 8,
    "band_steps": 2,
    "band_steps_per_row": 0,
    "streaming_tasks": 2,
    "result_over_windows": 0,
    "gathered_copy": 0,
    "worth_a_packer": 0,
    "lone_row_share": 0,
    "tiles_in_an_image": 1,
}
# Another has short blocks of queries whose last leaves vectors idle, and one row on weights that NumPy packs.
_UNEVEN = {"attention_vectors": 2, "attention_block_overhead": 100, "lone_row_share": 0, "tiles_in_an_image": 0}
COSTS = [Costs(), dataclasses.replace(EARLY_INTEL_AVX512, **_AS_IF_LARGE), AVX2, Costs(**_UNEVEN)]
_TARGETS = [name for name in TARGET_NAMES if runs_here(find_target(name))]
_EMULATED = [name for name, (base, *_) in narrow_instructions.EMULATED.items() if runs_here(find_target(base))]
_NARROW_TARGETS = [*_TARGETS, *(name for name in NARROW_TARGET_NAMES if runs_here(find_target(name))), *_EMULATED]
_LEARNING_RATE = 0.5
# For the interpreter's results, by the size of a float: a share of the largest element.
_TOLERANCES = {2: 3e-2, 4: 1e-3, 8: 1e-9}


class _Block(gluon.HybridBlock):
    """A program with its own copies of the inputs, each beside a guard page."""

    def __init__(self, program, varies=False):
        super().__init__()
        self.in_training, self.varies = program.settings.training, varies
        self.function, self.arrays, self.arguments = program.function(), {}, {}
        self.steps = []  # its TrainStep, once it has one
        has_sparse_lookup = "sparse_grad=True" in program.source
        for name, given in program.inputs.items():
            if given.is_parameter:
                request = "write" if given.has_gradient else "null"
                options = {"grad_req": request, "grad_stype": "row_sparse" if has_sparse_lookup else "default"}
                parameter = self.params.get(name, shape=given.array.shape, dtype=given.array.dtype, **options)
                setattr(self, name, parameter)
                parameter.initialize(init.Zero())
        self.load(program)

    def load(self, program):
        """Take the inputs of `program`, whose arguments may have any shapes."""
        for name, given in program.inputs.items():
            array = nd.array(given.array, dtype=given.array.dtype)
            if given.is_parameter:
                parameter = getattr(self, name)
                parameter.set_data(array)
                parameter.zero_grad()
                array = parameter.data()
            else:
                self.arguments[name] = array
                if given.has_gradient:
                    array.attach_grad()
            # No public way in keeps the memory: `record` copies an array that is shared with NumPy.
            for guarded in (array, array.grad) if given.has_gradient else (array,):
                guarded._data = fenced(guarded._data, program.settings.guard_at_end)
                if guarded._rows:
                    guarded._rows._table = guarded._data
            self.arrays[name] = array

    def dynamic(self, arrays):
        """The setting of `hybridize` for a call on `arrays`."""
        return resizing.every_axis(arrays) if self.varies else None

    def compile(self):
        self.hybridize(clear=False, dynamic=self.dynamic(self.arguments.values()))

    def hybrid_forward(self, F, *arguments, **parameters):
        named = dict(zip(self.arguments, arguments, strict=True)) | parameters
        return self.function(Extended(F), *(named[name] for name in self.arrays))


class _LastOutput(gluon.HybridBlock):
    def __init__(self, block):
        super().__init__()
        self.block = block

    def hybrid_forward(self, F, *arguments):
        return self.block(*arguments)[-1]


class _WithLoss(gluon.HybridBlock):
    """After the block's arguments it takes a seed for the output at each of `seeded`."""

    def __init__(self, block, seeded):
        super().__init__()
        self.block, self.seeded = block, list(seeded)

    def hybrid_forward(self, F, *arrays):
        outputs, seeds = self.block(*arrays[: -len(self.seeded)]), arrays[-len(self.seeded) :]
        terms = [(outputs[at] * seed).sum().astype("float64") for at, seed in zip(self.seeded, seeds, strict=True)]
        return [sum(terms[1:], terms[0]), *outputs]


def _seeds(expected):
    return [nd.array(seed, dtype=seed.dtype) for seed in expected.seeds.values()]


def _inference(block, expected):
    """Parameters are folded and packed ahead of the call. The second call finds the memory that the first left."""
    block.compile()
    with autograd.pause(train_mode=block.in_training):
        block(*block.arguments.values())
        return block(*block.arguments.values()), []


def _shared(block, expected):
    """Another program, for the last output alone, has packed what it needs of the parameters, and still holds it."""
    last = _LastOutput(block)
    last.hybridize()
    with autograd.pause(train_mode=block.in_training):
        alone = last(*block.arguments.values())
    return _inference(block, expected)[0], [("the last output alone", alone, expected.outputs[-1])]


def _eager(block, expected):
    with autograd.record(train_mode=block.in_training):
        outputs = block(*block.arguments.values())
    if expected.seeds:
        autograd.backward([outputs[at] for at in expected.seeds], _seeds(expected))
    return outputs, [(f"the gradient of {x}", block.arrays[x].grad, grad) for x, grad in expected.gradients.items()]


def _recorded(block, expected):
    block.compile()
    return _eager(block, expected)


def _train_step(block, expected):
    """One plan that also updates the parameters in place."""
    trained = [name for name in expected.varying if name not in block.arguments]
    if not (trained and expected.seeds):
        return _recorded(block, expected)
    arrays = (*block.arguments.values(), *_seeds(expected))
    if not block.steps:
        net = _WithLoss(block, expected.seeds)
        net.hybridize(dynamic=block.dynamic(arrays))
        trainer = gluon.Trainer(block.collect_params(), "sgd", {"learning_rate": _LEARNING_RATE})
        block.steps.append(gluon.TrainStep(net, None, trainer, ignore_stale_grad=True))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "small updates vanish in float16")
        _, *outputs = block.steps[0](arrays, batch_size=1)
    updated = {name: expected.inputs[name] - expected.gradients[name] * _LEARNING_RATE for name in trained}
    return outputs, [(f"the updated {name}", block.arrays[name], value) for name, value in updated.items()]


WAYS = {"inference": _inference, "recorded": _recorded, "train_step": _train_step, "eager": _eager, "shared": _shared}


@contextlib.contextmanager
def _machine(settings):
    hybrid_runtime.set_num_threads(settings.threads)
    names = _NARROW_TARGETS if settings.is_narrow else _TARGETS
    name = names[settings.target % len(names)]
    with pytest.MonkeyPatch.context() as patch:
        if name in _EMULATED:
            narrow_instructions.emulate(patch, name)
        else:
            patch.setenv("HYBRID_TARGET", name)
        target = compiled.current_target()
        target = dataclasses.replace(target, cache_bytes=settings.cache_bytes, costs=COSTS[settings.costs])
        patch.setattr(compiled, "current_target", lambda: target)
        yield


class _Interpreted:
    """As `Expected`, from the graph for these shapes alone. The reference does not take every empty array."""

    def __init__(self, program, seeded):
        self.inputs = {name: Bounded(given.array, given.array.dtype) for name, given in program.inputs.items()}
        self.varying = [name for name, given in program.inputs.items() if given.has_gradient]
        block = _Block(program)
        block.compile()
        with mock.patch.object(backends, "COMPILED", backends.INTERPRETED):
            with autograd.record(train_mode=block.in_training):
                outputs = block(*block.arguments.values())
            self.outputs = list(map(self._roughly, outputs))
            self.seeds = {at: seed_for(at, self.outputs[at]) for at in seeded}
            if seeded:
                autograd.backward([outputs[at] for at in seeded], _seeds(self))
        self.gradients = {name: self._roughly(block.arrays[name].grad) for name in self.varying}

    def _roughly(self, array):
        array = array.asnumpy()
        if array.dtype.kind != "f":
            return Bounded(array, array.dtype)
        floats = [x.dtype for x in (array, *self.inputs.values()) if x.dtype.kind == "f"]
        largest = float(abs(array[np.isfinite(array)]).max(initial=1))
        return Bounded(array, array.dtype, largest * _TOLERANCES[min(dtype.itemsize for dtype in floats)])


def _run(way, block, program, expected, label):
    outputs, others = WAYS[way](block, expected)
    for what, got, wanted in [*zip(program.outputs, outputs, expected.outputs, strict=True), *others]:
        compare(f"{label}: {what}", got.asnumpy(), wanted)


def _expected_at_other_sizes(program, seeded):
    """None if the new values leave no single right answer, or hold an index that is out of range."""
    has_empty_input = not all(given.array.size for given in program.inputs.values())
    try:
        if has_empty_input:
            _Interpreted(program, ())  # it refuses a wrong index even for an empty result, which NumPy lets pass
        with contextlib.suppress(ValueError, ZeroDivisionError):
            expected = Expected(program)
            assert expected.gradients is not None
            return expected
        return _Interpreted(program, seeded)
    except Undecided:
        return None
    except MXNetError:
        # To `F.full` in a trace of fixed shapes, an extent of 0 is an unknown one, as in MXNet.
        if has_empty_input and "F.full" in program.source:
            return None
        raise
    except IndexError as error:
        if "out of bounds" in str(error):
            return None
        raise


def _check_sizes(way, program, first):
    """Compile once with every axis named, and run at other sizes that the guards admit."""
    numbers = np.random.default_rng(program.settings.sizes_seed)
    program = resizing.with_data_as_arguments(program, numbers)
    block = _Block(program, varies=True)
    with mock.patch.object(versions, "hint", resizing.hints(program, numbers)):
        _run(way, block, program, first, f"{way} for every size")
    cache = (block.steps[0] if block.steps else block)._cache
    (((*_, recipe), version),) = cache.programs.items()
    if recipe.refusal:
        raise Mismatch(f"{way}: there is no graph for every size: {recipe.refusal}")
    if not version.sizes:
        return
    with mock.patch.object(compiled, "build", side_effect=Mismatch("it was compiled again")):
        for values in resizing.admitted(version.sizes, version.traced.graph, numbers):
            shapes = recipe.shapes_at(values)
            other = resizing.resized(program, dict(zip(block.arguments, shapes, strict=False)), numbers)
            if not (expected := _expected_at_other_sizes(other, first.seeds)):
                continue
            # A step is built for the outputs that its loss uses, and takes their seeds as arguments.
            seeds = [(at, seed.shape) for at, seed in expected.seeds.items()]
            if block.steps and seeds != list(zip(first.seeds, shapes[len(block.arguments) :], strict=True)):
                continue
            if way == "train_step" and bool(first.seeds) != bool(expected.seeds):
                continue
            block.load(other)
            _run(way, block, other, expected, f"{way} at {shapes} with hints {[size.hint for size in recipe.named]}")
            if len(cache.programs) > 1:
                raise Mismatch(f"{way}: the guards admit {shapes}, but it was traced again")


def check(program):
    with _machine(program.settings), np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.filterwarnings("error", ".* is compiled for each shape")
        expected = Expected(program)
        for way in program.settings.ways:
            _run(way, _Block(program), program, expected, way)
        for way in program.settings.varying:
            _check_sizes(way, program, expected)
