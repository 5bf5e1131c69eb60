"""`compile`, `explain` and `profile`, which all start from a graph file and its weights."""

import itertools
import sys
from argparse import Namespace
from collections.abc import Mapping, Set
from typing import Any

from hybrid._base.errors import printable
from hybrid._inspect.estimate import IGNORED
from hybrid._inspect.introspect import Profile, explain_call, explain_inference, profile, profile_inference
from hybrid._jit import reasons
from hybrid._jit.inference import Inference
from hybrid.base import MXNetError
from hybrid.deploy._compile import write_model
from hybrid.deploy._guards import all_limits
from hybrid_ir import Array, TensorType
from hybrid_tools.calls import block_call, made_up, made_up_inputs, with_data, with_example
from hybrid_tools.chains import chain_of
from hybrid_tools.graphs import GraphFile, Lowered, StagedError, require_weights
from hybrid_tools.inputs import Input, named_sizes, parse_inputs, parse_one_signature
from hybrid_tools.precision import as_asked, open_graph
from hybrid_tools.report import Report


def compile_graph(arguments: Namespace) -> None:
    signatures, examples = parse_inputs(arguments.input), arguments.data or [None]
    if len(examples) not in (1, len(signatures)):
        raise MXNetError(f"--data must be given once, or once for each of the {len(signatures)} signatures of --input")
    sources = (arguments.graph, arguments.params, arguments.calibration, *examples)
    if any(path and path.resolve() == arguments.output.resolve() for path in sources):
        raise MXNetError(f"the output {arguments.output} would overwrite one of the files that it is made from")
    file = as_asked(GraphFile(arguments.graph), arguments.params, arguments, sys.stdout)
    weights = file.weights(arguments.params) or {}
    inferences, fixed = list[Inference](), list[str]()
    for given, example in zip(signatures, itertools.cycle(examples)):
        inputs, data = with_example(file, given, example)
        try:
            inference, lowered = inference_of(file, inputs, weights, named_sizes(given))
            final = lowered.inputs
        except StagedError as staged:
            inference, final = chain_of(file, staged.inputs, data, named_sizes(given))
        inferences.append(inference)
        fixed += (f"sizes for which {limit}" for limit in fixed_by_graph(file, inputs, final))
    write_model(inferences, arguments.output, arguments.target, arguments.cc)
    for limit in (*dict.fromkeys(fixed), *all_limits(inferences)):
        print(printable(f"{arguments.output} takes only {limit}"))


def fixed_by_graph(file: GraphFile, given: Mapping[str, Input], final: Mapping[str, Input]) -> list[str]:
    """The sizes that the file names, but that its graph fixes."""
    pairs = zip(file.all_inputs(given).values(), final.values(), strict=True)
    return [f"{size} == {new.shape[at]}" for old, new in pairs for at, size in old.names if at not in dict(new.names)]


def explain_graph(arguments: Namespace) -> None:
    file = open_graph(arguments)
    if file.model:
        block, arrays = block_call(file, arguments)
        text = explain_call(block, arrays, arrays, arguments.view, arguments.target)
    else:
        inference, _ = _example(file, arguments)
        text = explain_inference(inference, arguments.view, arguments.target)
        if inference.sizes and arguments.view in ("ir", "fusion"):
            text = reasons.for_version(inference.sizes, _values(inference), "") + text
    for line in text.split("\n"):
        print(printable(line.expandtabs()))


def _profile(arguments: Namespace) -> Profile:
    file = open_graph(arguments)
    if file.model:
        block, arrays = block_call(file, arguments)
        return profile(block, *arrays, repeats=arguments.repeats, threads=arguments.threads)
    inference, inputs = _example(file, arguments)
    return profile_inference(inference, inputs, arguments.repeats, arguments.threads, _values(inference))


def profile_graph(arguments: Namespace) -> None:
    profile = _profile(arguments)
    kernels = [{**kernel._asdict(), "gflops": kernel.gflops} for kernel in profile.kernels]
    data: dict[str, Any] = {"kernels": kernels, "seconds": profile.seconds}
    if estimate := profile.estimate:
        totals = ("threads", "speedup", "seconds", "one_thread_seconds", "barrier_seconds")
        data["estimate"] = {name: getattr(estimate, name) for name in totals}
        data["estimate"] |= {"ignores": IGNORED, "kernels": [kernel._asdict() for kernel in estimate.kernels]}
    Report(data, str(profile)).show(arguments.json)


def _values(inference: Inference) -> list[int]:
    return [size.value for size in inference.sizes.declared] if inference.sizes else []


def _example(file: GraphFile, arguments: Namespace) -> tuple[Inference, list[Array]]:
    """With its inputs. Without a file of weights, made-up ones do."""
    inputs, data = with_data(file, parse_one_signature(arguments.input), arguments.data)
    inference, lowered = inference_of(file, inputs, file.weights(arguments.params))
    return inference, list((made_up_inputs(lowered) | data).values())


def inference_of(
    file: GraphFile, inputs: Mapping[str, Input], weights: Mapping[str, Array] | None, asked: Set[str] | None = None
) -> tuple[Inference, Lowered]:
    types = {name: TensorType(array.shape, array.dtype) for name, array in (weights or {}).items()}
    lowered = file.lower(inputs, types, asked=asked)
    if weights is None:
        weights = {name: made_up(kind) for name, kind in lowered.weights.items()}
    require_weights(file, lowered, weights)
    arrays = [weights[name] for name in lowered.weights]
    names, sizes = (list(lowered.inputs), file.output_names), (lowered.sizes, lowered.size_sources)
    return Inference(lowered.graph, lowered.draws, arrays, *names, *sizes, weight_names=list(lowered.weights)), lowered
