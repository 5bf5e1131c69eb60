"""Making a module's executors for input shapes, and finding the shapes of a batch."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hybrid._base.context import Context
from hybrid._base.errors import MXNetError
from hybrid._graph.nodes import depth_first
from hybrid._jit.bound_arrays import Named, allocate, share
from hybrid.executor import Executor
from hybrid.io import DataDesc
from hybrid.module._group import ExecutorGroup, Shares, batch_axis, described
from hybrid.symbol.symbol import Symbol


class Binder(NamedTuple):
    """A symbol, what its arguments are for, and where it runs."""

    symbol: Symbol
    data_names: Sequence[str]
    label_names: Sequence[str]
    state_names: Sequence[str]
    parameter_names: Sequence[str]
    contexts: Sequence[Context]
    loads: Sequence[float]

    def bind(
        self,
        data: Sequence[Any],
        labels: Sequence[Any] | None,
        requests: Mapping[str, str],
        source: ExecutorGroup | None,
        loaded: Named,
    ) -> ExecutorGroup:
        """It has the parameters of `source`. Without one they are zeros, of the dtypes of those in `loaded`."""
        if any(isinstance(item, str) for item in (*data, *(labels or ()))):
            raise TypeError(f"shapes must come as a list of (name, shape), not as {data!r:.100} and {labels!r:.100}")
        if sorted(item[0] for item in data) != sorted(self.data_names):
            raise ValueError(f"the shapes are for {[item[0] for item in data]}, but data_names are {self.data_names}")
        known = source.executors[0].arg_dict if source else loaded
        dtypes = {name: known[name].dtype for name in self.symbol.list_arguments() if name in known}
        given = [*data, *(item for item in labels or () if item[0] in self.label_names)]
        dtypes |= {item[0]: item.dtype for item in given if hasattr(item, "dtype")}
        inputs = described(given)
        shares, executors = Shares.of(inputs, self.loads), []
        for at, context in enumerate(self.contexts):
            shapes = {description.name: shares.shape(description, at) for description in inputs}
            args, grads, states = allocate(self.symbol, context, shapes, dtypes, requests)
            grads = {name: grad for name, grad in grads.items() if args[name]._data.dtype.kind == "f"}
            sibling = source.executors[at] if source else None
            if sibling:
                self._share(sibling, args, grads, states, shapes)
            executors.append(Executor(self.symbol, args, grads, requests, states, _sibling=sibling))
        bound = executors[0].arg_dict
        data, labels = (
            [DataDesc(x.name, tuple(x.shape), bound.get(x.name, x).dtype, x.layout) for x in described(shapes)]
            for shapes in (data, labels)
        )
        return ExecutorGroup(executors, data, labels, shares)

    def _share(self, source: Executor, args: Named, grads: Named, states: Named, shapes: Mapping[str, Any]) -> None:
        """Put the arrays of `source` in the place of new ones."""
        theirs = source.arg_dict
        fitting = [name for name in self.state_names if name in theirs and theirs[name].shape == args[name].shape]
        share(args, theirs, [*self.parameter_names, *fitting], f"the module that is to take {shapes}")
        share(grads, source.grad_dict, self.parameter_names)
        share(states, source.aux_dict, list(states))


def weights_like_labels(symbol: Symbol) -> list[str]:
    """The variables that are named as labels are, but that are a layer's weights or have an initializer."""
    nodes = depth_first(symbol._heads)
    weights = {entry.node for node in nodes for entry in node.weights}
    named = [node for node in nodes if node.op is None and node.name.endswith("_label")]
    return [node.name for node in named if node in weights or "__init__" in node.annotations]


def require_labels(bound: Sequence[DataDesc], named: Sequence[str], left_out: Sequence[str]) -> None:
    """Refuse to train against a label that no batch fills. Unless some are `bound`, batches fill the `named` ones."""
    given = [description.name for description in bound]
    misnamed = named if set(given) - {*named, *left_out} else ()
    if unfilled := [name for name in (*misnamed, *left_out) if name not in given]:
        raise MXNetError(
            f"nothing fills the graph's {unfilled}: the data have the labels {given}, and label_names has {named}. "
            "Give a label the same name in all three, and a parameter whose name ends in _label an init"
        )


def in_order(inputs: Sequence[DataDesc], provided: Sequence[Any] | None) -> Sequence[DataDesc]:
    """`inputs` in the order that a batch gives for its arrays, if it names the same ones."""
    if provided and len(inputs) > 1:
        by_name, names = {description.name: description for description in inputs}, [item[0] for item in provided]
        if sorted(names) == sorted(by_name):
            return [by_name[name] for name in names]
    return inputs


def reshaped(inputs: Sequence[DataDesc], parts: Sequence[Sequence[Any]]) -> list[DataDesc]:
    """`inputs` with the shapes that the arrays of these parts of a batch would have if they were joined."""
    found = []
    for description, *arrays in zip(inputs, *parts, strict=False):
        shape = list(arrays[0].shape)
        if len(arrays) > 1 and (axis := batch_axis(description)) >= 0:
            shape[axis] = sum(array.shape[axis] for array in arrays)
        is_same = tuple(shape) == description.shape
        found.append(
            description if is_same else DataDesc(description.name, tuple(shape), description.dtype, description.layout)
        )
    return found
