"""Time pretrained ONNX models in hybrid, ONNX Runtime and OpenVINO, and print a Markdown table."""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np

from hybrid_tools.engines import compare_engines

RNG = np.random.default_rng(0)
# It takes the phases of frequencies that hold only rounding noise, so no two engines give the same samples.
ILL_CONDITIONED = {"kokoro"}


def normal(*shape):
    return RNG.standard_normal(shape, "float32")


def words(batch, length):
    return RNG.integers(1000, 20000, (batch, length))


def text(batch, length, inputs):
    """Tokens, their mask and their types."""
    return [words(batch, length), np.ones((batch, length), "int64"), np.zeros((batch, length), "int64")][:inputs]


def decoding(new, seen):
    """After the first call, an engine takes the past from its own outputs."""
    inputs = [words(1, new), np.ones((1, seen + new), "int64"), np.arange(seen, seen + new)[None]]
    return inputs if seen else [*inputs, *[np.zeros((1, 12, 0, 64), "float32")] * 12]


def phonemes(count):
    return RNG.integers(40, 120, (1, count))


# By name: the model, and its calls.
CASES = {
    "MiniLM, 128 tokens": ("minilm", [text(1, 128, 3)]),
    "MiniLM, 100 sentences": ("minilm", [text(1, length, 3) for length in RNG.integers(6, 50, 100)]),
    "MiniLM, 10 batches": ("minilm", [text(*shape, 3) for shape in RNG.integers((2, 20), (17, 60), (10, 2))]),
    "BERT NER, 128 tokens": ("bert_ner", [text(1, 128, 2)]),
    "distilgpt2, 64 tokens": ("distilgpt2", [decoding(64, 0)]),
    "distilgpt2, 48 steps": ("distilgpt2", [decoding(32, 0), *(decoding(1, 32 + step) for step in range(48))]),
    "ResNet-50": ("resnet50", [[normal(1, 3, 224, 224)]]),
    "MobileNetV3": ("mobilenetv3", [[normal(1, 3, 224, 224)]]),
    "DINOv2": ("dinov2", [[normal(1, 3, 224, 224)]]),
    "DETR, 480x640": ("detr", [[normal(1, 3, 480, 640)]]),
    "Whisper encoder": ("whisper_encoder", [[normal(1, 80, 3000)]]),
    "Whisper decoder, 4 lengths": ("whisper_decoder", [[words(1, n), normal(1, 1500, 384)] for n in (4, 9, 20, 40)]),
    "Kokoro, 2 phrases": ("kokoro", [[phonemes(n), normal(1, 256) / 10, np.ones(1, "float32")] for n in (22, 15)]),
    # The scales switch its noise off.
    "Piper, 2 phrases": ("piper", [[phonemes(n), np.array([n]), np.float32([0, 1, 0])] for n in (60, 41)]),
}


def model_file(name, folder, python):
    """Made on first use. None if that fails."""
    path, partial = folder / f"{name}.onnx", folder / f"{name}.partial.onnx"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        command = [python, "-W", "ignore", Path(__file__).with_name("export_models.py"), name, partial]
        if subprocess.call(command, stdout=sys.stderr):
            return None
        partial.rename(path)
    return path


def row(case, results):
    ours, *peers = results
    fastest = min((x for x in peers if x.rounds), key=lambda x: x.latency_seconds, default=None)
    speedup = f"{statistics.median(np.divide(fastest.rounds, ours.rounds)):.2f}" if fastest else "-"

    def each(field, unit, form):
        return [format(getattr(x, field) * unit, form) if x.status == "ok" else "-" for x in results]

    costs = each("cold_seconds", 1, ".2f"), each("warm_seconds", 1, ".2f"), each("cold_peak_bytes", 2**-20, ".0f")
    return f"| {' | '.join([case, *each('latency_seconds', 1e3, '.4g'), speedup, *map(' / '.join, costs)])} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the cases of these models, such as minilm")
    parser.add_argument("--python", default=sys.executable, help="one with the peers, torch, transformers and timm")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="where to keep 2 GB of files")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    if unknown := set(args.names) - {model for model, _ in CASES.values()}:
        parser.error(f"there is no model {min(unknown)}")

    print("| case | hybrid | onnxruntime | openvino | speed-up | cold start, s | warm start, s | peak MB |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for case, (model, calls) in CASES.items():
        if args.names and model not in args.names:
            continue
        if not (path := model_file(model, args.models, args.python)):
            print(f"{case} is left out, as {args.python} could not make its file", file=sys.stderr)
            continue
        results = compare_engines(path, calls, threads=args.threads, peers_python=args.python)
        for result in results:
            if result.status == "failed":
                print(f"{result.engine} failed on {case}: {result.error}", file=sys.stderr)
            if result.agrees is False and model not in ILL_CONDITIONED:
                sys.exit(f"{result.engine} and hybrid differ by {result.difference:.2g} on {case}")
        if results[0].status != "ok":
            sys.exit(1)
        print(row(case, results), flush=True)


if __name__ == "__main__":
    main()
