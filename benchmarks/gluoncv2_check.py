"""Run unmodified gluoncv2 models on MXNet and on hybrid, and compare their outputs and times.

    pip install --no-deps --target packages gluoncv2
    PYTHONPATH=packages python benchmarks/gluoncv2_check.py PYTHON_WITH_MXNET [MODEL ...]

MXNet builds each model with random weights, and saves and exports it. Under the alias, hybrid loads the weights into
the same Python class, runs it eagerly and hybridized, and runs the exported files. The exit status is 1 if an output
differs or, with --faster, if a model takes longer than on MXNet.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

CLASSIFIERS = """
    alexnet bninception resnet10 preresnet10 resnext14_16x4d seresnet10 resnestabc14 cbam_resnet18 bam_resnet18
    ibn_resnet50 sknet50 regnety002 diaresnet10 octresnet10_ad2 peleenet dla34 espnetv2_wd2 dicenet_wd5
    hrnet_w18_small_v1 vovnet27s hardnet39ds squeezenet_v1_1 sqnxt23_w1 shufflenet_g3_wd4 shufflenetv2_wd2
    mobilenet_wd4 mobilenetv3_small_w1 ghostnet mnasnet_a1 efficientnet_b0b mixnet_s nasnet_4a1056 darknet_tiny
""".split()  # noqa: SIM905
SEGMENTERS = ["cgnet_cityscapes", "fpenet_cityscapes", "lednet_cityscapes", "bisenet_resnet18_celebamaskhq"]
SEGMENTERS += ["fastscnn_cityscapes", "sinet_cityscapes", "pspnet_resnetd50b_voc", "deeplabv3_resnetd50b_voc"]
POSE_AND_DETECTION = ["simplepose_resnet18_coco", "lwopenpose2d_mobilenet_cmupan_coco", "centernet_resnet18_voc"]
# These read a shape in `hybrid_forward`, so MXNet runs them only eagerly and exports nothing.
EAGER_FAMILIES = {"cgnet", "fpenet", "lednet", "bisenet", "simplepose"}
# These call `asscalar` there, which no graph can hold. Here only their children are hybridized.
UNTRACEABLE = {"simplepose_resnet18_coco": ["backbone", "decoder"]}
# Models that default to images of up to 1024x2048 are built for this size.
SMALL_IMAGE = {"in_size": (256, 256)}
TOLERANCE = 1e-4  # of the largest magnitude in each output


def exportable(name: str) -> bool:
    return name.partition("_")[0] not in EAGER_FAMILIES


def build(name: str) -> Any:
    provider = importlib.import_module("gluoncv2.model_provider")
    return provider.get_model(name, **SMALL_IMAGE if name in SEGMENTERS + POSE_AND_DETECTION else {})


def run(net: Any, x: Any) -> list[Any]:
    outputs = net(x)
    return [y.asnumpy() for y in (outputs if isinstance(outputs, list | tuple) else [outputs])]


def median_seconds(net: Any, x: Any, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run(net, x)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def record(name: str, folder: Path, repeats: int) -> dict[str, float]:
    """MXNet's half."""
    mx = importlib.import_module("mxnet")
    mx.random.seed(0)
    net = build(name)
    x = mx.nd.random.normal(shape=(1, 3, *net.in_size))
    net.initialize(mx.init.Xavier("gaussian", "in", 1.5))
    net(x)
    # At their first values, these would hide a mix-up between them.
    for pattern, low, high in (".*(gamma|running_var)", 0.7, 1.3), (".*(beta|bias|running_mean)", -0.1, 0.1):
        for parameter in net.collect_params(pattern).values():
            parameter.set_data(mx.nd.random.uniform(low, high, parameter.shape))
    net.hybridize(exportable(name), static_alloc=True, static_shape=True)
    np.savez(folder / "arrays.npz", x.asnumpy(), *run(net, x))
    net.save_parameters(str(folder / "weights.params"))
    if exportable(name):
        net.export(str(folder / "net"))
    return {"seconds": median_seconds(net, x, repeats)}


def replay(name: str, folder: Path, repeats: int) -> dict[str, float]:
    """hybrid's half."""
    importlib.import_module("hybrid.compat").install()
    mx = importlib.import_module("mxnet")
    x, *expected = np.load(folder / "arrays.npz").values()
    x = mx.nd.array(x)

    def error(net: Any) -> float:
        pairs = list(zip(run(net, x), expected, strict=True))
        if any(ours.shape != theirs.shape for ours, theirs in pairs):
            return np.inf
        return float(np.max([abs(ours - theirs).max() / abs(theirs).max() for ours, theirs in pairs]))

    net = build(name)
    net.load_parameters(str(folder / "weights.params"))
    eager = error(net)
    for block in [getattr(net, child) for child in UNTRACEABLE[name]] if name in UNTRACEABLE else [net]:
        block.hybridize()
    errors = {"eager": eager, "hybridized": error(net)}
    if exportable(name):
        exported = mx.gluon.SymbolBlock.imports(folder / "net-symbol.json", ["data"], folder / "net-0000.params")
        exported.hybridize()
        errors["exported"] = error(exported)
    return errors | {"seconds": median_seconds(net, x, repeats)}


def in_process_of(python: str, half: str, name: str, folder: Path, repeats: int) -> dict[str, float]:
    command = [python, __file__, python, name, "--half", half, "--folder", str(folder), "--repeats", str(repeats)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{half} ended with {done.returncode}: {' '.join(done.stderr.splitlines()[-3:])}")
    result: dict[str, float] = json.loads(done.stdout.splitlines()[-1])
    return result


def compare(name: str, folder: Path, args: argparse.Namespace) -> bool:
    """Print one row, and return whether the model passes."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        theirs = in_process_of(args.python, "record", name, folder, args.repeats)["seconds"]
        errors = in_process_of(sys.executable, "replay", name, folder, args.repeats)
    except RuntimeError as error:
        print(f"{name:36} {error}", flush=True)
        return False
    ours = errors.pop("seconds")
    agrees = all(error <= TOLERANCE for error in errors.values())
    columns = "".join(f"{error:11.1e}" for error in errors.values())
    times = f"{theirs * 1e3:10.1f}{ours * 1e3:10.1f}{theirs / ours:9.1f}x"
    print(f"{name:36}{columns:33}{times}{'' if agrees else '  DIFFERS'}", flush=True)
    return agrees and (ours <= theirs or not args.faster)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", help="a Python that has MXNet 1.9.1")
    parser.add_argument("models", nargs="*", default=CLASSIFIERS + SEGMENTERS + POSE_AND_DETECTION)
    parser.add_argument("--repeats", type=int, default=20, help="timed calls of each model")
    parser.add_argument("--faster", action="store_true", help="also fail if a model is slower than on MXNet")
    parser.add_argument("--folder", type=Path, help="keep MXNet's files here")
    parser.add_argument("--half", choices=["record", "replay"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.half:
        half = record if args.half == "record" else replay
        print(json.dumps(half(args.models[0], args.folder, args.repeats)))
        return 0

    print(
        f"{'model':36}{'eager':>11}{'hybridized':>11}{'exported':>11}{'MXNet ms':>10}{'hybrid ms':>10}{'speed-up':>10}"
    )
    passed = 0
    for name in args.models:
        with tempfile.TemporaryDirectory() as scratch:
            passed += compare(name, (args.folder or Path(scratch)) / name, args)
    print(f"{passed} of {len(args.models)} models pass")
    return int(passed < len(args.models))


if __name__ == "__main__":
    sys.exit(main())
