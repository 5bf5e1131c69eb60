"""The published datasets, from small stand-ins on a loopback server."""

import functools
import gzip
import hashlib
import http.server
import io
import struct
import tarfile
import threading

import cv2
import numpy as np
import pytest

import hybrid as mx
from hybrid.gluon.data import vision
from hybrid.gluon.data.vision import datasets


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a file on the server, under the checksum that the dataset expects."""

    def put(name, content):
        path = tmp_path / "server/gluon/dataset" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        monkeypatch.setitem(datasets._SHA1, name, hashlib.sha1(content).hexdigest())
        return path

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "server")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("MXNET_GLUON_REPO", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("MXNET_HOME", str(tmp_path / "home"))
        monkeypatch.setattr("hybrid.gluon._download._BACKOFF_SECONDS", 0)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield put
        server.shutdown()


def pixels(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype="uint8")


def archive(name, content):
    packed, member = io.BytesIO(), tarfile.TarInfo(name)
    member.size = len(content)
    with tarfile.open(fileobj=packed, mode="w:gz") as file:
        file.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.mark.parametrize(("kind", "name"), [(vision.MNIST, "mnist"), (vision.FashionMNIST, "fashion-mnist")])
def test_idx_datasets_are_downloaded_once(kind, name, publish):
    images = pixels(2, 28, 28)
    contents = {
        "images-idx3": struct.pack(">4I", 0x803, *images.shape) + images.tobytes(),
        "labels-idx1": struct.pack(">2I", 0x801, 2) + bytes([3, 8]),
    }
    served = [publish(f"{name}/t10k-{part}-ubyte.gz", gzip.compress(content)) for part, content in contents.items()]
    for _ in range(2):
        image, label = kind(train=False)[1]
        assert label == 8 and np.array_equal(image.asnumpy(), images[1, :, :, None])
        for path in served:
            path.unlink(missing_ok=True)


def test_cifar_is_unpacked_and_turned_channels_last(publish):
    image = pixels(3, 32, 32)
    publish("cifar10/cifar-10-binary.tar.gz", archive("batches/test_batch.bin", bytes([4]) + image.tobytes()))
    publish("cifar100/cifar-100-binary.tar.gz", archive("binary/train.bin", bytes([5, 77]) + image.tobytes()))
    samples = vision.CIFAR10(train=False)[0], vision.CIFAR100()[0], vision.CIFAR100(fine_label=True)[0]
    assert [label for _, label in samples] == [4, 5, 77]
    assert all(np.array_equal(found.asnumpy(), image.transpose(1, 2, 0)) for found, _ in samples)
    with pytest.raises(mx.MXNetError, match=r"lacks test\.bin"):
        vision.CIFAR100(train=False)


def test_a_web_page_in_place_of_a_dataset_is_not_kept(publish, tmp_path):
    publish("cifar10/cifar-10-binary.tar.gz", b"the archive").write_text("<html>Sign in</html>")
    with pytest.raises(OSError, match="an HTML page"):
        vision.CIFAR10(tmp_path / "root")
    assert not list((tmp_path / "root").iterdir())


def test_grey_and_transparent_images_become_rgb(tmp_path):
    grey, transparent = pixels(4, 5), pixels(4, 5, 4)
    for name, image in {"grey": grey, "transparent": transparent}.items():
        (tmp_path / name).mkdir()
        cv2.imwrite(str(tmp_path / name / "image.png"), image)
    (first, _), (second, label) = vision.ImageFolderDataset(tmp_path)
    assert np.array_equal(first.asnumpy(), np.dstack([grey] * 3))
    assert label == 1 and np.array_equal(second.asnumpy(), transparent[..., 2::-1])
