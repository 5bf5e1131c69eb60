"""Compare the logits of examples/classify_photo.py, on its default photograph, with those of other frameworks.

    python benchmarks/photo_check.py [--torch PYTHON] [--mxnet PYTHON]

PyTorch computes ResNet-18 from the same pixels and weights. MXNet runs the files that hybrid exports after
`quantize_net`. It needs the `examples` extra, and downloads the weights. The exit status is 1 if the logits differ.
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib
import numpy as np
from huggingface_hub import hf_hub_download

import hybrid as mx
from hybrid.contrib.quantization import quantize_net

FLOAT32_TOLERANCE, INT8_TOLERANCE = 1e-5, 0.05  # as shares of the largest logit
WITH_TORCH = """
import numpy, torch, torch.nn.functional as F
w = {name: torch.from_numpy(array) for name, array in numpy.load("weights.npz").items()}

def layer(x, conv, norm, stride):
    x = F.conv2d(x, w[conv + ".weight"], stride=stride, padding=w[conv + ".weight"].shape[-1] // 2)
    return F.batch_norm(x, *(w[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")))

x = F.max_pool2d(layer(torch.from_numpy(numpy.load("image.npy")), "conv1", "bn1", 2).relu(), 3, 2, 1)
for at in (f"layer{stage}.{block}." for stage in range(1, 5) for block in range(2)):
    halves = at + "downsample.0.weight" in w
    y = layer(layer(x, at + "conv1", at + "bn1", 2 if halves else 1).relu(), at + "conv2", at + "bn2", 1)
    x = (y + (layer(x, at + "downsample.0", at + "downsample.1", 2) if halves else x)).relu()
numpy.save("logits.npy", F.linear(x.mean((2, 3)), w["fc.weight"], w["fc.bias"]).numpy())
"""
WITH_MXNET = """
import numpy, mxnet as mx
net = mx.gluon.SymbolBlock.imports("int8-symbol.json", ["data"], "int8-0000.params")
numpy.save("logits.npy", net(mx.nd.array(numpy.load("image.npy"))).asnumpy())
"""


def agrees(title: str, command: list[str], folder: Path, ours: np.ndarray, tolerance: float) -> bool:
    subprocess.run(command, cwd=folder, check=True)
    error = abs(np.load(folder / "logits.npy") - ours).max() / abs(ours).max()
    print(f"{title}: the logits differ by {error:.1e} of the largest")
    return bool(error <= tolerance)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torch", metavar="PYTHON", type=Path, help="an interpreter that has PyTorch")
    parser.add_argument("--mxnet", metavar="PYTHON", type=Path, help="an interpreter that has MXNet")
    args = parser.parse_args()
    if not (args.torch or args.mxnet):
        parser.error("give --torch, --mxnet or both")
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    example = importlib.import_module("classify_photo")

    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    image = example.prepare(str(Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg")), 224)
    net = example.load_resnet18(weights)
    ours, passed = net(image).asnumpy(), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        np.save(folder / "image.npy", image.asnumpy())
        if args.torch:
            np.savez(folder / "weights.npz", **{name: x.asnumpy() for name, x in mx.nd.load(weights).items()})
            command = [str(args.torch.absolute()), "-c", WITH_TORCH]
            passed.append(agrees("PyTorch", command, folder, ours, FLOAT32_TOLERANCE))
        if args.mxnet:
            loader = mx.gluon.data.DataLoader([(image[0], 0)], batch_size=1)
            quantize_net(net, calib_data=loader, calib_mode="naive").export(folder / "int8")
            command = [str(args.mxnet.absolute()), "-c", WITH_MXNET]
            passed.append(agrees("MXNet, on the files in int8", command, folder, ours, INT8_TOLERANCE))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
