"""`npx.save` and `npx.load`."""

from typing import Any

from hybrid._array import saving
from hybrid._formats.files import PathLike


def save(file: PathLike, arr: saving.Saveable) -> None:
    """Write an array, a list or a dict of them, as `nd.save` does: the format is `.params`, not NumPy's `.npy`."""
    saving.save(file, arr)


def load(file: PathLike) -> Any:
    """The `np.ndarray`s of a `.params` or `.safetensors` file: a dict if they were saved with names, or a list."""
    return saving.load(file, lambda array: saving.as_stored(array).as_np_ndarray())
