"""From a block to a compiled model."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hybrid._formats.files import PathLike
from hybrid._graph.origin import user_stacklevel
from hybrid._jit import nesting, owners
from hybrid._jit.chain import as_chain, trace_whole_or_chain
from hybrid._jit.dynamic import checked, declared_sizes
from hybrid._jit.file_axes import trace_with_files_axes
from hybrid._jit.inference import Inference, as_arguments
from hybrid.base import MXNetError
from hybrid.deploy._guards import all_limits, refuse_pinned
from hybrid.deploy._stages import refuse_poor_example, with_its_guards
from hybrid_ir import forks

MAX_SIGNATURES = 1024

Axes = Mapping[str, Mapping[int, str]]


def compile(
    net: Callable[..., Any],
    example_inputs: Any,
    path: PathLike,
    *,
    target: str = "native",
    cc: str | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic: Axes | Sequence[Axes | None] | None = None,
) -> None:
    """Write `net`'s inference pass, with its present weights, to `path`.

    `example_inputs` gives the shapes and dtypes: an array, a tuple of `net`'s arguments, or a dict. A list of such
    tuples or dicts puts one signature for each into the file. `target` is `native`, `x86-64-v2`, `x86-64-v3`,
    `x86-64-v4` or `aarch64-linux-gnu`, and `cc` is the C compiler that links for it. For a block from `optimize`,
    `x86-64-v3-vnni`, `x86-64-v4-vnni`, `x86-64-v4-bf16` and `aarch64-linux-gnu-dotprod` add faster instructions. A
    model needs only those that are for its precisions. The names are by default those of `export`.

    `dynamic` names the axes that may have any size, as in `{"data": {0: "batch"}}`, and the code is tuned for the
    example's. A list gives one such dict, or None, for each signature. Given one example, a model from an ONNX file has
    by default the axes that the file names; `dynamic=False` fixes them.

    Arrays that `net` updates in place, such as caches, are not inputs of the model but state, which each context keeps.
    It starts as zeros whatever the example holds, and `input_names` may leave it out.

    If shapes depend on data, as after ONNX's NonZero, the model is the chain of stages that the example's values lead
    through. So give real ones.
    """
    listed = example_inputs if isinstance(example_inputs, list) else []
    several = listed and all(type(x) is tuple or isinstance(x, Mapping) for x in listed)
    examples = example_inputs if several else [example_inputs]
    settings: Sequence[Any] = dynamic if isinstance(dynamic, list | tuple) else [dynamic] * len(examples)
    if len(settings) != len(examples):
        raise ValueError(f"dynamic must have one item for each of the {len(examples)} signatures, not {len(settings)}")
    input_names = input_names and with_names_of_state(net, examples[0], input_names)
    inferences, first = [], None
    for arguments, axes in zip(examples, settings, strict=True):
        if dynamic is None and len(examples) == 1:
            inference = trace_with_files_axes(net, arguments, path)
        else:
            inference = trace_whole_or_chain(net, arguments, by_traced_names(axes, net, arguments, input_names))
        _check_same_names(first := first or inference, inference)
        inferences.append(
            inference._replace(
                input_names=renamed(inference.input_names, input_names, "input"),
                output_names=renamed(inference.output_names, output_names, "output"),
            )
        )
    write_model(inferences, path, target, cc)
    for limit in all_limits(inferences):
        warnings.warn(f"{path} takes only {limit}", stacklevel=user_stacklevel())


def write_model(inferences: Sequence[Inference], path: PathLike, target_name: str, cc: str | None) -> None:
    """Compile one signature for each of `inferences`."""
    with forks.compiling:
        from hybrid.deploy._descriptor import Contents
        from hybrid.deploy._link import find_compiler, link
        from hybrid_codegen import find_target, freeze, precisions_in

    _check_signatures(inferences)
    graphs = [*(x.graph for x in inferences), *(stage.graph for x in inferences for stage in x.stages)]
    target = find_target(target_name).for_graphs(*graphs)
    compiler = find_compiler(cc, target.triple.partition("-")[0])
    contents = Contents(target.portable_name, target.features, precisions_in(*graphs))
    first, has_stages = inferences[0], any(inference.stages for inference in inferences)
    for inference in map(as_chain, inferences) if has_stages else inferences:
        weights = inference.weights
        try:
            frozen = freeze(inference.graph, () if has_stages else weights, target)
            stages = [freeze(with_its_guards(stage, weights), weights, target) for stage in inference.stages]
        except ValueError as error:
            raise MXNetError(f"cannot compile {path}: {error}") from None
        # Each trace of a block numbers its unnamed operators afresh, so the first one's names stand for all.
        named = inference._replace(input_names=first.input_names, output_names=first.output_names)
        contents.add(named, frozen, stages)
    link(contents, compiler, path)


def with_names_of_state(net: Callable[..., Any], arguments: Any, names: Sequence[str]) -> Sequence[str]:
    """If `names` leaves out just the state, that keeps the names of the trace."""
    _, arrays = as_arguments(net, *owners.formals_of(net).spread(arguments))
    if isinstance(names, str) or len(names) >= len(arrays):
        return names
    inference = trace_whole_or_chain(net, arguments)
    state, given = inference.state_positions, iter(names)
    if len(names) + len(state) != len(arrays):
        return names
    return [name if at in state else next(given) for at, name in enumerate(inference.input_names)]


def by_traced_names(
    dynamic: Any, net: Callable[..., Any], arguments: Any, input_names: Sequence[str] | None
) -> Axes | None:
    """`dynamic`, whose keys may be among `input_names`, with those that a trace gives the inputs."""
    if dynamic is True:
        raise TypeError('dynamic must name the axes that vary, as in {"data": {0: "batch"}}; True names none')
    if not isinstance(axes := checked(dynamic), Mapping):
        return None
    if input_names is None:
        return axes
    bound, arrays = as_arguments(net, *owners.formals_of(net).spread(arguments))
    shapes = tuple(array.shape for array in arrays)
    pattern = nesting.flatten(bound, [])
    traced = owners.input_names(net, pattern)
    aliases = {**owners.input_aliases(net, pattern), **{name: [position] for position, name in enumerate(traced)}}
    translated: dict[str, dict[int, str]] = {}
    for size, places in declared_sizes(axes, renamed(traced, input_names, "input"), shapes, aliases).items():
        for position, axis in places:
            translated.setdefault(traced[position], {})[axis] = size
    return translated


def renamed(names: Sequence[str], given: Sequence[str] | None, side: str) -> Sequence[str]:
    if given is None:
        return names
    if isinstance(given, str) or not all(isinstance(name, str) for name in given):
        raise TypeError(f"{side}_names must be a list of strings, not {given!r:.100}")
    if len(given) != len(names) or len(set(given)) != len(given):
        raise ValueError(f"{side}_names must be {len(names)} different names, not {given!r:.200}")
    return given


def _check_same_names(first: Inference, other: Inference) -> None:
    """The first signature's names stand for all, so a dict in another order would put arrays under the wrong ones."""
    sides = [("inputs", first.input_names, other.input_names)]
    if first.has_output_keys or other.has_output_keys:
        sides.append(("outputs", first.output_names, other.output_names))
    for side, ours, theirs in sides:
        if len(ours) == len(theirs) and list(ours) != list(theirs):
            raise MXNetError(f"all signatures must have the same {side} in the same order, not {ours} and {theirs}")


def _check_signatures(inferences: Sequence[Inference]) -> None:
    if len(inferences) > MAX_SIGNATURES:
        raise MXNetError(f"a model holds at most {MAX_SIGNATURES} signatures, not {len(inferences)}")
    if len({(len(inference.input_names), len(inference.output_names)) for inference in inferences}) > 1:
        raise MXNetError("the signatures of a model must all have the same inputs and outputs")
    if len({tuple((at, x.inputs[at].dtype) for at in x.state_positions) for x in inferences}) > 1:
        raise MXNetError("the signatures of a model must all have the same arrays as state, with the same dtypes")
    for name in (*inferences[0].input_names, *inferences[0].output_names):
        if "\0" in name:
            raise MXNetError(f"the name {name!r:.100} holds a NUL character, which a C program cannot spell")
    for inference in inferences:
        refuse_poor_example(inference)
        refuse_pinned(inference)
    state = inferences[0].state_positions
    given = ([str(x.type) for at, x in enumerate(y.inputs) if at not in state] for y in inferences)
    types = Counter((", ".join(x), y.sizes and y.sizes.digest) for x, y in zip(given, inferences, strict=True))
    if repeated := [inputs for (inputs, _), count in types.items() if count > 1]:
        raise MXNetError(f"the signature {repeated[0]} is given twice")
