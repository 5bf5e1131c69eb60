"""The operator registry. `nd.X`, `sym.X`, shapes, gradients and attribute checks all derive from one function."""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy.typing as npt

import hybrid_ir as ir
from hybrid._base.errors import MXNetError
from hybrid._ops import attributes
from hybrid._ops.values import Values
from hybrid._ops.weight_uses import AxisOrder, WeightUses
from hybrid_ir import Shape, Tensor, forks

Attrs = Mapping[str, Any]
# Given the attributes, the input shapes and the output shapes (None or a 0 extent where unknown), return the shapes
# that follow for inputs, by input name or, for an operator with any number of inputs, by position.
ShapeRule = Callable[[Attrs, Sequence[Shape | None], Sequence[Shape | None]], Mapping[Any, Shape]]
# `make(operator name, *inputs, **attributes)` adds a node to a graph that is being written, and gives its output.
Make = Callable[..., Any]
# Given `make`, the inputs, the attributes, and the types of the inputs and then of the result, return the output of
# other operators that do the same. An unknown extent is 0, and an unknown shape (). Raises ShapeError if none can.
Rewrite = Callable[[Make, Sequence[Any], Attrs, Sequence[ir.TensorType]], Any]
# Given the attributes and the dtypes of the inputs.
DTypeRule = Callable[[Attrs, Sequence[ir.DType]], Sequence[ir.DType]]
Definition = TypeVar("Definition", bound=Callable[..., Any])

OPERATORS: dict[str, "Operator"] = {}


class UnsayableError(Exception):
    """MXNet's operators cannot say this for all sizes."""


class Writer(Protocol):
    """Adds nodes to a graph that is being written for all sizes. Any method may raise UnsayableError."""

    shapes: Sequence[Shape]  # of the inputs of the node that is being replaced
    result: ir.TensorType

    def make(self, kind: str, /, *inputs: Any, **attrs: Any) -> Any:
        """The output of a new node, whose attributes are fixed."""

    def stretch(self, data: Any, extents: Mapping[int, int]) -> Any:
        """`data` with these axes, of length 1, repeated to their extents."""

    def full(self, shape: Shape, value: float, dtype: npt.DTypeLike) -> Any:
        """`value` everywhere."""

    def like(self, shape: Shape) -> Any:
        """Any array of this shape."""

    def along(self, axis: int, extent: int) -> Any:
        """Any array whose `axis` has this extent."""

    def number(self, formula: Any, dtype: npt.DTypeLike) -> Any:
        """An array of one element."""


# Given a writer, the inputs and the attributes, return the output of operators that do the same for all sizes.
AnyShapeRule = Callable[[Writer, Sequence[Any], Attrs], Any]


class OpContext:
    """What an operator may ask of the trace that it is part of. An operator takes it as the keyword `context`.

    `key` is an int64 input `(seed, first counter)` that the graph needs if `draws` is not zero.
    """

    def __init__(self, training: bool) -> None:
        self.training = training
        self.key = ir.placeholder((2,), "int64")
        self.draws = 0
        self.updates: dict[Tensor, Tensor] = {}
        # In a symbolic graph: the node that is being lowered, and those that it reads.
        self.node_name = ""
        self.input_names: Sequence[str] = ()

    @forks.cached_property
    def values(self) -> Values:
        return Values()

    def next_key(self) -> Tensor:
        """A key for `ir.uniform` and its kin. Each draw takes one counter, eager or compiled."""
        self.draws += 1
        return ir.derive_key(self.key[0], self.key[1] + self.draws)

    def current(self, state: Tensor) -> Tensor:
        """`state` after the updates so far, for a layer that runs twice in one graph."""
        return self.updates.get(state, state)

    def update(self, state: Tensor, value: Tensor) -> None:
        """Overwrite the input `state` when the graph has run. Nothing happens if `state` is not an input."""
        self.updates[state] = ir.stop_gradient(value)

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> ir.Graph:
        """The traced graph. If it drew random numbers, the key goes before its other inputs."""
        inputs = [self.key, *inputs] if self.draws else inputs
        updates = {at: self.updates[x] for at, x in enumerate(inputs) if x in self.updates}
        return ir.narrow_products(ir.Graph(inputs, outputs, updates))


@dataclass(eq=False)
class Operator:
    """An operator's function, what its signature says, and every other fact about it: no code goes by its name.

    The function takes arrays by position, then attributes by keyword.
    """

    name: str  # as in a -symbol.json
    function: Callable[..., Any]
    aliases: Sequence[str] = ()
    attribute_aliases: Mapping[str, str] = field(default_factory=dict)

    # Inputs and outputs.
    outputs: int | Callable[[Attrs], int] = 1
    used_inputs: Callable[[Attrs], Sequence[str]] | None = None
    # Inputs that are a layer's parameters. They seldom change, so what depends on them alone is computed once.
    weights: Sequence[str] = ()
    # Inputs that the operator updates itself: weights, or else state that the caller owns, such as a cache.
    auxiliary: Sequence[str] = ()
    # In place of that, if the attributes name them. They count as weights do, and not as state.
    named_auxiliary: Callable[[Attrs], Sequence[str]] | None = None
    # Inputs in whose place it uses ones.
    taken_as_ones: Callable[[Attrs], Sequence[str]] | None = None
    # Inputs of which only the shape and the dtype are read.
    shape_only: Sequence[str] = ()
    # For a loop or a branch: for each body, the input that feeds each of its variables.
    body_inputs: Callable[[Attrs], Sequence[Sequence[int]]] | None = None
    # The reverse: given the old attributes and new such inputs, the attributes that say so.
    with_body_inputs: Callable[[Attrs, Sequence[Sequence[int]]], Attrs] | None = None
    # Whether it cuts its input into parts, which MXNet's graphs treat as a list even if there is one.
    splits: bool = False
    # Whether a call on symbols may say `inplace`, with which an array's method of this name gives a view.
    takes_inplace: bool = False

    # Shapes and dtypes. Those of the results come from tracing the function.
    input_shapes: ShapeRule | None = None
    # Whether it belongs to `mx.np`, where a result may have no axes, and a 0 in a shape is a length.
    is_numpy: bool = False
    # The dtype to which each input is converted before the function sees it.
    operand_dtypes: DTypeRule | None = None
    # Whether the function may ask `context.values` for a size, such as how many elements of a mask are true.
    sizes_from_data: bool = False
    # The attributes whose numbers may be extents that vary. An extent given for any other is pinned.
    takes_extents: Sequence[str] = ()
    # For a source whose attributes may leave even its rank to its consumer: in that case, what makes it in a shape.
    open_source: Callable[[Attrs], Callable[[Shape], Tensor] | None] | None = None
    # Only for an operator that cannot be traced on trial shapes: its results' dtypes, given the inputs'.
    result_dtypes: DTypeRule | None = None
    # The dtype of weights that have none, if it comes from the attributes and not from the other inputs.
    weight_dtype: Callable[[Attrs], ir.DType] | None = None
    # Whether its weights stay float32 in a network of float16.
    float32_weights: bool = False
    # Whether the elements of its inputs may decide its shapes, so that inference must keep those that are known.
    reads_values: bool = False
    # Whether float16 inputs are computed in float32, because sums or positions arise on the way to the results.
    in_float32: bool = False

    # For `hybrid.optimize`.
    # The inputs that it multiplies by or looks rows up in, which can be stored in fewer bits if they are parameters.
    weight_uses: WeightUses | None = None
    # If it only puts the axes of its input in another order, or copies it.
    axis_order: AxisOrder | None = None
    # The inputs that multiply the result element by element. Without data, a norm's gain shows the outlying channels.
    gains: Sequence[str] = ()

    # Eager calls.
    # Whether its weights, which must be its last inputs, are worth keeping packed from one call to the next.
    packs_weights: bool = False
    # Whether it replaces a part of its first input, and so writes only that part if the input is also `out`.
    patches: bool = False
    # The attribute that may ask for a sparse result, even of dense inputs.
    result_storage: str = ""
    # Whether it takes one image or a batch. Single images come in all sizes, so they are not worth compiling for.
    takes_images: bool = False
    # Whether its numbers tend to change from call to call, floats or not, so that one program should serve them all.
    numbers_vary: bool = False
    # Attributes that a schedule changes, such as a learning rate. The function must take rank-0 tensors for them too.
    rates: Sequence[str] = ()
    # Whether the compiler must see its constants to fuse it, so that they cannot become inputs of a shared program.
    keeps_constants: bool = False
    # Whether, on floats and with a number as an array, it gives the same bits as its relative that takes the number.
    serves_for_numbers: bool = False

    # Names in a graph, as MXNet gives them.
    # The stem of the automatic name of a node made by arithmetic or by a method. By default, `name` in lower case.
    node_stem: str = ""
    # By default "output", numbered if there are several. An empty one gives the output the name of its node.
    output_names: Sequence[str] | Callable[[Attrs], Sequence[str]] = ()
    # Whether its only output is "output0", as where MXNet has a second one that it hides.
    numbers_single_output: bool | Callable[[Attrs], bool] = False
    # The `__init__` annotation of the variable that is made for an input which a call leaves out.
    initializers: Mapping[str, str] = field(default_factory=dict)

    # In a -symbol.json.
    # MXNet's symbols do Python arithmetic with same-shape operators. Ours broadcast, as arrays do.
    same_shape_twin: str | None = None
    broadcasting_twin: str | None = None
    # How many outputs MXNet counts, if it has some that users never see.
    outputs_in_file: int | None = None
    # Whether MXNet needs `num_args` in a file, although a call may leave it out here.
    writes_num_args: bool = False
    # Whether it has attributes here only.
    has_no_attributes_in_mxnet: bool = False
    # Given the attributes' texts and the version of MXNet that wrote them, the texts that mean the same today.
    upgrade: Callable[[Attrs, int], dict[str, Any]] | None = None
    # The operator that it is read as in a file for NumPy-shape mode, where MXNet gives this name another meaning.
    numpy_twin: str | None = None
    # Whether `remove_amp_cast` leaves it out.
    is_amp_cast: bool = False
    # For an operator that MXNet lacks: what a file holds in its place.
    # One that has state gives a list: its output, and then the new value of each input that is state.
    written_as: Rewrite | None = None
    # Without such a rule: whether MXNet lacks it or gets it wrong, given the attributes and the inputs' dtypes.
    # A file then holds its primitives, spelled in MXNet's other operators.
    respelled: Callable[[Attrs, Sequence[ir.DType]], bool] | None = None
    # Whether those nodes are marked, so that reading the file gives this operator again. One with state must be.
    restored_when_read: bool = False
    # What a file holds in its place if its attributes hold extents that vary. Without a rule, they are pinned.
    for_any_shape: AnyShapeRule | None = None

    def __post_init__(self) -> None:
        self.node_stem = self.node_stem or self.name.lower()

    # The signature is read on first use, since reading all of them would take a fifth of `import hybrid`.

    @forks.cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @forks.cached_property
    def inputs(self) -> list[str]:
        return [p.name for p in self._parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    @forks.cached_property
    def variadic(self) -> bool:
        return any(p.kind is p.VAR_POSITIONAL for p in self._parameters)

    @forks.cached_property
    def takes_any_attribute(self) -> bool:
        return any(p.kind is p.VAR_KEYWORD for p in self._parameters)

    @property
    def overlooks_keywords(self) -> bool:
        """Whether MXNet takes any keyword for it, and writes it to files, but never looks at it."""
        return self.has_no_attributes_in_mxnet or not (self.kinds or self.variadic or self.takes_any_attribute)

    @forks.cached_property
    def takes_context(self) -> bool:
        return any(p.name == "context" for p in self._parameters)

    @forks.cached_property
    def kinds(self) -> dict[str, Any]:
        """The annotation of each attribute."""
        hints = typing.get_type_hints(self.function, include_extras=True)
        return {p.name: hints[p.name] for p in self._parameters if p.kind is p.KEYWORD_ONLY and p.name != "context"}

    @forks.cached_property
    def defaults(self) -> dict[str, Any]:
        given = (p for p in self._parameters if p.name in self.kinds and p.default is not p.empty)
        return {p.name: attributes.convert(self.kinds[p.name], p.default) for p in given}

    def check(self, given: Attrs) -> dict[str, Any]:
        """The given attributes, converted and checked. None stands for an attribute's default, as in MXNet."""
        checked = {}
        for name, value in given.items():
            name = self.attribute_aliases.get(name, name)
            value = value if name in self.takes_extents else attributes.pinned(value)
            if name not in self.kinds:
                if self.takes_any_attribute:
                    checked[name] = str(value)
                    continue
                allowed = ", ".join([*self.inputs, *self.kinds]) or "no keyword"
                raise MXNetError(f"{self.name} has no argument {name!r}; it takes {allowed}")
            try:
                checked[name] = attributes.convert(self.kinds[name], value)
            except ValueError:
                if value is not None:
                    wanted = attributes.describe(self.kinds[name])
                    raise MXNetError(f"{self.name}: {name} must be {wanted}, not {value!r:.200}") from None
        missing = [name for name in self.kinds if name not in checked and name not in self.defaults]
        if missing:
            raise MXNetError(f"{self.name} needs the argument {', '.join(missing)}")
        return checked

    def input_names(self, attrs: Attrs) -> Sequence[str]:
        """The inputs that it takes with these checked attributes, in order, not counting a variadic tail."""
        return self.used_inputs({**self.defaults, **attrs}) if self.used_inputs else self.inputs

    def given_inputs(self, attrs: Attrs) -> Sequence[str]:
        """The names of a node's inputs, in order. It may lack the last ones."""
        return self.input_names(attrs)

    def weight_positions(self, attrs: Attrs) -> list[int]:
        return [at for at, name in enumerate(self.input_names(attrs)) if name in self.weights] if self.weights else []

    def auxiliary_positions(self, attrs: Attrs) -> list[int]:
        names = self.named_auxiliary(attrs) if self.named_auxiliary else self.auxiliary
        return [at for at, name in enumerate(self.input_names(attrs)) if name in names] if names else []

    def state_positions(self, attrs: Attrs) -> list[int]:
        """The inputs that it updates and that are no weights."""
        names = self.input_names(attrs) if self.auxiliary else ()
        return [at for at, name in enumerate(names) if name in self.auxiliary and name not in self.weights]

    def output_count(self, attrs: Attrs) -> int:
        return self.outputs if isinstance(self.outputs, int) else self.outputs({**self.defaults, **attrs})

    def apply(self, inputs: Sequence[Tensor], attrs: Attrs, context: OpContext) -> list[Tensor]:
        """Trace the operator on checked attributes. A misfit raises MXNetError with the operator and the shapes."""
        names = self.input_names(attrs)
        if len(inputs) < max(len(names), self.variadic) or (len(inputs) > len(names) and not self.variadic):
            raise MXNetError(f"{self.name} takes the inputs ({', '.join(names)}), but got {len(inputs)}")
        keywords = {**self.defaults, **attrs, **({"context": context} if self.takes_context else {})}
        if self.operand_dtypes:
            dtypes = self.operand_dtypes(keywords, [x.dtype for x in inputs])
            inputs = [x.astype(dtype) for x, dtype in zip(inputs, dtypes, strict=True)]
        widens = self.in_float32 and all(x.dtype == "float16" for x in inputs)
        if widens:
            inputs = [x.astype("float32") for x in inputs]
        try:
            if self.variadic:
                results = self.function(*inputs, **keywords)
            else:
                results = self.function(**dict(zip(names, inputs, strict=True)), **keywords)
        except ir.ShapeError as error:
            shapes = " and ".join(str(tensor.shape) for tensor in inputs)
            raise MXNetError(f"{self.name}{f' on {shapes}' if inputs else ''}: {error}") from None
        results = [results] if isinstance(results, Tensor) else results
        if widens:
            results = [x.astype("float16") for x in results]
        if self.is_numpy or not all(x.ndim for x in inputs):
            return list(results)
        # A classic array has at least one axis.
        return [x if x.ndim else x.reshape((1,)) for x in results]

    @property
    def pickled(self) -> "str | Operator":
        """What a pickle of a graph holds for it."""
        return self.name

    def leaves_shape_open(self, attrs: Attrs) -> bool:
        """For a source: whether its consumer decides its shape, as it does the 0 of `zeros((0, 4))`."""
        if self.is_numpy:
            return False
        return any(ir.same(extent, 0) for extent in attrs.get("shape") or ()) or bool(
            self.open_source and self.open_source({**self.defaults, **attrs})
        )

    def apply_in_shape(self, shape: Shape, attrs: Attrs, context: OpContext) -> list[Tensor]:
        """Trace a source that leaves its shape open."""
        in_shape = self.open_source and self.open_source({**self.defaults, **attrs})
        return [in_shape(shape)] if in_shape else self.apply([], {**attrs, "shape": shape}, context)


def register(definition: Operator) -> None:
    for key in (definition.name, *definition.aliases):
        if key in OPERATORS:
            raise ValueError(f"two operators are named {key}")
        OPERATORS[key] = definition


def operator(name: str | None = None, **options: Any) -> Callable[[Definition], Definition]:
    """Register a function under MXNet's registered `name`, by default its own. `options` are fields of `Operator`."""

    def decorate(function: Definition) -> Definition:
        register(Operator(name or function.__name__, function, **options))
        return function

    return decorate
