"""Loading arrays into parameters, all or nothing, and saying what to call when the names do not match."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from hybrid._array import saving
from hybrid._base import modes
from hybrid._base.errors import printable
from hybrid._formats.files import PathLike
from hybrid._precision.forms import Form
from hybrid.base import MXNetError
from hybrid.gluon import _narrowing
from hybrid.gluon._copies import Contexts, listed_contexts
from hybrid.gluon._parameter import MismatchError, Parameter
from hybrid.ndarray.ndarray import NDArray


class Options(NamedTuple):
    ctx: Contexts = None
    allow_missing: bool = False
    ignore_extra: bool = False
    cast_dtype: bool = False
    dtype_source: str = "current"


_STRICT = Options()


def read_named(path: PathLike) -> dict[str, NDArray]:
    arrays = saving.load(path, saving.as_stored)
    if arrays and not isinstance(arrays, dict):
        raise MismatchError(f"{printable(os.fsdecode(path))} holds a list of arrays without names; use nd.load")
    return arrays or {}


def bare(name: str) -> str:
    return name[4:] if name.startswith(("arg:", "aux:")) else name


def plan_load(
    parameters: Mapping[str, Parameter],
    arrays: Mapping[str, NDArray],
    source: PathLike | None,
    options: Options = _STRICT,
    advice: Callable[[], str] = str,
) -> Callable[[], None]:
    """Check that `arrays` fit the `parameters` of the same names, and return the function that copies them in.

    Weights take the precision that the arrays mark them with.
    """
    if options.dtype_source not in ("current", "saved"):
        raise ValueError(f"dtype_source must be 'current' or 'saved', not {options.dtype_source!r}")
    if options.ctx is not None:
        listed_contexts(options.ctx)
    failure = f"cannot load {printable(os.fsdecode(source)) if source else 'the arrays'}"
    try:
        named_forms, arrays = _narrowing.forms_among(arrays, parameters)
    except MismatchError as error:
        raise MismatchError(printable(f"{failure}: {error}")) from None
    arrays = {name: _with_rank_of(parameters[name], x) if name in parameters else x for name, x in arrays.items()}
    # A shared parameter has several names, and any one of them will do.
    forms = {parameters[name]: form for name, form in named_forms.items()}
    chosen = {parameters[name]: array for name, array in arrays.items() if name in parameters}
    given = chosen.keys() | forms.keys()
    missing = [] if options.allow_missing else [name for name, x in parameters.items() if x not in given]
    extra = [] if options.ignore_extra else [name for name in arrays if name not in parameters]
    if missing or extra:
        faults = [f"it lacks {_some(missing)}"] * bool(missing) + [f"the block has no {_some(extra)}"] * bool(extra)
        flags = ["allow_missing=True"] * bool(missing) + ["ignore_extra=True"] * bool(extra)
        way_out = advice() or f"To load what matches, pass {' and '.join(flags)}."
        raise MismatchError(f"{failure}: {', and '.join(faults)}.\n{way_out}")
    for name, array in arrays.items():
        if name in parameters:
            try:
                if not isinstance(array, NDArray):
                    raise MismatchError(f"it must be an NDArray, not {type(array).__name__}")
                _check(parameters[name], array, forms.get(parameters[name]), options)
            except MXNetError as error:
                raise MismatchError(printable(f"{failure}: {name}: {error}")) from None

    def commit() -> None:
        _narrowing.install(forms)
        for parameter in forms:
            if parameter._parts and options.ctx is not None:
                parameter.reset_ctx(options.ctx)
        for parameter, array in chosen.items():
            parameter._load_init(array, options.ctx, options.cast_dtype, options.dtype_source)

    return commit


def _with_rank_of(parameter: Parameter, array: NDArray) -> NDArray:
    """Outside NumPy-shape mode one number has the shape (1,), so either shape serves for the other."""
    if not isinstance(array, NDArray) or array.shape not in ((), (1,)):
        return array
    is_open = modes.current.np_shape and not parameter._shape
    shape = () if parameter._is_scalar else array.shape if is_open else (1,)
    return array if shape == array.shape else array._view(shape)


def _check(parameter: Parameter, array: NDArray, form: Form | None, options: Options) -> None:
    if form is None:
        parameter._require_array()
        parameter._require_castable(array.dtype if options.dtype_source == "saved" else parameter.dtype)
    elif form.parts:
        raise MismatchError(f"it holds floats, and under another name the same weight is {form.precision}")
    parameter._check_loadable(array, options.cast_dtype)


def _some(names: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.200}" for name in names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def advise(keys: Sequence[str], wanted: Sequence[str], path: PathLike | None) -> str:
    """How to load arrays named `keys` into a block `net` with the full names `wanted`, if that can be told."""
    saved = list(map(bare, keys))
    file = repr(os.fspath(path)) if path else "filename"
    arrays = f"mx.nd.load({file})" if path else "arrays"
    if not saved or not wanted:
        return ""
    if set(saved) == set(wanted):
        return f"It holds full names. Use:\n    net.collect_params().load({file})"
    if any("." in name for name in saved) and not any("." in name for name in wanted):
        return f"It holds the names that save_parameters writes. Use:\n    net.load_parameters({file})"
    for old in _prefixes(set(saved) - set(wanted)):
        for new in _prefixes(set(wanted) - set(saved)):
            if not old and {new + name for name in saved} == set(wanted):
                call = f"load({file}, restore_prefix={new!r})"
            elif old and {bare(key.replace(old, new, 1)) for key in keys} == set(wanted):
                call = f"load_dict({{k.replace({old!r}, {new!r}, 1): v for k, v in {arrays}.items()}})"
            else:
                continue
            return f"{_differ(old, new)} Use:\n    net.collect_params().{call}"
    if [re.sub(r"\d+", "", name) for name in saved] == [re.sub(r"\d+", "", name) for name in wanted]:
        old, new = next((a, b) for a, b in zip(saved, wanted, strict=True) if a != b)
        call = f"load_dict(dict(zip(net.collect_params(), {arrays}.values())))"
        differ = _differ(old[: old.rfind("_") + 1], new[: new.rfind("_") + 1])
        return f"{differ} Only the automatic numbers differ. To load in order, use:\n    net.collect_params().{call}"
    return ""


def _differ(old: str, new: str) -> str:
    return f"The saved names have the prefix {old!r} where the block's have {new!r}."


def _prefixes(names: Collection[str]) -> list[str]:
    """The prefixes that all of `names` have, shortest first. The empty one is last, as it explains least."""
    common = os.path.commonprefix(list(names))[:200]  # noqa: RUF071 (names, not paths)
    return [common[: at + 1] for at, char in enumerate(common) if char == "_"] + [""]
