"""The base class of layers and models: names, children, parameters and hooks."""

from __future__ import annotations

import itertools
import re
import threading
import warnings
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from hybrid._array.saving import save_named
from hybrid._base import modes, names
from hybrid._formats.files import PathLike
from hybrid._graph.origin import Origin, locate
from hybrid._jit import dynamic, tracing
from hybrid._jit.arguments import Formals, split
from hybrid._jit.owners import BlockBase
from hybrid._jit.revision import Revision
from hybrid._numpy import kinds
from hybrid._precision import forms
from hybrid._precision.report import PrecisionReport
from hybrid.base import MXNetError
from hybrid.gluon import _loading, _narrowing, _structure
from hybrid.gluon._parameter import Contexts, Parameter
from hybrid.gluon._summary import summarize
from hybrid.gluon.parameter import ParameterDict
from hybrid.ndarray.ndarray import NDArray

Hook = Callable[..., Any]
_hook_numbers = itertools.count()
_modes = modes.current


def indent(text: str, spaces: int) -> str:
    """`text` with every line after the first indented."""
    return text.replace("\n", "\n" + " " * spaces)


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.blocks: list[Block] = []


_scopes = _Scopes()


class _NameScope:
    def __init__(self, block: Block) -> None:
        self._block = block

    def __enter__(self) -> Self:
        if not self._block._empty_prefix:
            _scopes.blocks.append(self._block)
            names.Prefix(self._block.prefix).__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._block._empty_prefix:
            _scopes.blocks.pop()
            names._current().__exit__()


class _Children(OrderedDict[str, "Block"]):
    """Reports its changes, since programs written for MXNet edit `_children` directly."""

    def __init__(self, *items: Any) -> None:
        self.revision = Revision()
        super().__init__(*items)


def _reporting(name: str) -> Callable[..., Any]:
    def method(self: _Children, *args: Any, **kwargs: Any) -> Any:
        result = getattr(OrderedDict, name)(self, *args, **kwargs)
        self.revision.advance()
        return result

    return method


for _name in ("__setitem__", "__delitem__", "pop", "popitem", "clear", "move_to_end"):
    setattr(_Children, _name, _reporting(_name))


class _KeywordHook:
    """A hook that takes the arguments as the caller spelled them."""

    def __init__(self, hook: Hook) -> None:
        self.hook = hook

    def __call__(self, *args: Any) -> None:
        self.hook(*args)


class HookHandle:
    """Removes a hook: by `detach()`, or at the end of a `with` block."""

    def __init__(self, hooks: dict[int, Hook], hook: Hook) -> None:
        self._hooks, self._key = hooks, next(_hook_numbers)
        while self._key in hooks:  # unpickled hooks were numbered by another process
            self._key = next(_hook_numbers)
        hooks[self._key] = hook

    def detach(self) -> None:
        self._hooks.pop(self._key, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()


class Block(BlockBase):
    """A layer or a model. Assign its children as attributes, and define `forward`.

    `prefix` starts the names of its parameters. `params` are another block's, to be shared by name.
    """

    # For `summary`: whether it has a row of its own, and whether it can run without being compiled.
    _is_layer = True
    _runs_as_python = True
    # Whether it is a HybridBlock that has a `forward` in place of a `hybrid_forward`.
    _traces_forward = False
    _dynamic_axes: dynamic.Dynamic = None
    # On what `hybrid.optimize` returns: the precision of each weight, and the errors that it measured.
    precision_report: PrecisionReport | None = None

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        parent = _scopes.blocks[-1] if _scopes.blocks else None
        self._empty_prefix = prefix == ""
        if prefix is None and parent is None:
            prefix = names._current().get(None, self._alias()) + "_"
        elif prefix is None:
            assert parent is not None
            alias = self._alias()
            prefix = f"{alias}{parent._child_numbers[alias]}_"
            parent._child_numbers[alias] += 1
        if params is not None:
            self._params = ParameterDict(params.prefix, params)
        elif parent is not None:
            self._params = ParameterDict(parent.params.prefix + prefix, parent.params._shared)
        else:
            self._params = ParameterDict(prefix)
        self._prefix: str = prefix if parent is None else parent.prefix + prefix
        self._name = self._prefix.removesuffix("_")
        self._child_numbers: Counter[str] = Counter()
        self._revision = Revision()
        self._children: OrderedDict[str, Block] = _Children()
        self._reg_params: dict[str, Parameter] = {}
        self._forward_hooks: dict[int, Hook] = {}
        self._forward_pre_hooks: dict[int, Hook] = {}

    def __repr__(self) -> str:
        children = [(key, value) for key, value in vars(self).items() if isinstance(value, Block)]
        lines = "\n".join(f"  ({key}): {indent(repr(child), 2)}" for key, child in children)
        return f"{type(self).__name__}(\n{lines}\n)"

    def __setattr__(self, name: str, value: Any) -> None:
        existing = vars(self).get(name)
        if isinstance(existing, Block | Parameter) and not isinstance(value, type(existing)):
            raise TypeError(
                f"{name} is a {type(existing).__name__} and cannot become a {type(value).__name__}; del it first"
            )
        if isinstance(value, Block | Parameter) and "_reg_params" not in vars(self):
            raise AttributeError(f"call super().__init__() in {type(self).__name__} before assigning {name}")
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter):
            self._reg_params[name] = value
            if _modes.np_array and not value._is_listed:
                # As in MXNet 2.0, which has no `params.get`.
                value.name = self._params.prefix + name
                self._params._add(value)
            if isinstance(existing, Parameter) and self._params._params.get(existing.name) is existing:
                del self._params._params[existing.name]
                self._params._params[value.name] = value
            self._revision.advance()
        elif name == "_children":
            value = _Children(value)
            self._revision.advance()
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if name in self._children:
            del self._children[name]
        if self._reg_params.pop(name, None):
            self._revision.advance()

    def _alias(self) -> str:
        """The stem of the automatic prefix."""
        return type(self).__name__.lower()

    @property
    def _label(self) -> str:
        return f"{self.name} ({type(self).__name__})" if self.name else type(self).__name__

    @property
    def prefix(self) -> str:
        return self._prefix

    @property
    def name(self) -> str:
        """The prefix without its last underscore."""
        return self._name

    @property
    def params(self) -> ParameterDict:
        """This block's own parameters, without its children's."""
        return self._params

    def name_scope(self) -> _NameScope:
        """A `with` block in which new blocks get this one's prefix, and are numbered from 0."""
        return _NameScope(self)

    def _descendants(self) -> Iterator[Block]:
        seen: set[int] = set()
        waiting = [self]
        while waiting:
            if id(block := waiting.pop()) not in seen:
                seen.add(id(block))
                waiting += reversed(block._children.values())
                yield block

    def _revisions(self) -> list[Revision]:
        assert isinstance(self._children, _Children)
        return [self._revision, self._children.revision, *(x._precision_revision for x in self._reg_params.values())]

    def _warn_of_hidden_children(self) -> None:
        seen = set(map(id, self._children.values()))
        for key, container in vars(self).items():
            waiting = [container] if key != "_children" and isinstance(container, list | tuple | dict) else []
            while waiting:
                item = waiting.pop()
                if isinstance(item, Block) and id(item) not in seen:
                    warnings.warn(
                        f"{type(self).__name__}.{key} holds blocks that are not children, so their parameters are "
                        "not collected; use nn.Sequential or register_child",
                        stacklevel=3,
                    )
                    break
                if isinstance(item, list | tuple | dict) and id(item) not in seen:
                    seen.add(id(item))
                    waiting += item.values() if isinstance(item, dict) else item

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """The parameters of this block and all below it, or those whose names start with a match of `select`."""
        self._warn_of_hidden_children()
        collected = ParameterDict(self._params.prefix)
        for name, parameter in self.params.items():
            stored = {part.name: part for part in parameter._parts.values()} or {name: parameter}
            collected.update({key: x for key, x in stored.items() if not select or re.match(select, key)})
        for child in self._children.values():
            collected.update(child.collect_params(select=select))
        return collected

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """The parameters by structural name, such as `features.0.weight`."""
        prefix += "." if prefix else ""
        collected = {prefix + key: parameter for key, parameter in self._reg_params.items()}
        for key, child in self._children.items():
            collected.update(child._collect_params_with_prefix(prefix + key))
        return collected

    def save_parameters(self, filename: PathLike, deduplicate: bool = False) -> None:
        """Write the arrays under structural names, which do not depend on prefixes.

        With `deduplicate`, a shared parameter is written under one of its names only. The weights of an optimized
        block are written in their precision.
        """
        parameters = self._collect_params_with_prefix()
        if deduplicate:
            parameters = {name: x for x, name in {x: name for name, x in parameters.items()}.items()}
        save_named(filename, *_narrowing.to_save(parameters))

    def load_parameters(
        self,
        filename: PathLike,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Read what `save_parameters` wrote. If anything does not fit, no parameter changes.

        With `cast_dtype`, differing dtypes become the parameter's ('current') or the file's ('saved'). The file of
        an optimized block gives each weight its precision, and hybridizes the blocks that hold narrow ones.
        """
        options = _loading.Options(ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)
        self._load(_loading.read_named(filename), filename, options)

    def load_dict(
        self,
        param_dict: Mapping[str, NDArray],
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """As `load_parameters`, from arrays in memory."""
        self._load(param_dict, None, _loading.Options(ctx, allow_missing, ignore_extra, cast_dtype, dtype_source))

    def _load(self, arrays: Mapping[str, NDArray], path: PathLike | None, options: _loading.Options) -> None:
        parameters, keys = self._collect_params_with_prefix(), list(arrays)
        are_known = all(key in parameters or forms.weight_name(key) in parameters for key in keys)
        if are_known or any("." in key and key == _loading.bare(key) for key in keys):
            self._commit_load(_loading.plan_load(parameters, arrays, path, options))
            return
        # Files from before structural names hold full names, less the block's prefix.
        parameters = self.collect_params()._params
        arrays = {self.prefix + _loading.bare(key): array for key, array in arrays.items()}
        _loading.plan_load(parameters, arrays, path, options, lambda: _loading.advise(keys, list(parameters), path))()

    def _commit_load(self, commit: Callable[[], None]) -> None:
        parameters = self._collect_params_with_prefix().values()
        before = [parameter._precision_revision.number for parameter in parameters]
        commit()
        if before != [parameter._precision_revision.number for parameter in parameters]:
            vars(self).pop("precision_report", None)
            self._hybridize_around({parameter for parameter in parameters if parameter._precision != "float32"})

    def _hybridize_around(self, weights: set[Parameter]) -> bool:
        """Compile each HybridBlock that has any of the `weights` at or below it. Its other settings stay."""
        below = [child._hybridize_around(weights) for child in self._children.values()]
        return any(below) or not weights.isdisjoint(self._reg_params.values())

    def save(self, prefix: PathLike) -> None:
        """Write the tree of blocks to `PREFIX-model.json`, and the parameters to `PREFIX-model.params`."""
        _structure.save(self, prefix)

    def load(self, prefix: PathLike) -> None:
        """Read what `save` wrote, here or in MXNet, into a model built in the same order, and hybridize it as it was.

        Children are matched by position, so their names may differ. If anything does not fit, nothing changes.
        """
        _structure.load(self, prefix)

    def save_params(self, filename: PathLike) -> None:
        """The older way of saving: full names, less this block's prefix."""
        warnings.warn("save_params is deprecated; use save_parameters", stacklevel=2)
        self.collect_params().save(filename, strip_prefix=self.prefix)

    def load_params(
        self, filename: PathLike, ctx: Contexts = None, allow_missing: bool = False, ignore_extra: bool = False
    ) -> None:
        """The older name of `load_parameters`."""
        warnings.warn("load_params is deprecated; use load_parameters", stacklevel=2)
        self.load_parameters(filename, ctx, allow_missing, ignore_extra)

    def register_child(self, block: Block, name: str | None = None) -> None:
        """Make `block` a child, by default under the next number. Assigning it to an attribute does this too."""
        if not isinstance(block, Block):
            raise TypeError(f"a child must be a Block, not {type(block).__name__}")
        if name is None:
            name = next(key for key in map(str, itertools.count(len(self._children))) if key not in self._children)
        self._children[name] = block

    def register_forward_pre_hook(self, hook: Hook, *, with_kwargs: bool = False) -> HookHandle:
        """Call `hook(block, inputs)` before each forward pass. Inside a hybridized parent it sees only the trace.

        Keywords that have a position are among `inputs`. `with_kwargs` calls `hook(block, args, kwargs)` instead.
        """
        return HookHandle(self._forward_pre_hooks, _KeywordHook(hook) if with_kwargs else hook)

    def register_forward_hook(self, hook: Hook, *, with_kwargs: bool = False) -> HookHandle:
        """As `register_forward_pre_hook`, but after each forward pass, and with its output as the last argument."""
        return HookHandle(self._forward_hooks, _KeywordHook(hook) if with_kwargs else hook)

    def register_op_hook(self, callback: Hook | None, monitor_all: bool = False) -> None:
        """After each call of a hybridized block, from this one down, call `callback(name, operator, array)`.

        It gets each operator's outputs and, with `monitor_all`, its inputs first. None removes the hook.
        """
        for child in self._children.values():
            child.register_op_hook(callback, monitor_all)

    def apply(self, fn: Callable[[Block], Any]) -> Self:
        """Call `fn` on every block below this one, children first, and then on this one."""
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    def initialize(
        self, init: Any = None, ctx: Contexts = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        """The same as `collect_params().initialize(...)`."""
        if force_reinit:  # or the biases would be drawn again, beside quantized weights that stay
            for parameter in self._collect_params_with_prefix().values():
                parameter._require_array()
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Hybridize every HybridBlock below this one, each with these arguments."""
        self._dynamic_axes = dynamic.checked(kwargs.get("dynamic"))
        for child in self._children.values():
            child.hybridize(active, **kwargs)

    def cast(self, dtype: Any) -> None:
        """Convert the parameters of this block and all below it."""
        for parameter in self._collect_params_with_prefix().values():
            parameter._require_castable(dtype)
        for child in self._children.values():
            child.cast(dtype)
        for parameter in self.params.values():
            parameter.cast(dtype)

    def summary(self, /, *inputs: Any, **keywords: Any) -> None:
        """Run the block on these arguments, and print each layer's output shape and number of parameters."""
        print(summarize(self, inputs, keywords))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if _modes.in_classic_layer:
                return kinds.outside_classic_layer(Block.__call__, self, *args, **kwargs)
            has_hooks = self._forward_pre_hooks or self._forward_hooks
            if kwargs or has_hooks or self._traces_forward or tracing.current.trace:
                return self._call_in_full(args, kwargs)
            # Python makes a call without a star in less time.
            return self.forward(args[0]) if len(args) == 1 else self.forward(*args)
        except MXNetError as error:
            locate(error, Origin(self._label))
            raise

    def _call_in_full(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if trace := tracing.current.trace:
            trace.blocks[id(self)] = self
        if not (self._forward_pre_hooks or self._forward_hooks) or (trace and not trace.hooks):
            return self._forward_checked(args, kwargs)
        inputs = split(self._forward_formals().bind(args, kwargs))[0] if kwargs else args

        def run(hooks: dict[int, Hook], *results: Any) -> None:
            for hook in list(hooks.values()):
                hook(self, *((args, dict(kwargs)) if isinstance(hook, _KeywordHook) else (inputs,)), *results)

        run(self._forward_pre_hooks)
        output = self._forward_checked(args, kwargs)
        run(self._forward_hooks, output)
        return output

    def _forward_checked(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return self._forward_for(args, kwargs)(*args, **kwargs)
        except TypeError:
            # If a keyword is at fault, Python's message does not say which block refused it.
            try:
                self._forward_formals().bind(args, kwargs)
            except TypeError as refusal:
                raise refusal from None
            raise

    def _forward_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        return self.forward

    def _own_formals(self) -> Formals:
        return Formals(self.forward, self._label)

    def _forward_formals(self) -> Formals:
        return self._own_formals()

    def _call_formals(self) -> Formals:
        return self._forward_formals() if type(self).__call__ is Block.__call__ else Formals(self.__call__, self._label)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the block computes. Call the block itself, not this method."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward")
