"""From an ONNX file whose shapes depend on data to the chain of stages that `compile` writes."""

from collections.abc import Mapping, Set

from hybrid._jit.chain import trace_chain
from hybrid._jit.file_axes import pinned_sizes
from hybrid._jit.inference import Inference
from hybrid._jit.owners import input_names
from hybrid._jit.signature import CallSignature
from hybrid.ndarray import array
from hybrid.onnx._load import block_of
from hybrid_ir import Array
from hybrid_tools.calls import guessed_arrays
from hybrid_tools.graphs import GraphFile
from hybrid_tools.inputs import Input


def chain_of(
    file: GraphFile, inputs: Mapping[str, Input], data: Mapping[str, Array], asked: Set[str]
) -> tuple[Inference, Mapping[str, Input]]:
    """With `inputs` as they end up: a size that the stages fix becomes a number, unless it was `asked` for."""
    assert file.model  # only ONNX's operators ask for data
    block = block_of(file.model)
    arrays = tuple(array(x, dtype=x.dtype) for x in (guessed_arrays(inputs) | dict(data)).values())
    names = input_names(block, CallSignature.of(arrays).pattern)
    while True:
        axes = {name: dict(given.names) for name, given in zip(names, inputs.values(), strict=True)}
        inference = trace_chain(block, arrays, axes)
        if not (pinned := pinned_sizes(inference.sizes).keys() - asked):
            return inference._replace(input_names=list(inputs), output_names=file.output_names), inputs
        inputs = {name: given.fixing(pinned) for name, given in inputs.items()}
