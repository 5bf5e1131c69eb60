import functools
import hashlib
import http.server
import re
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import hybrid as mx
import layer_cases
from hybrid.gluon.model_zoo import model_store, vision

FACTS = layer_cases.facts()


@pytest.mark.parametrize("name", FACTS["zoo"])
def test_architectures_and_names_are_mxnets(name):
    assert layer_cases.architecture(mx, name) == FACTS["zoo"][name]


@pytest.mark.parametrize("name", layer_cases.SMALL_MODELS)
def test_shortcuts_give_mxnets_logits(name):
    np.testing.assert_allclose(layer_cases.logits(mx, name), FACTS["logits"][name], rtol=1e-4, atol=2e-5)


def test_an_unknown_model_gets_the_list():
    with pytest.raises(ValueError, match=r"resnet18_v1.*not 'resnet18'"):
        vision.get_model("resnet18")


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The archive from which a loopback server gives a SqueezeNet of ones."""
    arrays = {}
    for name, parameter in vision.squeezenet1_1(classes=2)._collect_params_with_prefix().items():
        arrays[name] = mx.nd.ones([extent or 1 for extent in parameter.shape])
    mx.nd.save(tmp_path / "weights", arrays)
    sha1 = hashlib.sha1((tmp_path / "weights").read_bytes()).hexdigest()
    archive = tmp_path / "gluon" / "models" / f"squeezenet1.1-{sha1[:8]}.zip"
    archive.parent.mkdir(parents=True)
    with zipfile.ZipFile(archive, "w") as members:
        members.write(tmp_path / "weights", f"{archive.stem}.params")
        members.writestr("stray.txt", "not asked for")

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setitem(model_store._model_sha1, "squeezenet1.1", sha1)
        monkeypatch.setenv("MXNET_GLUON_REPO", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("MXNET_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield archive
        server.shutdown()


def test_weights_are_downloaded_once(published, tmp_path):
    vision.squeezenet1_1(pretrained=True, classes=2)
    root = tmp_path / "home" / "models"
    assert [path.name for path in root.iterdir()] == [f"{published.stem}.params"]
    published.unlink()
    net = vision.get_model("squeezenet1.1", pretrained=True, root=root, classes=2)
    assert net.output[0].bias.data().asnumpy().tolist() == [1, 1]
    model_store.purge()
    assert not list(root.iterdir())


def test_a_damaged_copy_is_replaced(published, tmp_path):
    path = tmp_path / f"{published.stem}.params"
    path.write_bytes(b"cut")
    with pytest.warns(UserWarning, match="downloaded again"):
        assert model_store.get_model_file("squeezenet1.1", tmp_path) == str(path)
    assert path.read_bytes() == (tmp_path / "weights").read_bytes()


@pytest.mark.parametrize("member", ["{}.params", "other.params", None])
def test_a_wrong_download_leaves_nothing(published, tmp_path, member):
    published.write_text("<html>")
    if member:
        with zipfile.ZipFile(published, "w") as members:
            members.writestr(member.format(published.stem), "other weights")
    with pytest.raises(ValueError, match="does not hold the published"):
        model_store.get_model_file("squeezenet1.1", tmp_path / "root")
    assert not list((tmp_path / "root").iterdir())


def timm_name(name):
    stem = {"features.0": "conv1", "features.1": "bn1", "output": "fc"}
    body = {"body.0": "conv1", "body.1": "bn1", "body.3": "conv2", "body.4": "bn2", "gamma": "weight", "beta": "bias"}
    for ours, theirs in (stem | body).items():
        name = name.replace(ours, theirs)
    return re.sub(r"features\.(\d)", lambda stage: f"layer{int(stage[1]) - 3}", name)


def test_the_photo_example_reads_timms_names(tmp_path):
    net = vision.resnet18_v1()
    net.initialize()
    net.infer_shape(mx.nd.zeros((1, 3, 32, 32)))
    parameters = net._collect_params_with_prefix().items()
    arrays = {timm_name(name): np.zeros(parameter.shape, np.float32) for name, parameter in parameters}
    arrays["fc.bias"][652] = 20
    save_file(arrays | {"bn1.num_batches_tracked": np.array(1)}, tmp_path / "weights.safetensors")
    example = Path(__file__).parents[2] / "examples" / "classify_photo.py"
    command = [sys.executable, example, "--weights", tmp_path / "weights.safetensors", "--size", "32"]
    assert subprocess.check_output(command, text=True).startswith("100.0%  class 652\n")
