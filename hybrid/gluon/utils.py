"""Splitting batches, clipping gradients and downloading files."""

import hashlib
import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from hybrid import ndarray as nd
from hybrid import numpy
from hybrid._base import modes
from hybrid._base.errors import printable
from hybrid._base.sampling import at_least, one_of, share
from hybrid._formats.files import PathLike
from hybrid._numpy.kinds import on_classic_views
from hybrid.context import Context
from hybrid.ndarray.ndarray import NDArray
from hybrid.optimizer._clipping import global_norm, rescale

__all__ = ["check_sha1", "clip_global_norm", "download", "shape_is_known", "split_and_load", "split_data"]

_DEFAULT_REPOSITORY = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com/"


@on_classic_views
def split_data(data: NDArray, num_slice: int, batch_axis: int = 0, even_split: bool = True) -> list[NDArray]:
    """Cut `data` into `num_slice` arrays. Without `even_split`, the first ones may be longer by one."""
    size = data.shape[batch_axis]
    if size < at_least(1, "num_slice", num_slice) or (even_split and size % num_slice):
        raise ValueError(
            f"cannot split axis {batch_axis} of shape {data.shape} into {num_slice} slices: use a batch size that is "
            f"a multiple of {num_slice}, or even_split=False with one of at least {num_slice}"
        )
    runs = (share(size, num_slice, index) for index in range(num_slice))
    return [nd.slice_axis(data, axis=batch_axis, begin=run.start, end=run.stop) for run in runs]


def split_and_load(
    data: Any, ctx_list: Sequence[Context], batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    """Cut `data` as `split_data` does, and put one slice on each context."""
    if not isinstance(data, NDArray):
        data = (numpy.array if modes.current.np_array else nd.array)(data, ctx=ctx_list[0])
    slices = [data] if len(ctx_list) == 1 else split_data(data, len(ctx_list), batch_axis, even_split)
    return [part.as_in_context(context) for part, context in zip(slices, ctx_list, strict=True)]


def clip_global_norm(arrays: Sequence[NDArray], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scale `arrays` in place so that their joint 2-norm is at most `max_norm`, and return the norm that they had.

    With `check_isfinite` that is a number, and a warning comes if it is not finite. Otherwise it is an array.
    """
    if not arrays:
        raise ValueError("clip_global_norm needs at least one array")
    norm = global_norm(arrays)
    if check_isfinite and not math.isfinite(norm):
        warnings.warn("the norm is NaN or infinite, so the clipped arrays are meaningless", stacklevel=2)
    scale = max_norm / (norm + 1e-8)
    if scale < 1:
        for array in arrays:
            rescale(array, scale)
    total = nd.array([norm], arrays[0].context, np.promote_types(arrays[0].dtype, np.float32))
    if check_isfinite:
        return total.asscalar()
    return total.as_np_ndarray().reshape(()) if arrays[0]._is_numpy else total


def shape_is_known(shape: Sequence[int] | None) -> bool:
    """Whether a shape has axes, none of which is 0, the mark of an extent still to be inferred.

    After `set_np()` that mark is -1, and a shape may have no axes.
    """
    if modes.current.np_shape:
        return shape is not None and all(extent >= 0 for extent in shape)
    return shape is not None and len(shape) > 0 and all(extent > 0 for extent in shape)


def check_sha1(filename: PathLike, sha1_hash: str) -> bool:
    """Whether the SHA-1 of the file is this hexadecimal one."""
    with open(filename, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest() == sha1_hash.lower()


def download(
    url: str,
    path: PathLike | None = None,
    overwrite: bool = False,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
) -> str:
    """Fetch `url` to the file or into the folder `path`, and return the file's name.

    A file that is there is kept, unless `overwrite` is set or its SHA-1 is wrong. A failure changes nothing.
    A broken connection, a busy server or a wrong SHA-1 is tried again `retries` times, after growing pauses.
    """
    from hybrid.gluon._download import fetch  # requests is slow to import

    one_of(("http", "https"), f"the scheme of {url!r}", urlsplit(url).scheme)
    at_least(0, "retries", retries)
    target = os.path.expanduser(path or "")
    if not os.path.basename(target) or os.path.isdir(target):
        name = urlsplit(url).path.rpartition("/")[2]
        if name in ("", ".", ".."):
            raise ValueError(f"{url!r} does not end in a file name; give one as path")
        target = os.path.join(target, name)
    if not overwrite and os.path.exists(target) and (not sha1_hash or check_sha1(target, sha1_hash)):
        return target
    if not verify_ssl:
        warnings.warn(f"the certificate of {url!r} is not verified", stacklevel=2)
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    try:
        fetch(url, target, sha1_hash, retries, verify_ssl)
    except OSError as error:
        raise OSError(f"cannot download {url!r} to {target!r}: {printable(str(error))}") from error
    return target


def _get_repo_url() -> str:
    """Where datasets and models are downloaded from."""
    return os.environ.get("MXNET_GLUON_REPO", _DEFAULT_REPOSITORY).rstrip("/") + "/"


def _get_repo_file_url(namespace: str, filename: str) -> str:
    return f"{_get_repo_url()}{namespace}/{filename}"
