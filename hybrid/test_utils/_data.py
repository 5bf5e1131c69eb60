"""The data sets of MXNet's example scripts, in the places where those look for them. What is there is not fetched."""

import bz2
import os
import pickle
import shutil
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hybrid._base.errors import MXNetError, printable
from hybrid._formats.files import PathLike, atomic_write, identify
from hybrid.gluon import utils
from hybrid.gluon.data.vision.datasets import MNIST
from hybrid.io import MNISTIter
from hybrid_ir import Array

_CIFAR10_URL = "http://data.mxnet.io/mxnet/data/cifar10.zip"
_MNIST_PARTS = {"train": "train", "test": "t10k"}
_MNIST_KINDS = ("images-idx3", "labels-idx1")
_DATA = Path("data")


def download(
    url: str, fname: PathLike | None = None, dirname: PathLike | None = None, overwrite: bool = False, retries: int = 5
) -> str:
    """Fetch `url` as `fname` in the folder `dirname`, and return its path. By default the URL gives the name."""
    return utils.download(url, os.path.join(dirname or "", fname or ""), overwrite, retries=retries)


def _mnist_names(part: str) -> list[str]:
    return [f"{_MNIST_PARTS[part]}-{kind}-ubyte" for kind in _MNIST_KINDS]


def _read_mnist(part: str, home: Path) -> tuple[Array, Array]:
    """From `home`, the other folder that scripts use, or Gluon's. If none has the files, they are fetched to `home`."""

    def has_files(folder: Path) -> bool:
        return all((folder / name).is_file() or (folder / f"{name}.gz").is_file() for name in _mnist_names(part))

    gluons = Path(os.environ.get("MXNET_HOME", "~/.mxnet"), "datasets", "mnist").expanduser()
    dataset = MNIST(next(filter(has_files, (home, Path(), _DATA, gluons)), home), train=part == "train")
    return np.asarray(dataset._data)[..., 0], np.asarray(dataset._label)


def get_mnist() -> dict[str, Array]:
    """`train_data` and `test_data`, (count, 1, 28, 28) and from 0 to 1, with `train_label` and `test_label`."""
    found: dict[str, Array] = {}
    for part in _MNIST_PARTS:
        images, labels = _read_mnist(part, Path())
        found |= {f"{part}_data": images[:, None].astype(np.float32) / 255, f"{part}_label": labels.astype(np.int8)}
    return found


def get_mnist_ubyte() -> None:
    """Put MNIST's four IDX files, unpacked, in `data`."""
    for part in _MNIST_PARTS:
        paths = [_DATA / name for name in _mnist_names(part)]
        if not all(path.is_file() for path in paths):
            arrays = _read_mnist(part, _DATA)
            _DATA.mkdir(exist_ok=True)
            for path, array in zip(paths, arrays, strict=True):
                if not path.is_file():
                    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
                    with atomic_write(path) as file:
                        file.write(header + array.astype(np.uint8).tobytes())


def get_mnist_pkl() -> None:
    """Make `data/mnist.pkl.gz`: (rows of pixels over 256, labels) for training, validation and testing.

    It is written from the IDX files, since a pickle that was downloaded could run any code.
    """
    import gzip

    path = _DATA / "mnist.pkl.gz"
    if path.is_file():
        return
    (pixels, labels), test = (
        (images.reshape(len(images), -1).astype(np.float32) / 256, classes.astype(np.int64))
        for images, classes in (_read_mnist(part, _DATA) for part in _MNIST_PARTS)
    )
    edge = len(labels) * 5 // 6
    _DATA.mkdir(exist_ok=True)
    with atomic_write(path) as file, gzip.open(file, "wb", compresslevel=1) as packed:
        pickle.dump(((pixels[:edge], labels[:edge]), (pixels[edge:], labels[edge:]), test), packed)


def get_mnist_iterator(
    batch_size: int, input_shape: Sequence[int], num_parts: int = 1, part_index: int = 0
) -> tuple[MNISTIter, MNISTIter]:
    """For training and for validation. Images are flat unless `input_shape` has three axes."""
    get_mnist_ubyte()

    def iterator(part: str) -> MNISTIter:
        image, label = (_DATA / name for name in _mnist_names(part))
        flat = len(input_shape) != 3
        return MNISTIter(
            image=image, label=label, batch_size=batch_size, flat=flat, num_parts=num_parts, part_index=part_index
        )

    return iterator("train"), iterator("test")


def get_cifar10() -> None:
    """Put `train.rec`, `test.rec` and their `.lst` files in `data/cifar`, from `data/cifar10.zip`."""
    if not all((_DATA / "cifar" / f"{part}.rec").is_file() for part in ("train", "test")):
        _unzip(download(_CIFAR10_URL, dirname=_DATA), _DATA)


def get_zip_data(data_dir: PathLike, url: str, data_origin_name: str) -> None:
    """Unpack the zip archive at `url` in `data_dir`. `data_origin_name` is the archive's name, or something in it."""
    origin = Path(data_dir, data_origin_name)
    if not origin.exists():
        _unzip(download(url, dirname=data_dir), Path(data_dir))
    elif origin.suffix == ".zip" and origin.is_file():
        _unzip(origin, Path(data_dir))


def get_bz2_data(data_dir: PathLike, data_name: str, url: str, data_origin_name: str) -> None:
    """Make `data_name` in `data_dir` from the bzip2 file at `url`, which is there as `data_origin_name` meanwhile."""
    target, was_there = Path(data_dir, data_name), Path(data_dir, data_origin_name).exists()
    if target.exists():
        return
    archive = download(url, data_origin_name, data_dir)
    with bz2.open(archive) as source, atomic_write(target) as file:
        try:
            shutil.copyfileobj(source, file)
        except (EOFError, OSError) as error:
            if getattr(error, "errno", None):  # of the disk, and not of the data
                raise
            raise _damaged(archive) from error
    if not was_there:
        os.remove(archive)


def _damaged(path: PathLike) -> MXNetError:
    with open(path, "rb") as file:
        start = file.read(512)
    kind = None if start.startswith((b"PK", b"BZh")) else identify(start)
    return MXNetError(f"{os.fspath(path)!r} is {kind or 'damaged'}; delete it to download it again")


def _unzip(path: PathLike, folder: Path) -> None:
    """Write the files that `folder` lacks, so that a second call completes one that was interrupted."""
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                if os.path.isabs(name) or ".." in Path(name).parts:
                    raise MXNetError(f"{os.fspath(path)!r} holds {printable(name)}, which lies outside its folder")
            for member in archive.infolist():
                target = folder / member.filename
                (target if member.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
                if not target.exists():
                    with archive.open(member) as source, atomic_write(target) as file:
                        shutil.copyfileobj(source, file)
    except (zipfile.BadZipFile, EOFError, zlib.error) as error:
        raise _damaged(path) from error
