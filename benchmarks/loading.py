"""Time an epoch of Fashion-MNIST through ToTensor, Normalize and Pad. Exits with 1 if it takes a second or more."""

import argparse
import statistics
import sys
import time

from hybrid.gluon.data import DataLoader
from hybrid.gluon.data.vision import FashionMNIST, transforms


def epoch_seconds(loader: DataLoader) -> float:
    start = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", help="the folder of the IDX files, which are downloaded if missing")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--workers", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()

    prepare = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.29, 0.35), transforms.Pad(2)])
    dataset = FashionMNIST(args.root).transform_first(prepare)
    loader = DataLoader(dataset, args.batch_size, shuffle=True, num_workers=args.workers)
    times = [epoch_seconds(loader) for _ in range(args.epochs)]
    median = statistics.median(times)
    print(f"{len(dataset)} images in batches of {args.batch_size}: first epoch {times[0]:.3f} s, median {median:.3f} s")
    return int(median >= 1)


if __name__ == "__main__":
    sys.exit(main())
