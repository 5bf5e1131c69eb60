"""What the compiler decides for a few networks. Lower a budget that a change beats; raise one only for a reason."""

import itertools
from typing import NamedTuple

import hybrid_runtime
import pytest

import hybrid_ir as ir
from graph_helpers import chain
from hybrid import gluon, nd
from hybrid._jit.recording import trace
from hybrid.gluon import nn
from hybrid.gluon.model_zoo import vision
from hybrid_codegen import find_target
from hybrid_codegen.emit.function import emit_kernel
from hybrid_codegen.fingerprint import Fingerprint
from hybrid_codegen.module import Module
from hybrid_codegen.plan import KernelStep, LoopStep


class Encoder(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.project, self.mix, self.norm = nn.Dense(768), nn.Dense(256), nn.LayerNorm()
        self.feed = chain(nn.Dense(1024), nn.GELU(), nn.Dense(256))

    def hybrid_forward(self, F, x):
        query, key, value = F.split(self.project(x).reshape((-1, 12, 64)).transpose((1, 0, 2)), 3, axis=0)
        mixed = F.batch_dot(F.softmax(F.batch_dot(query, key, transpose_b=True) / 8), value)
        x = self.norm(x + self.mix(mixed.transpose((1, 0, 2)).reshape((-1, 256))))
        return x + self.feed(x)


NETWORKS = {
    "mlp": (lambda: chain(nn.Dense(256, "relu"), nn.Dense(128, "relu"), nn.Dense(10)), (1, 784)),
    "layer_norm": (lambda: chain(nn.GELU(), nn.LayerNorm()), (512, 768)),
    "encoder": (Encoder, (96, 256)),
    "lstm": (lambda: gluon.rnn.LSTM(128), (20, 8, 64)),
    "mobilenet": (vision.mobilenet0_5, (1, 3, 128, 128)),
    "resnet18": (vision.resnet18_v1, (16, 3, 64, 64)),
}


class Decisions(NamedTuple):
    kernels: int  # distinct ones, which LLVM must translate
    lines: int  # of their LLVM IR
    steps: int  # run in each call, with a loop's body counted once
    barriers: int  # of those, the ones that threads share
    arena_kilobytes: int


def lowered(name, training, target, expect=None):
    make, shape = NETWORKS[name]
    net = make()
    net.initialize()
    traced = trace(net, [nd.zeros(shape)], training).version
    graph, weights = traced.graph, traced.parameters
    if not training:
        return graph, Module(graph, find_target(target), len(weights), expect=expect)
    wanted = [at for at, x in enumerate(weights, len(graph.inputs) - len(weights)) if x.grad_req != "null"]
    graph = ir.differentiate(graph, wanted).graph
    return graph, Module(graph, find_target(target), forward_outputs=1, expect=expect)


def flattened(steps):
    return [inner for step in steps for inner in (flattened(step.steps) if isinstance(step, LoopStep) else [step])]


def decisions(name, training, target):
    _, module = lowered(name, training, target)
    steps = flattened([*module.forward.plan.steps, *module.backward.plan.steps])
    return Decisions(
        kernels=len(module.kernels),
        lines=sum(emit_kernel(kernel, module.target).count("\n") for kernel in module.kernels.values()),
        steps=len(steps),
        barriers=sum(isinstance(step, KernelStep) and step.threads > 1 for step in steps),
        arena_kilobytes=max(module.forward.arena_bytes, module.backward.arena_bytes) >> 10,
    )


# By network, whether it trains, and target: the most of each field of `Decisions`.
BUDGETS = {
    ("mlp", False, "x86-64-v3"): (5, 1000, 3, 1, 2),
    ("mlp", False, "x86-64-v4"): (5, 1300, 3, 1, 2),
    ("mlp", True, "x86-64-v4"): (9, 2800, 9, 3, 1),
    ("layer_norm", False, "x86-64-v3"): (1, 450, 1, 1, 13),
    ("layer_norm", False, "x86-64-v4"): (1, 450, 1, 1, 13),
    ("layer_norm", True, "x86-64-v4"): (4, 700, 5, 3, 7),
    ("encoder", False, "x86-64-v3"): (13, 3300, 11, 11, 698),
    ("encoder", False, "x86-64-v4"): (15, 4700, 12, 11, 860),
    ("encoder", True, "x86-64-v4"): (37, 10700, 42, 39, 1340),
    ("lstm", False, "x86-64-v3"): (11, 1400, 8, 4, 355),
    ("lstm", False, "x86-64-v4"): (10, 1700, 8, 3, 355),
    ("lstm", True, "x86-64-v4"): (22, 3300, 32, 10, 655),
    ("mobilenet", False, "x86-64-v3"): (37, 7700, 27, 26, 999),
    ("mobilenet", False, "x86-64-v4"): (39, 11000, 27, 25, 999),
    ("resnet18", False, "x86-64-v3"): (50, 12000, 59, 58, 7645),
    ("resnet18", False, "x86-64-v4"): (52, 14500, 57, 56, 7645),
    ("resnet18", True, "x86-64-v4"): (179, 40300, 471, 312, 25005),
}


@pytest.mark.parametrize(("name", "training", "target"), BUDGETS)
def test_a_network_stays_within_its_budget(name, training, target):
    budget, found = Decisions(*BUDGETS[name, training, target]), decisions(name, training, target)
    assert all(count <= most for count, most in zip(found, budget, strict=True)), f"{found} is over {budget}"


@pytest.mark.parametrize("name", ["layer_norm", "encoder", "mobilenet"])
def test_a_plan_is_the_same_for_any_number_of_threads(name):
    images, threads = set(), hybrid_runtime.num_threads()
    try:
        for count in 1, 3, 64:
            hybrid_runtime.set_num_threads(count)
            graph, module = lowered(name, False, "x86-64-v4")
            images.add(module.image(Fingerprint(graph)).encode())
    finally:
        hybrid_runtime.set_num_threads(threads)
    assert len(images) == 1


@pytest.mark.parametrize(("name", "training"), [("resnet18", False), ("resnet18", True), ("encoder", True)])
def test_most_kernels_are_foreseen_and_no_guess_changes_the_plan(name, training):
    guesses = []
    graph, module = lowered(name, training, "x86-64-v4", guesses.extend)
    guessed = {kernel.name for kernel in guesses}
    needed = {kernel.name for kernel in (*module.forward.kernels, *module.backward.kernels)}
    assert len(guessed & needed) >= 0.75 * len(needed) and len(guessed - needed) <= 0.1 * len(needed)
    plain_graph, plain = lowered(name, training, "x86-64-v4")
    assert module.image(Fingerprint(graph)).encode() == plain.image(Fingerprint(plain_graph)).encode()


def test_a_step_asks_for_threads_by_its_work():
    def threads(rows):
        x = ir.placeholder((rows, 64), "float32")
        (step,) = Module(ir.Graph([x], [ir.tanh(x)]), find_target("x86-64-v3")).forward.plan.steps
        return step.threads

    assert 1 == threads(4) < threads(64) < threads(256) < 64 <= threads(16384)


def test_kernels_that_differ_only_in_their_count_of_tasks_share_their_code():
    def names(rows):
        x = ir.placeholder((rows, 64), "float32")
        return set(Module(ir.Graph([x], [ir.tanh(x)]), find_target("x86-64-v3")).kernels)

    assert names(1) == names(7) == names(1000)


def test_an_epilogue_reads_a_transposed_operand_through_a_copy():
    x, w, other = (ir.placeholder(shape, "float32") for shape in [(100, 64), (64, 96), (96, 100)])
    module = Module(ir.Graph([x, other, w], [x @ w + other.mT]), find_target("x86-64-v4"), 1)
    assert [nest.kind for kernel in module.forward.kernels for nest in kernel.nests] == ["copy", "matmul"]


@pytest.mark.parametrize("after_product", [False, True])
def test_only_a_long_chain_is_interleaved_with_its_neighbours(after_product):
    def longest_run_of_divisions(function):
        x, w = ir.placeholder((96, 64), "float32"), ir.placeholder((64, 64), "float32")
        module = Module(ir.Graph([x, w], [function(x @ w if after_product else x)]), find_target("x86-64-v3"), 1)
        (kernel,) = module.forward.kernels
        runs = itertools.groupby("fdiv" in line for line in emit_kernel(kernel, module.target).splitlines())
        return max(len(list(run)) for divides, run in runs if divides)

    assert longest_run_of_divisions(ir.tanh) == 4
    assert longest_run_of_divisions(lambda x: x / (x + 1)) == 1
