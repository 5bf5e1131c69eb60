"""Classify a photograph with ResNet-18 and the ImageNet weights that timm publishes as `timm/resnet18.a1_in1k`.

    python examples/classify_photo.py [photo.jpg]

The default photograph is the portrait of Grace Hopper that comes with matplotlib.
"""

import argparse
from pathlib import Path

import hybrid as mx
from hybrid.gluon.data.vision import transforms

# Both projects build the same network. These turn timm's names into our structural ones, in order.
RENAMES = [
    (r"^conv1", "features.0"),
    (r"^bn1", "features.1"),
    *[(f"^layer{stage}", f"features.{stage + 3}") for stage in (1, 2, 3, 4)],
    *[(theirs, f"body.{ours}") for theirs, ours in {"conv1": 0, "bn1": 1, "conv2": 3, "bn2": 4}.items()],
    (r"^fc", "output"),
]


def load_resnet18(weights: str) -> mx.gluon.HybridBlock:
    net = mx.gluon.model_zoo.vision.resnet18_v1()
    mx.gluon.weights.load(net, weights, RENAMES)
    net.hybridize()
    return net


def prepare(photo: str, size: int) -> mx.nd.NDArray:
    """A batch of one: the middle 95% of the photograph, as these weights were evaluated."""
    steps = [
        transforms.Resize(int(size / 0.95), keep_ratio=True, interpolation=3),
        transforms.CenterCrop(size),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    image: mx.nd.NDArray = transforms.Compose(steps)(mx.image.imread(photo)).expand_dims(0)
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo", nargs="?")
    parser.add_argument("--weights", help="a .safetensors file, in place of the download from Hugging Face")
    parser.add_argument("--labels", type=Path, help="a text file that names one ImageNet class a line")
    parser.add_argument("--size", type=int, default=224, help="the side of the square that the network sees")
    args = parser.parse_args()
    if args.photo is None:
        import matplotlib

        args.photo = str(Path(matplotlib.get_data_path(), "sample_data", "grace_hopper.jpg"))
    if args.weights is None:
        from huggingface_hub import hf_hub_download

        args.weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")

    chances = load_resnet18(args.weights)(prepare(args.photo, args.size)).softmax()[0].asnumpy()
    labels = args.labels.read_text(encoding="utf-8").splitlines() if args.labels else None
    for index in chances.argsort()[::-1][:5]:
        print(f"{chances[index]:6.1%}  {labels[index] if labels else f'class {index}'}")


if __name__ == "__main__":
    main()
