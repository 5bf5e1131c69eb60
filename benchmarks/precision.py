"""The speed, size and error of pretrained ONNX models in each precision, beside ONNX Runtime's int8."""

import argparse
import contextlib
import io
import itertools
import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import cv2
import hybrid_runtime
import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from real_models import decoding, model_file
from tokenizers import Tokenizer

import hybrid as mx

ROUNDS, ROUND_SECONDS = 7, 0.3
# English that every Python has.
PROSE = " ".join((topics["objects"] + topics["execmodel"]).split())[:10_000]


def passages(repository, length):
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json")).compile()
    pieces = (PROSE[at : at + 200] for at in range(0, len(PROSE), 200))
    tokens = np.concatenate([tokenizer.encode(piece, add_special_tokens=False).ids for piece in pieces])
    tokens = tokens[tokens != 0].astype("int64")  # less any padding
    return tokens[: len(tokens) // length * length].reshape(-1, 1, length)


def sentences(repository, inputs):
    """Each passage lies between BERT's two markers."""
    marked = [np.pad(tokens, [(0, 0), (1, 1)], constant_values=(101, 102)) for tokens in passages(repository, 126)]
    return [[[tokens, np.ones_like(tokens), np.zeros_like(tokens)][:inputs]] for tokens in marked]


def generations(prompt, steps):
    def calls(tokens):
        spans = [(prompt, 0), *((1, prompt + step) for step in range(steps))]
        return [[tokens[:, seen : seen + new], *decoding(new, seen)[1:]] for new, seen in spans]

    return list(map(calls, passages("distilbert/distilgpt2", prompt + steps)))


def pictures(folder):
    """Four crops of each, with ImageNet's scaling."""
    found = (cv2.imread(str(path)) for path in sorted(folder.iterdir()) if path.suffix in (".jpg", ".png"))
    photos = [
        (cv2.resize(x, (288, 288))[..., ::-1] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225) for x in found
    ]
    corners = list(itertools.product((0, 64), repeat=2))
    crops = (photo[None, y : y + 224, x : x + 224] for photo in photos for y, x in corners)
    return [[[crop.transpose(0, 3, 1, 2).astype("float32", order="C")]] for crop in crops]


# By name: the model, its family if it is a transformer, and a function of the folder of pictures. That gives passes,
# which are lists of calls. The first half of them calibrate, and the others measure.
CASES = {
    "MiniLM, 128 tokens": ("minilm", "bert", lambda _: sentences("sentence-transformers/all-MiniLM-L6-v2", 3)),
    "BERT NER, 128 tokens": ("bert_ner", "bert", lambda _: sentences("google-bert/bert-base-cased", 2)),
    "distilgpt2, 64 tokens": ("distilgpt2", "gpt2", lambda _: generations(64, 0)),
    "distilgpt2, 48 steps": ("distilgpt2", "gpt2", lambda _: generations(32, 48)),
    "DINOv2": ("dinov2", "vit", pictures),
    "ResNet-50": ("resnet50", None, pictures),
    "MobileNetV3": ("mobilenetv3", None, pictures),
}


class Ours:
    def __init__(self, block, precision, calibration, folder):
        with contextlib.redirect_stdout(io.StringIO()):
            self.block = mx.optimize(block, precision, calibration)
        self.block.save_parameters(str(folder / "weights.params"))
        self.bytes = (folder / "weights.params").stat().st_size

    def __call__(self, inputs, past):
        outputs = self.block(*(mx.nd.array(x, dtype=x.dtype) for x in inputs), *past)
        first, *others = outputs if isinstance(outputs, list | tuple) else [outputs]
        return first.asnumpy(), others


class Theirs:
    """Quantized as ONNX Runtime's guide advises: transformers fused and dynamically, and other networks statically."""

    def __init__(self, path, family, calibration, folder, python):
        options, target = onnxruntime.SessionOptions(), folder / "int8.onnx"
        options.intra_op_num_threads, options.log_severity_level = hybrid_runtime.num_threads(), 3
        self.names = [x.name for x in onnxruntime.InferenceSession(path, options).get_inputs()]
        if family:
            fused, kinds = folder / "fused.onnx", ["MatMul", "Attention", "Gather"]
            command = [python, "-m", "onnxruntime.transformers.optimizer", "--input", path, "--output", fused]
            subprocess.run([*command, "--model_type", family], check=True, capture_output=True)
            quantization.quantize_dynamic(
                fused, target, kinds, per_channel=True, extra_options={"DefaultTensorType": 1}
            )
        else:
            feeds = (dict(zip(self.names, call, strict=True)) for call in calibration)
            reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
            quantization.quantize_static(
                path, target, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
            )
        self.session, self.bytes = onnxruntime.InferenceSession(target, options), target.stat().st_size

    def __call__(self, inputs, past):
        first, *others = self.session.run(None, dict(zip(self.names, [*inputs, *past], strict=True)))
        return first, others


def run(engine, calls):
    """The first output of each call. A call with fewer inputs than the first takes the other outputs of the last."""
    results, past = [], []
    for call in calls:
        result, past = engine(call, past if len(call) < len(calls[0]) else [])
        results.append(result)
    return results


def seconds(engine, calls):
    time.sleep(0.15)  # until the threads of the engine before have stopped spinning
    stamps = [time.perf_counter()]
    while stamps[-1] - stamps[0] < ROUND_SECONDS:
        run(engine, calls)
        stamps.append(time.perf_counter())
    return np.median(np.diff(stamps))


def outputs(engine, passes):
    """Less the mean of each row, since an offset that all logits share would hide their error."""
    rows = (x - x.mean(-1, keepdims=True) for calls in passes for x in run(engine, calls))
    return np.concatenate([x.ravel() for x in rows])


def measure(path, family, passes, folder, python):
    calibration, tests = [tuple(calls[0]) for calls in passes[: len(passes) // 2]], passes[len(passes) // 2 :]
    block = mx.onnx.load(path)
    settings = {"float32": ("float32", None), "bfloat16": ("bfloat16", None), "int8": ("int8", calibration)}
    settings["int8, no calibration"] = "int8", None
    if len(tests[0]) > 1:
        settings["int4"] = "int4", calibration
    engines = {name: Ours(block, *setting, folder) for name, setting in settings.items()}
    engines["ONNX Runtime's int8"] = Theirs(path, family, calibration, folder, python)
    right = outputs(engines["float32"], tests)
    errors = [np.linalg.norm(outputs(engine, tests) - right) / np.linalg.norm(right) for engine in engines.values()]
    times = np.transpose([[seconds(engine, tests[0]) for engine in engines.values()] for _ in range(ROUNDS)])
    for (name, engine), own, error in zip(engines.items(), times, errors, strict=True):
        milliseconds, speedup = np.median(own) * 1e3, np.median(times[0] / own)
        yield f"{name} | {milliseconds:.3g} | {speedup:.2f} | {engine.bytes / 1e6:.0f} | {error:.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path, help="a folder with a dozen .jpg or .png files")
    parser.add_argument("names", nargs="*", help="only the cases of these models, such as minilm")
    parser.add_argument("--python", default=sys.executable, help="one with onnxruntime, torch, transformers and timm")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="where to keep the models")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| case | precision | ms | speed-up | MB | error |\n|---|---|--:|--:|--:|--:|")
    for case, (model, family, make_passes) in CASES.items():
        if args.names and model not in args.names:
            continue
        if not (path := model_file(model, args.models, args.python)):
            sys.exit(f"{args.python} could not make the file of {model}")
        with tempfile.TemporaryDirectory() as folder:
            for at, row in enumerate(measure(path, family, make_passes(args.pictures), Path(folder), args.python)):
                print(f"| {'' if at else case} | {row} |", flush=True)


if __name__ == "__main__":
    main()
