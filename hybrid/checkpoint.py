"""All that a training run needs to go on, in one file that is written atomically and holds no code."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from hybrid._array import trees
from hybrid._exec import rng
from hybrid._formats.files import PathLike
from hybrid._jit import histories
from hybrid._jit.revision import Revision
from hybrid.gluon._copies import are_alike
from hybrid.gluon._loading import plan_load
from hybrid.gluon._narrowing import expanded
from hybrid.gluon.block import Block
from hybrid.gluon.parameter import Parameter
from hybrid.gluon.trainer import Trainer
from hybrid.kvstore._sums import copy_into
from hybrid.ndarray.ndarray import NDArray
from hybrid.optimizer._builtin import type_of

__all__ = ["load", "save"]


def save(path: PathLike, net: Block | None = None, trainer: Trainer | None = None, **extra: Any) -> None:
    """Write the net's parameters, the trainer's optimizer and schedule, the random state, and `extra`.

    It also notes which versions of programs the run has used, as they decide the last bits of its numbers.
    The random state is that of `hybrid.random`, `numpy.random` and `random`. Extra values are numbers, strings, bytes,
    None, arrays, and lists, tuples or dicts of those.
    """
    _check_types(net, trainer)
    tree: dict[str, Any] = {"extra": extra, "random": _random_state()}
    held: dict[Parameter, str] = {}
    if net is not None:
        for name, parameter in expanded(net._collect_params_with_prefix()).items():
            held.setdefault(parameter, name)
        tree["net"] = {name: parameter._merged() for parameter, name in held.items()}
    if trainer is not None:
        # A loss, for one, may have parameters of its own.
        others = {name: x._merged() for name, x in _by_position(trainer).items() if x not in held and x._data}
        tree["trainer"] = {**trainer._snapshot(), "weights": others}
    if copies := {name: x._data for name, x in _named(net, trainer).items() if x._data and not are_alike(x._data)}:
        tree["copies"] = copies
    tree["versions"] = histories.snapshot(*_run(net, trainer))
    trees.write(path, tree)


def load(path: PathLike, net: Block | None = None, trainer: Trainer | None = None) -> dict[str, Any]:
    """Restore the random state, and the net and the trainer if given. Returns the extra values.

    If anything does not fit, nothing is changed.
    """
    _check_types(net, trainer)
    tree = trees.read(path)
    extra = tree.get("extra")
    if not isinstance(extra, dict):
        raise trees.refusal(path, "it is not from checkpoint.save; if it is from save_states, use load_states")
    commits = []
    if net is not None:
        commits.append(_plan_weights(expanded(net._collect_params_with_prefix()), tree.get("net"), path))
    if trainer is not None:
        commits.append(trainer._plan_restore(tree.get("trainer"), path))
        weights = tree["trainer"].get("weights")
        wanted = {name: x for name, x in _by_position(trainer).items() if isinstance(weights, dict) and name in weights}
        commits.append(_plan_weights(wanted, weights, path))
    commits.append(lambda: _restore_copies(_named(net, trainer), tree.get("copies")))
    commits.append(_plan_random(tree.get("random"), path))
    commits.append(histories.plan_restore(tree, *_run(net, trainer), path))
    for commit in commits:
        commit()
    return extra


def _check_types(net: object, trainer: object) -> None:
    for name, value, kind in ("net", net, Block), ("trainer", trainer, Trainer):
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


def _run(net: Block | None, trainer: Trainer | None) -> tuple[histories.Scope, histories.Histories | None]:
    scope = {} if net is None else {"net": _places(net)}
    return (scope, None) if trainer is None else ({**scope, "trainer": trainer._places()}, trainer._histories)


def _places(block: Block, path: str = "net") -> dict[Revision, str]:
    """The structural name of each block and parameter."""
    places = {parameter._revision: f"{path}.{key}" for key, parameter in block._reg_params.items()}
    for key, child in block._children.items():
        places |= _places(child, f"{path}.{key}")
    return places | {block._revision: path}


def _by_position(trainer: Trainer) -> dict[str, Parameter]:
    return {str(position): parameter for position, parameter in enumerate(trainer._given)}


def _named(net: Block | None, trainer: Trainer | None) -> dict[str, Parameter]:
    """Each parameter once, by its structural name or else by its position in the trainer."""
    named = {} if trainer is None else _by_position(trainer)
    named |= {} if net is None else {f"net.{name}": x for name, x in net._collect_params_with_prefix().items()}
    return {name: x for x, name in {x: name for name, x in named.items()}.items()}


def _restore_copies(parameters: dict[str, Parameter], saved: Any) -> None:
    """Copies that differed, such as BatchNorm's statistics, differ again on as many contexts. Others keep the mean."""
    for name, parameter in parameters.items():
        match saved.get(name) if isinstance(saved, dict) else None, parameter._data:
            case list(arrays), list(copies) if len(arrays) == len(copies):
                if all(isinstance(x, NDArray) and type_of(x) == type_of(copies[0]) for x in arrays):
                    for target, array in zip(copies, arrays, strict=True):
                        copy_into([target], array)


def _plan_weights(parameters: dict[str, Parameter], arrays: Any, path: PathLike) -> Callable[[], None]:
    if not isinstance(arrays, dict) or not all(isinstance(name, str) for name in arrays):
        raise trees.refusal(path, "it holds no net")
    return plan_load(parameters, arrays, path, advice=lambda: "It was saved from a net of another structure.")


def _random_state() -> dict[str, Any]:
    version, words, gaussian = random.getstate()
    python = version, np.array(words, "uint32"), gaussian
    return {"hybrid": rng.get_state(), "numpy": np.random.get_state(legacy=False), "python": python}


def _plan_random(saved: Any, path: PathLike) -> Callable[[], None]:
    def restore(state: Any) -> None:
        version, words, gaussian = state["python"]
        random.setstate((version, tuple(map(int, words)), gaussian))
        # NumPy would index its table at any position that it is given.
        if not 0 <= state["numpy"]["state"].get("pos", 0) <= 624:
            raise ValueError
        np.random.set_state(state["numpy"])
        rng.set_state(state["hybrid"])

    # Only the generators know what they accept, so try it and go back.
    before = _random_state()
    try:
        restore(saved)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise trees.refusal(path, "its random state is damaged") from None
    finally:
        restore(before)
    return lambda: restore(saved)
