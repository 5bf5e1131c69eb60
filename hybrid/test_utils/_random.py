"""Random shapes and arrays. They all follow `np.random.seed`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from hybrid import ndarray
from hybrid._base.sampling import one_of
from hybrid.context import Context
from hybrid.ndarray import sparse
from hybrid.ndarray.ndarray import NDArray
from hybrid_ir import Array

Modifier = Callable[[Any], Any] | None


def _random_shape(limits: Sequence[int], allow_zero_size: bool) -> tuple[int, ...]:
    return tuple(int(np.random.randint(0 if allow_zero_size else 1, limit + 1)) for limit in limits)


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    """`num_dim` random extents of at most `dim`."""
    return _random_shape([dim] * num_dim, allow_zero_size)


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    """Two random extents within these limits."""
    return _random_shape([dim0, dim1], allow_zero_size)


def rand_shape_3d(dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    """Three random extents within these limits."""
    return _random_shape([dim0, dim1, dim2], allow_zero_size)


def random_arrays(*shapes: Sequence[int]) -> Any:
    """Standard normal NumPy arrays of float32: a list of them, or for one shape the array itself."""
    arrays = [np.asarray(np.random.standard_normal(tuple(shape)), np.float32) for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def random_uniform_arrays(
    *shapes: Sequence[int], low: float = 0, high: float = 1, dtype: DTypeLike = np.float32
) -> list[Array]:
    """A uniform NumPy array for each shape."""
    return [np.asarray(np.random.uniform(low, high, shape), dtype) for shape in shapes]


def random_sample(population: Sequence[Any], k: int) -> list[Any]:
    """`k` distinct items, in a random order."""
    return [population[at] for at in np.random.choice(len(population), k, replace=False)]


def rand_ndarray(
    shape: Sequence[int],
    stype: str = "default",
    density: float | None = None,
    dtype: DTypeLike | None = None,
    modifier_func: Modifier = None,
    shuffle_csr_indices: bool = False,
    distribution: str | None = None,
    ctx: Context | None = None,
) -> NDArray:
    """A standard normal array, or for another `stype` that of `rand_sparse_ndarray`."""
    if stype != "default":
        options: dict[str, Any] = {"modifier_func": modifier_func, "shuffle_csr_indices": shuffle_csr_indices}
        return rand_sparse_ndarray(shape, stype, density, dtype, distribution, ctx=ctx, **options)[0]
    return ndarray.array(_modified(random_arrays(shape), modifier_func), ctx=ctx, dtype=dtype or np.float32)


def rand_sparse_ndarray(
    shape: Sequence[int],
    stype: str,
    density: float | None = None,
    dtype: DTypeLike | None = None,
    distribution: str | None = None,
    data_init: float | None = None,
    rsp_indices: Sequence[int] | None = None,
    modifier_func: Modifier = None,
    shuffle_csr_indices: bool = False,
    ctx: Context | None = None,
) -> tuple[NDArray, tuple[Any, ...]]:
    """A sparse array and its parts: `(values, rows)` in NumPy for "row_sparse", `(indptr, indices, data)` for "csr".

    A share `density` of the rows or elements is stored, or the rows `rsp_indices`. Values are `data_init`, or uniform
    from 0 to 1, and then pass through `modifier_func`. With the `distribution` "powerlaw", each row of a CSR matrix
    has twice as many elements as the one before.
    """
    one_of(("row_sparse", "csr"), "stype", stype)
    one_of((None, "uniform", "powerlaw") if stype == "csr" else (None, "uniform"), "distribution", distribution)
    density, shape, dtype = np.random.rand() if density is None else density, tuple(shape), dtype or np.float32
    if not 0 <= density <= 1:
        raise ValueError(f"density must be from 0 to 1, not {density}")

    def values(*extents: int) -> Array:
        drawn = 1 - np.random.rand(*extents) if data_init is None else np.full(extents, data_init)
        return _modified(drawn, modifier_func).astype(dtype)

    if stype == "row_sparse":
        drawn = np.flatnonzero(np.random.rand(shape[0]) < density)
        rows = drawn if rsp_indices is None else np.unique(np.asarray(rsp_indices, np.int64))
        parts = values(len(rows), *shape[1:]), rows
        return sparse.row_sparse_array(parts, shape=shape, ctx=ctx, dtype=dtype), parts
    if len(shape) != 2:
        raise ValueError(f"a CSR matrix has two axes, not the shape {shape}")
    counts = (
        _doubling(*shape, density) if distribution == "powerlaw" else np.random.binomial(shape[1], density, shape[0])
    )
    generator = np.random.default_rng(np.random.randint(2**31))  # which draws few of many without listing them all
    drawn_rows = (generator.choice(shape[1], count, replace=False) for count in counts)
    columns = np.concatenate([np.zeros(0, np.int64), *(x if shuffle_csr_indices else np.sort(x) for x in drawn_rows)])
    starts = np.concatenate([[0], np.cumsum(counts)])
    matrix = sparse.csr_matrix((values(len(columns)), columns, starts), shape=shape, ctx=ctx, dtype=dtype)
    return matrix, (matrix.indptr, matrix.indices, matrix.data)


def _modified(values: Array, modifier: Modifier) -> Array:
    return np.vectorize(modifier, [values.dtype])(values) if modifier else values


def _doubling(rows: int, columns: int, density: float) -> Array:
    """How many elements each row has: one at least, and twice those of the row before for as long as any are left."""
    spare = int(rows * columns * density) - rows
    if spare < rows:
        raise ValueError(f"a power law needs two elements a row, which a density of {density} does not give")
    wanted = np.minimum(2 ** np.minimum(np.arange(1, rows + 1), 62), columns) - 1
    extra: Array = np.diff(np.minimum(np.cumsum(wanted), spare), prepend=0)
    return extra + 1
