"""A block, as the walks over a model that its own methods start see it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from hybrid._formats.files import PathLike
from hybrid.gluon.parameter import Parameter, ParameterDict


class Tree(Protocol):
    _reg_params: dict[str, Parameter]
    _is_layer: bool
    _runs_as_python: bool

    @property
    def name(self) -> str: ...

    @property
    def params(self) -> ParameterDict: ...

    @property
    def _label(self) -> str: ...

    @property
    def _children(self) -> Mapping[str, Tree]: ...

    def _descendants(self) -> Iterator[Tree]: ...

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    def _commit_load(self, commit: Callable[[], None]) -> None: ...

    def hybridize(self) -> None: ...

    def save_parameters(self, filename: PathLike) -> None: ...

    def register_forward_hook(self, hook: Callable[..., Any]) -> AbstractContextManager[Any]: ...
