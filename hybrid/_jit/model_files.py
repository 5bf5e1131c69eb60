"""A graph with its arrays, as Module and `export` write them: `PREFIX-symbol.json` and `PREFIX-NNNN.params`."""

import functools
import json
import logging
import os
from collections.abc import Collection, Mapping

from hybrid._array import saving
from hybrid._array.ndarray import NDArray, wrap
from hybrid._base.errors import MXNetError, printable
from hybrid._formats.files import PathLike, atomic_write
from hybrid._graph.annotations import NP_SHAPE
from hybrid._jit.symbol import Symbol, load
from hybrid_ir import bfloat16


def save_checkpoint(
    prefix: PathLike,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray],
    remove_amp_cast: bool = True,
) -> None:
    """Write the arrays, and the graph if there is one."""
    _, path = write(prefix, epoch, None if symbol is None else symbol.tojson(remove_amp_cast), arg_params, aux_params)
    logging.info('Saved checkpoint to "%s"', path)


def load_params(prefix: PathLike, epoch: int) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
    """The arguments and the auxiliary states of a checkpoint."""
    return read_arrays(_paths(prefix, epoch)[1])


def load_checkpoint(prefix: PathLike, epoch: int) -> tuple[Symbol, dict[str, NDArray], dict[str, NDArray]]:
    """The graph, the arguments and the auxiliary states."""
    return load(_paths(prefix, epoch)[0]), *load_params(prefix, epoch)


def states_path(prefix: PathLike, epoch: int) -> str:
    """Where the optimizer's states lie."""
    return f"{os.fspath(prefix)}-{epoch:04d}.states"


def _paths(prefix: PathLike, epoch: int) -> tuple[str, str]:
    return f"{os.fspath(prefix)}-symbol.json", f"{os.fspath(prefix)}-{epoch:04d}.params"


def tagged(args: Mapping[str, NDArray], states: Mapping[str, NDArray]) -> dict[str, NDArray]:
    return {f"{tag}:{name}": x for tag, arrays in (("arg", args), ("aux", states)) for name, x in arrays.items()}


def write(
    prefix: PathLike,
    epoch: int,
    graph: str | None,
    args: Mapping[str, NDArray],
    states: Mapping[str, NDArray],
    args_in_bfloat16: Collection[str] = (),
) -> tuple[str, str]:
    paths = _paths(prefix, epoch)
    # MXNet reads a file of arrays only in the mode that it is for, which must therefore be the graph's.
    np_shape = graph is not None and NP_SHAPE in json.loads(graph)["attrs"]
    if np_shape:
        # In that mode MXNet's parameters cannot be bfloat16. The graph says that they are rounded.
        rounded = {name: wrap(args[name]._data.astype(bfloat16()).astype("float32")) for name in args_in_bfloat16}
        args, args_in_bfloat16 = {**args, **rounded}, ()
    in_bfloat16 = [f"arg:{name}" for name in args_in_bfloat16]
    save = functools.partial(saving.save_named, paths[1], tagged(args, states), in_bfloat16, np_shape)
    if graph is None:
        save()
        return paths
    # The graph is put in place last, so a failure while writing either file leaves the old pair whole.
    with atomic_write(paths[0]) as file:
        file.write(graph.encode())
        file.flush()
        save()
    return paths


def read_arrays(path: PathLike) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
    arrays = saving.load(path, wrap) or {}
    if not isinstance(arrays, dict) or not all(name.startswith(("arg:", "aux:")) for name in arrays):
        raise MXNetError(
            f"{printable(os.fsdecode(path))} is no checkpoint, as its names do not start with arg: or aux:; "
            "read it with load_parameters or nd.load"
        )
    args, states = ({name[4:]: x for name, x in arrays.items() if name.startswith(tag)} for tag in ("arg:", "aux:"))
    return args, states
