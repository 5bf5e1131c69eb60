"""Checking that the optimizer states in a file fit a trainer's parameters. A misfit raises ValueError."""

from collections.abc import Mapping, Sequence
from typing import Any

from hybrid.gluon._parameter import Parameter
from hybrid.optimizer import Optimizer
from hybrid.optimizer._base import Index
from hybrid.optimizer._builtin import could_be_state


def matched(saved: list[Any], parameters: Sequence[Parameter]) -> dict[Index, Parameter]:
    """Our parameter for each index in a file, which lists them in the same order."""
    if len(saved) != len(parameters):
        raise ValueError(f"it is for {len(saved)} parameters, but the trainer has {len(parameters)}")
    owners: dict[Index, Parameter] = {}
    for entry, parameter in zip(saved, parameters, strict=True):
        match entry:
            case [int(index), str(name), shape] if index not in owners:
                if shape is not None and parameter._has_shape and shape != parameter.shape:
                    raise ValueError(f"its {name} has the shape {shape}, but {parameter.name} {parameter.shape}")
                owners[index] = parameter
            case _:
                raise ValueError("its list of parameters is damaged")
    return owners


def check_states(optimizer: Optimizer, states: Mapping[Index, Any], owners: Mapping[Index, Parameter]) -> None:
    for index, parameter in owners.items():
        if not could_be_state(optimizer, states.get(index), parameter.shape if parameter._has_shape else None):
            raise ValueError(f"its optimizer state does not fit {parameter.name}")
