"""Datasets of (image, label). An image is a uint8 NDArray of shape (height, width, channels)."""

import os
import shutil
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hybrid import recordio
from hybrid._array.ndarray import in_mode, wrap
from hybrid._formats.files import PathLike, atomic_write, identify
from hybrid._formats.idx import read_labelled_images
from hybrid._images import pixels
from hybrid.base import MXNetError
from hybrid.gluon import utils
from hybrid.gluon.data._batching import Batch, gather
from hybrid.gluon.data.dataset import Dataset, RecordFileDataset
from hybrid.image import imread
from hybrid_ir import Array

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "ImageFolderDataset", "ImageRecordDataset"]

_Transform = Callable[[Any, Any], Any] | None

_SHA1 = {
    "mnist/train-images-idx3-ubyte.gz": "6c95f4b05d2bf285e1bfb0e7960c31bd3b3f8a7d",
    "mnist/train-labels-idx1-ubyte.gz": "2a80914081dc54586dbdf242f9805a6b8d2a15fc",
    "mnist/t10k-images-idx3-ubyte.gz": "c3a25af1f52dad7f726cce8cacb138654b760d48",
    "mnist/t10k-labels-idx1-ubyte.gz": "763e7fa3757d93b0cdec073cef058b2004252c17",
    "fashion-mnist/train-images-idx3-ubyte.gz": "0cf37b0d40ed5169c6b3aba31069a9770ac9043d",
    "fashion-mnist/train-labels-idx1-ubyte.gz": "236021d52f1e40852b06a4c3008d8de8aef1e40b",
    "fashion-mnist/t10k-images-idx3-ubyte.gz": "626ed6a7c06dd17c0eec72fa3be1740f146a2863",
    "fashion-mnist/t10k-labels-idx1-ubyte.gz": "17f9ab60e7257a1620f4ad76bbbaf857c3920701",
    "cifar10/cifar-10-binary.tar.gz": "fab780a1e191a7eda0f345501ccd62d20f7ed891",
    "cifar100/cifar-100-binary.tar.gz": "a0bb982c76b83111308126cc779a992fa506b90b",
}


def _sample(transform: _Transform, image: Any, label: Any) -> Any:
    return (image, label) if transform is None else transform(image, label)


class _Published(Dataset):
    """Held in memory. Files that `root` lacks are downloaded to it."""

    _name: str

    def __init__(self, root: PathLike | None = None, train: bool = True, transform: _Transform = None) -> None:
        default = Path(os.environ.get("MXNET_HOME", "~/.mxnet"), "datasets", self._name)
        self._root = Path(default if root is None else root).expanduser()
        self._train, self._transform = train, transform
        images, labels = self._read()
        self._data, labels = in_mode(wrap(images)), labels.astype(np.int32)
        self._label = in_mode(wrap(labels)) if self._data._is_numpy else labels

    def __len__(self) -> int:
        return len(self._label)

    def __getitem__(self, idx: Any) -> Any:
        return _sample(self._transform, self._data[idx], self._label[idx])

    def _read_batch(self, indices: Sequence[int]) -> Batch | None:
        return gather([self._data, self._label], indices) if self._transform is None else None

    def _read(self) -> tuple[Array, Array]:
        raise NotImplementedError

    def _obtain(self, filename: str) -> Path:
        path = self._root / filename
        if not path.exists():
            url = utils._get_repo_file_url(f"gluon/dataset/{self._name}", filename)
            utils.download(url, path, sha1_hash=_SHA1[f"{self._name}/{filename}"])
        return path


class MNIST(_Published):
    """Handwritten digits, 28x28x1, from the IDX files in `root`: by default ~/.mxnet/datasets/mnist."""

    _name = "mnist"

    def _read(self) -> tuple[Array, Array]:
        part = "train" if self._train else "t10k"
        unpacked = [self._root / f"{part}-{kind}-ubyte" for kind in ("images-idx3", "labels-idx1")]
        paths = [path if path.is_file() else self._obtain(f"{path.name}.gz") for path in unpacked]
        images, labels = read_labelled_images(*paths)
        return images[..., None], labels


class FashionMNIST(MNIST):
    """Zalando's pictures of clothes, in MNIST's format. `root` is by default ~/.mxnet/datasets/fashion-mnist."""

    _name = "fashion-mnist"


class CIFAR10(_Published):
    """Photographs in 10 classes, 32x32x3, from the binary files in `root`: by default ~/.mxnet/datasets/cifar10."""

    _name, _archive = "cifar10", "cifar-10-binary.tar.gz"
    _label_bytes, _label_column = 1, 0

    def _filenames(self) -> list[str]:
        return [f"data_batch_{number}.bin" for number in range(1, 6)] if self._train else ["test_batch.bin"]

    def _read(self) -> tuple[Array, Array]:
        if missing := {name for name in self._filenames() if not (self._root / name).exists()}:
            self._extract(missing)
        rows = np.concatenate([self._read_rows(self._root / name) for name in self._filenames()])
        return rows[:, self._label_bytes :].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), rows[:, self._label_column]

    def _read_rows(self, path: Path) -> Array:
        content, width = path.read_bytes(), self._label_bytes + 3 * 32 * 32
        if not content or len(content) % width:
            kind = identify(content) or f"cut short: {len(content)} bytes are no whole number of {width}-byte images"
            raise MXNetError(f"cannot read {str(path)!r}: the file is {kind}")
        return np.frombuffer(content, np.uint8).reshape(-1, width)

    def _extract(self, missing: set[str]) -> None:
        import tarfile
        import zlib

        path = self._obtain(self._archive)
        try:
            with tarfile.open(path) as archive:
                for member in archive:
                    # Only names that we expect are written, so the archive cannot reach outside `root`.
                    name = os.path.basename(member.name)
                    if name in missing and member.isfile() and (source := archive.extractfile(member)):
                        with atomic_write(self._root / name) as file:
                            shutil.copyfileobj(source, file)
                        missing.remove(name)
        except (tarfile.TarError, EOFError, zlib.error) as error:
            raise MXNetError(f"{str(path)!r} is damaged; delete it to download it again") from error
        if missing:
            raise MXNetError(f"{str(path)!r} lacks {', '.join(sorted(missing))}")


class CIFAR100(CIFAR10):
    """As CIFAR10, in 20 classes, or 100 with `fine_label`. `root` is by default ~/.mxnet/datasets/cifar100."""

    _name, _archive = "cifar100", "cifar-100-binary.tar.gz"
    _label_bytes = 2

    def __init__(
        self, root: PathLike | None = None, fine_label: bool = False, train: bool = True, transform: _Transform = None
    ) -> None:
        self._label_column = int(bool(fine_label))
        super().__init__(root, train, transform)

    def _filenames(self) -> list[str]:
        return ["train.bin" if self._train else "test.bin"]


class ImageRecordDataset(RecordFileDataset):
    """The images and labels of a `.rec` file: RGB if `flag` is 1, and grey if 0."""

    def __init__(self, filename: PathLike, flag: int = 1, transform: _Transform = None) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: int) -> Any:
        header, content = recordio.unpack(super().__getitem__(idx))
        image = pixels.decode(content, self._flag, f"record {self._record.keys[idx]} of {self.filename!r}")
        return _sample(self._transform, in_mode(wrap(image)), header.label)


class ImageFolderDataset(Dataset):
    """The images `root/class/name.jpg`: RGB if `flag` is 1, and grey if 0. Hidden files are skipped.

    `synsets` lists the classes in the order of their labels, and `items` holds each path with its label.
    Anything else in a class's folder is skipped with a warning.
    """

    def __init__(self, root: PathLike, flag: int = 1, transform: _Transform = None) -> None:
        self._root, self._flag, self._transform = os.path.expanduser(root), flag, transform
        self._exts = [".jpg", ".jpeg", ".png"]
        folders = [entry for entry in _visible(self._root) if entry.is_dir() and entry.name != "__MACOSX"]
        self.synsets = [folder.name for folder in folders]
        self.items: list[tuple[str, int]] = []
        skipped = []
        for label, folder in enumerate(folders):
            for entry in _visible(folder.path):
                if os.path.splitext(entry.name)[1].lower() in self._exts and not entry.is_dir():
                    self.items.append((entry.path, label))
                else:
                    skipped.append(entry.path)
        if not self.items:
            raise ValueError(f"{self._root!r} must hold a folder of {', '.join(self._exts)} images for each class")
        if skipped:
            kinds = ", ".join(self._exts)
            warnings.warn(f"skipped {len(skipped)} entries that are not {kinds}, such as {skipped[0]!r}", stacklevel=2)

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, idx: int) -> Any:
        path, label = self.items[idx]
        return _sample(self._transform, imread(path, self._flag), label)


def _visible(folder: str) -> list[os.DirEntry[str]]:
    return sorted((entry for entry in os.scandir(folder) if entry.name[0] != "."), key=lambda entry: entry.name)
