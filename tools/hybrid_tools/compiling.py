"""`compile`, `explain` and `profile`, which all start from a graph file and its weights."""

import re
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hybrid._base.errors import printable
from hybrid._inspect.estimate import IGNORED
from hybrid._inspect.introspect import explain_inference, profile_inference
from hybrid._jit import reasons
from hybrid._jit.inference import Inference
from hybrid.base import MXNetError
from hybrid.deploy._compile import write_model
from hybrid.deploy._guards import limits
from hybrid_ir import Array, TensorType, present, replace_extents
from hybrid_tools.array_files import read_named
from hybrid_tools.graphs import GraphFile, Lowered, some
from hybrid_tools.inputs import Input, parse_inputs, parse_one_signature
from hybrid_tools.report import Report


def compile_graph(arguments: Namespace) -> None:
    signatures = parse_inputs(arguments.input)
    if any(path and path.resolve() == arguments.output.resolve() for path in (arguments.graph, arguments.params)):
        raise MXNetError(f"the output {arguments.output} would overwrite one of the files that it is made from")
    file, weights = GraphFile(arguments.graph), read_weights(arguments.params)
    inferences = [_inference(file, inputs, weights) for inputs in signatures]
    write_model(inferences, arguments.output, arguments.target, arguments.cc)
    for limit in limits(inferences):
        print(printable(f"{arguments.output} takes only sizes for which {limit}"))


def explain_graph(arguments: Namespace) -> None:
    inference = _example(arguments)
    text = explain_inference(inference, arguments.view, arguments.target)
    if inference.sizes and arguments.view in ("ir", "fusion"):
        text = reasons.for_version(inference.sizes, [size.value for size in inference.sizes.declared], "") + text
    for line in text.split("\n"):
        print(printable(line.expandtabs()))


def profile_graph(arguments: Namespace) -> None:
    inference = _example(arguments)
    inputs = [_made_up(replace_extents(tensor.type, present)) for tensor in inference.inputs]
    profile = profile_inference(
        inference,
        inputs,
        arguments.repeats,
        arguments.threads,
        [x.value for x in inference.sizes.declared] if inference.sizes else (),
    )
    kernels = [{**kernel._asdict(), "gflops": kernel.gflops} for kernel in profile.kernels]
    data: dict[str, Any] = {"kernels": kernels, "seconds": profile.seconds}
    if estimate := profile.estimate:
        totals = ("threads", "speedup", "seconds", "one_thread_seconds", "barrier_seconds")
        data["estimate"] = {name: getattr(estimate, name) for name in totals}
        data["estimate"] |= {"ignores": IGNORED, "kernels": [kernel._asdict() for kernel in estimate.kernels]}
    Report(data, str(profile)).show(arguments.json)


def _example(arguments: Namespace) -> Inference:
    """Without a file of weights, made-up ones do."""
    weights = read_weights(arguments.params) if arguments.params else None
    return _inference(GraphFile(arguments.graph), parse_one_signature(arguments.input), weights)


def read_weights(path: Path | None) -> dict[str, Array]:
    arrays = read_named(path) if path else {}
    return {re.sub("^(arg|aux):", "", name): np.atleast_1d(array) for name, array in arrays.items()}


def _inference(file: GraphFile, inputs: Mapping[str, Input], weights: Mapping[str, Array] | None) -> Inference:
    types = {name: TensorType(array.shape, array.dtype) for name, array in (weights or {}).items()}
    inputs = file.with_state(inputs)
    lowered = file.lower(inputs, types)
    if weights is None:
        weights = {name: _made_up(kind) for name, kind in lowered.weights.items()}
    require_weights(file, lowered, weights)
    arrays = [weights[name] for name in lowered.weights]
    names = list(inputs), file.output_names
    return Inference(lowered.graph, lowered.draws, arrays, *names, lowered.sizes, lowered.size_sources)


def require_weights(file: GraphFile, lowered: Lowered, weights: Mapping[str, Array]) -> None:
    if missing := [name for name in lowered.weights if name not in weights]:
        raise MXNetError(f"{file.path} reads {some(missing)}, which must be among the weights or given with --input")


def _made_up(kind: TensorType) -> Array:
    """Values in [0, 1) suit variances, scores and indices alike."""
    values = np.random.default_rng(0).random(kind.shape, np.float32)
    return values.astype(kind.dtype)
