"""Runs a program in the ways that its settings name, and compares each with the reference."""

import contextlib
import dataclasses
import os
import warnings
from unittest import mock

import hybrid_runtime
import numpy as np

from compiling import fenced
from hybrid import autograd, gluon, init, nd
from hybrid_codegen import compiled
from hybrid_codegen.costs import AVX2, EARLY_INTEL_AVX512, Costs
from hybrid_codegen.target import TARGET_NAMES, current_target, find_target, runs_here
from random_programs.expected import Expected, compare

COSTS = [Costs(), EARLY_INTEL_AVX512, AVX2]
_TARGETS = [name for name in TARGET_NAMES if runs_here(find_target(name))]
_LEARNING_RATE = 0.5


class _Block(gluon.HybridBlock):
    """A program with its own copies of the inputs, each beside a guard page."""

    def __init__(self, program):
        super().__init__()
        self.in_training = program.settings.training
        self.function, self.arrays, self.arguments = program.function(), {}, {}
        for name, given in program.inputs.items():
            array = nd.array(given.array, dtype=given.array.dtype)
            if given.is_parameter:
                request = "write" if given.has_gradient else "null"
                parameter = self.params.get(name, shape=array.shape, dtype=array.dtype, grad_req=request)
                setattr(self, name, parameter)
                parameter.initialize(init.Zero())
                parameter.set_data(array)
                array = parameter.data()
            else:
                self.arguments[name] = array
                if given.has_gradient:
                    array.attach_grad()
            # No public way in keeps the memory: `record` copies an array that is shared with NumPy.
            for guarded in (array, array.grad) if given.has_gradient else (array,):
                guarded._data = fenced(guarded._data, program.settings.guard_at_end)
            self.arrays[name] = array

    def hybrid_forward(self, F, *arguments, **parameters):
        named = dict(zip(self.arguments, arguments, strict=True)) | parameters
        return self.function(F, *(named[name] for name in self.arrays))


class _LastOutput(gluon.HybridBlock):
    def __init__(self, block):
        super().__init__()
        self.block = block

    def hybrid_forward(self, F, *arguments):
        return self.block(*arguments)[-1]


def _seeds(expected):
    return [nd.array(seed, dtype=seed.dtype) for seed in expected.seeds.values()]


def _inference(block, expected):
    """Parameters are folded and packed ahead of the call. The second call finds the memory that the first left."""
    block.hybridize()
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
    block.hybridize()
    return _eager(block, expected)


def _train_step(block, expected):
    """One plan that also updates the parameters in place."""
    trained = [name for name in expected.varying if name not in block.arguments]
    if not (trained and expected.seeds):
        return _recorded(block, expected)

    def loss(outputs, *seeds):
        terms = [(outputs[at] * seed).sum().astype("float64") for at, seed in zip(expected.seeds, seeds, strict=True)]
        return sum(terms[1:], terms[0])

    trainer = gluon.Trainer(block.collect_params(), "sgd", {"learning_rate": _LEARNING_RATE})
    step = gluon.TrainStep(block, loss, trainer, return_outputs=True, ignore_stale_grad=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "small updates vanish in float16")
        _, outputs = step(tuple(block.arguments.values()), tuple(_seeds(expected)), batch_size=1)
    updated = {name: expected.inputs[name] - expected.gradients[name] * _LEARNING_RATE for name in trained}
    return outputs, [(f"the updated {name}", block.arrays[name], value) for name, value in updated.items()]


WAYS = {"inference": _inference, "recorded": _recorded, "train_step": _train_step, "eager": _eager, "shared": _shared}


@contextlib.contextmanager
def _machine(settings):
    hybrid_runtime.set_num_threads(settings.threads)
    with mock.patch.dict(os.environ, HYBRID_TARGET=_TARGETS[settings.target % len(_TARGETS)]):
        target = dataclasses.replace(current_target(), cache_bytes=settings.cache_bytes, costs=COSTS[settings.costs])
        with mock.patch.object(compiled, "current_target", lambda: target):
            yield


def check(program):
    with np.errstate(all="ignore"):
        expected = Expected(program)
    for way in program.settings.ways:
        with _machine(program.settings), np.errstate(all="ignore"):
            outputs, others = WAYS[way](_Block(program), expected)
            for what, got, wanted in [*zip(program.outputs, outputs, expected.outputs, strict=True), *others]:
                compare(f"{way}: {what}", got.asnumpy(), wanted)
