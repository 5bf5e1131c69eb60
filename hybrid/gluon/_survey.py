"""Which weights of a block can be narrowed, and why the others cannot."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from hybrid import autograd, symbol
from hybrid._base.errors import printable
from hybrid._base.names import NameManager
from hybrid._graph.nodes import NodeEntry, variables
from hybrid._jit import nesting
from hybrid._jit.owners import Weight
from hybrid._jit.recording import Recording
from hybrid._jit.revision import clock
from hybrid._jit.signature import CallSignature
from hybrid._numpy.kinds import as_classic, as_numpy
from hybrid._precision.layers import Layers, owner_of
from hybrid.gluon._parameter import Constant, Parameter
from hybrid.gluon.block import Block, HybridBlock, SymbolBlock
from hybrid_ir import GROUP

EXCLUDED = "excluded"
# In a shorter row, the scale takes as much room as the codes save.
_SHORTEST_ROW = 8


def parameters_of(block: Block) -> list[Parameter]:
    """Each once, in the order of `save_parameters`. A quantized weight is itself, and not its parts."""
    others = (parameter for inner in block._descendants() for parameter in inner.params.values())
    return list(dict.fromkeys([*block._collect_params_with_prefix().values(), *others]))


def matrices_of(block: Block) -> list[Parameter]:
    return [x for x in parameters_of(block) if np.dtype(x.dtype).kind == "f" and len(x.shape or ()) > 1]


class Survey:
    """`block` is a copy of `original`, whose latest calls serve as examples. Calibration may add to `layers`."""

    def __init__(self, block: Block, original: Block, precision: str, exclude: Iterable[str]) -> None:
        self.layers = Layers()
        self._block, self._precision = block, precision
        self._exclude = [exclude] if isinstance(exclude, str) else list(exclude)
        if others := [name for name in self._exclude if not isinstance(name, str)]:
            raise TypeError(f"exclude must hold the names of layers or weights, not {others[0]!r:.100}")
        self._names = _names(block)
        self._traced: set[Weight | None] = set()
        for inner, old in zip(block._descendants(), original._descendants(), strict=True):
            is_wanted = isinstance(inner, SymbolBlock) or not self._traced.issuperset(matrices_of(inner))
            if is_wanted and isinstance(inner, HybridBlock) and isinstance(old, HybridBlock):
                heads = _graph_of(inner, old._cache.latest())
                self.layers.add(heads)
                self._traced.update(map(owner_of, variables(heads)))

    @property
    def weights(self) -> list[Parameter]:
        matrices = set(matrices_of(self._block))
        return [x for x in parameters_of(self._block) if x in matrices or "vector" in self.layers.kinds.get(x, ())]

    def require_known_names(self) -> None:
        if unknown := [name for name in self._exclude if name not in self._names and name not in self.layers.by_node]:
            examples = ", ".join(repr(weight.name) for weight in self.weights[:3])
            raise ValueError(
                printable(
                    f"exclude: {self._block._label} has no layer or weight {unknown[0]!r:.200}; it has {examples}"
                )
            )

    def is_excluded(self, weight: Weight) -> bool:
        return any(weight in self._names.get(x, ()) or weight in self.layers.by_node.get(x, ()) for x in self._exclude)

    def obstacle(self, weight: Parameter) -> str:
        """Why it must keep its dtype, if it must."""
        kinds, in_integers = self.layers.kinds.get(weight, set()), self._precision != "bfloat16"
        if self.is_excluded(weight):
            return EXCLUDED
        if np.dtype(weight.dtype) != "float32":
            return "only float32 is narrowed"
        if isinstance(weight, Constant):
            return "a constant"
        if weight in self._traced and not kinds:
            return "not the weight of a product, a convolution or a lookup"
        if not kinds:
            return "no HybridBlock was seen to read it; one that needs shapes is traced only on calibration data"
        if kinds == {"table"} and 0 < (weight.shape or ())[1] < _SHORTEST_ROW:
            return "a table with short rows"
        if not in_integers:
            return "it has a row-sparse gradient" if weight._grad_stype == "row_sparse" else ""
        if "stack" in kinds:
            return "a stack of matrices"
        if "vector" in kinds:
            return "several matrices and biases in one vector"
        if len(self.layers.axes[weight]) > 1:
            return "its layers sum over different axes"
        return "it holds NaN or infinity" if weight._data and not np.isfinite(weight.data()._data).all() else ""

    def axes(self, weight: Parameter) -> tuple[int, int]:
        (axes,) = self.layers.axes[weight]
        return axes

    def obstacle_to_int4(self, weight: Parameter) -> str:
        if not self.layers.kinds[weight] <= {"matrix", "table"}:
            return "int4 is for matrices"
        channels = (weight.shape or ())[self.axes(weight)[1]]
        return f"its {channels} channels do not divide into groups of {GROUP}" if channels % GROUP else ""


def _names(block: Block, path: str = "") -> dict[str, set[Weight]]:
    """What `exclude` may call the weights: by their own names or their blocks', in full or structural."""
    names: dict[str, set[Weight]] = {}
    for key, child in block._children.items():
        for name, weights in _names(child, f"{path}{key}.").items():
            names.setdefault(name, set()).update(weights)
    own = [*block._collect_params_with_prefix(path[:-1]).items(), *block.params.items()]
    for name, parameter in own:
        names.setdefault(name, set()).add(parameter)
    for name in filter(None, (block.name, path[:-1])):
        names.setdefault(name, set()).update(parameters_of(block))
    return names


def _graph_of(block: HybridBlock, latest: CallSignature | None) -> Sequence[NodeEntry]:
    """Its outputs, or none if its code needs more than can be guessed."""
    for trace in _ways_to_trace(block, latest):
        with contextlib.suppress(Exception), clock.lock, warnings.catch_warnings(), NameManager(), autograd.pause():
            warnings.simplefilter("ignore")
            return trace()
    return []


def _ways_to_trace(block: HybridBlock, latest: CallSignature | None) -> Iterator[Callable[[], Sequence[NodeEntry]]]:
    def on_variables(states: int, of_kind: Callable[[Any], Any]) -> list[NodeEntry]:
        """The arguments after the first are arrays or, as a recurrent layer wants them, lists of `states` arrays."""
        count = max(block._own_formals().least_by_position, 1)
        others = [[symbol.var("state")] * states or symbol.var("other") for _ in range(count - 1)]
        outputs: list[Any] = []
        nesting.flatten(block._forward_symbols(*of_kind([symbol.var("data"), *others])), outputs)
        return [output._entry for output in outputs]

    if latest:
        names = block._own_formals().input_names(latest.pattern)
        yield lambda: Recording(latest.in_mode(False), names, hooks=False).run(block._forward_symbols).heads
    is_numpy = any(parameter._is_numpy for parameter in parameters_of(block))
    for of_kind in (as_numpy, as_classic) if is_numpy else (as_classic,):
        for states in range(3):
            yield functools.partial(on_variables, states, of_kind)
