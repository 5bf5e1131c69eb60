"""Loading weights that PyTorch, timm or Hugging Face named."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybrid._array.ndarray import NDArray
from hybrid._base.errors import printable
from hybrid._base.publishing import publish
from hybrid._formats import weight_files
from hybrid._formats.files import PathLike
from hybrid._formats.safetensors import Stored
from hybrid.gluon import _weight_rules
from hybrid.gluon._parameter import Constant, MismatchError, Parameter
from hybrid.gluon._weight_matching import Matching
from hybrid.gluon._weight_rules import Copy, Ignore, Join, Rename, Rule, RuleError, Split, Transpose, Weight
from hybrid.gluon.block import Block
from hybrid_ir import Array

__all__ = ["Copy", "Ignore", "Join", "Rename", "Report", "Split", "Transpose", "load"]

_IN_MEMORY = "the arrays"


@dataclass(frozen=True, repr=False)
class Report:
    """What `load` did. Parameters have their structural names, and tensors those of the files."""

    loaded: dict[str, tuple[str, ...]]  # each parameter that was loaded, and the tensors that it came from
    transposed: list[str]  # those of them that a rule transposed
    missing: list[str]  # parameters that were left as they were
    unused: list[str]  # tensors, or parts of them, for which the block has no parameter
    ignored: list[str]  # tensors that a rule left out, and BatchNorm's `num_batches_tracked`

    def __repr__(self) -> str:
        lines = [f"{len(self.loaded)} parameters loaded"]
        for kind in "transposed", "missing", "unused", "ignored":
            if names := getattr(self, kind):
                lines.append(printable(f"{len(names)} {kind}: {', '.join(names[:3])}{', ...' * bool(names[3:])}"))
        return "\n".join(lines)


def load(
    block: Block,
    source: PathLike | Sequence[PathLike] | Mapping[str, Any],
    rules: Iterable[Rule | tuple[str, str]] | Mapping[str, str] = (),
    *,
    allow_missing: bool | str = False,
    ignore_extra: bool = False,
) -> Report:
    """Fill the parameters of `block`, initialized or not, from another framework's tensors.

    `source` is a `.safetensors` file, a `.safetensors.index.json`, a folder with either, a list of files or a dict of
    arrays. `rules` act in order, each on the names that those before it left, and must end at the block's structural
    names. A pair `(pattern, replacement)` renames as `re.sub` does. A norm's `weight` and `bias` need no rule to
    become `gamma` and `beta`, and its `num_batches_tracked` is ignored. Floats take the parameter's dtype.

    A parameter without a tensor is an error, unless `allow_missing` is True or a pattern that its name matches. So is
    a tensor without a parameter, unless `ignore_extra`. If anything does not fit, no parameter changes.
    """
    if not isinstance(block, Block):
        raise TypeError(f"block must be a Block, not {type(block).__name__}")
    checked = list(map(_weight_rules.as_rule, rules.items() if isinstance(rules, Mapping) else rules))
    tensors: contextlib.AbstractContextManager[list[Stored]]
    if isinstance(source, Mapping):
        label, tensors = _IN_MEMORY, contextlib.nullcontext([_in_memory(*item) for item in source.items()])
    else:
        paths = [source] if isinstance(source, str | os.PathLike) else list(source)
        label, tensors = " and ".join(map(str, paths)), weight_files.opened(paths)
    with tensors as stored:
        try:
            weights, idle = _weight_rules.apply(checked, stored)
            matching = Matching(block._collect_params_with_prefix(), weights, stored)
            faults = list(matching.faults(allow_missing, ignore_extra))
            if faults or any(rule._must_match for rule in idle):
                faults += [f"No name matches {rule}, after the rules before it." for rule in idle]
                raise MismatchError("\n".join(map(printable, [f"cannot load {label} into {block.name}.", *faults])))
            _fill(matching)
        except RuleError as error:
            raise MismatchError(printable(f"cannot load {label}: {error}")) from None
        return _report(matching, stored)


def _in_memory(name: str, value: Any) -> Stored:
    array = value._data if isinstance(value, NDArray) else np.asarray(value)
    if not isinstance(name, str) or array.dtype.kind not in "biuf":
        raise TypeError(f"source must map names to arrays of numbers, not {name!r:.200} to {value!r:.100}")
    return Stored.in_memory(name, array, _IN_MEMORY)


def _fill(matching: Matching) -> None:
    """Everything is read and checked before anything changes, as a second read could fail."""
    kept: dict[Parameter, Array] = {}
    for parameter, (weight, *others) in matching.found.items():
        name = matching.names[parameter]
        parameter._require_array()
        values = _values(weight, parameter, name)
        for other in others:
            if not np.array_equal(values, _values(other, parameter, name), equal_nan=True):
                raise RuleError(f"{weight} and {other} differ, but both are for {name!r}; Ignore or rename one")
        kept[parameter] = values
    for parameter in matching.found:
        parameter._load_init(NDArray(kept.pop(parameter)))
    for parameter in matching.names:
        if isinstance(parameter, Constant) and not parameter._data:
            parameter.initialize()


def _is_borrowed(weight: Weight) -> bool:
    """The caller's arrays may be views of parameters that are about to change."""
    return any(origin.source == _IN_MEMORY for origin in weight.origins)


def _values(weight: Weight, parameter: Parameter, name: str) -> Array:
    stored, dtype = weight.read().reshape(() if parameter._is_scalar else weight.shape), np.dtype(parameter.dtype)
    if (stored.dtype.kind == "f") != (dtype.kind == "f"):
        # Quantized weights are integers, and mean nothing without their scales.
        raise RuleError(f"{weight} holds {stored.dtype}, but {name!r} is {dtype}")
    with np.errstate(over="ignore"):
        values = stored.astype(dtype, order="C", copy=_is_borrowed(weight))
    if not np.can_cast(stored.dtype, dtype):
        lost = np.isinf(values) & np.isfinite(stored) if dtype.kind == "f" else values != stored
        if lost.any():
            raise RuleError(f"{weight} holds {stored[lost][0]}, which is too large for {name!r} in {dtype}")
    return values


def _report(matching: Matching, stored: Sequence[Stored]) -> Report:
    def origins(weights: Iterable[Weight]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(origin.name for weight in weights for origin in weight.origins))

    found = {name: matching.found[x] for x, name in matching.names.items() if x in matching.found}
    loaded, unused = {name: origins(weights) for name, weights in found.items()}, origins(matching.unused)
    seen = set(unused).union(*loaded.values())
    transposed = [name for name, weights in found.items() if any(weight.transposed for weight in weights)]
    return Report(loaded, transposed, matching.missing, list(unused), [x.name for x in stored if x.name not in seen])


publish(globals())
