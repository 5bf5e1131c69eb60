"""Time `box_nms` on 10,000 boxes. Give `mxnet` as the argument, in MXNet's interpreter, to time that instead."""

import importlib
import sys
import timeit

import numpy as np

mx = importlib.import_module(sys.argv[1] if sys.argv[1:] else "hybrid")
random = np.random.default_rng(0)
corners, sizes = random.uniform(0, 1, (10_000, 2)), random.uniform(0.02, 0.2, (10_000, 2))
labelled = [random.integers(0, 20, (10_000, 1)), random.uniform(0, 1, (10_000, 1)), corners, corners + sizes]
boxes = mx.nd.array(np.hstack(labelled))
for across_classes in False, True:

    def suppress(force: bool = across_classes) -> np.ndarray:
        return mx.nd.contrib.box_nms(boxes, id_index=0, force_suppress=force).asnumpy()

    seconds = min(timeit.repeat(suppress, number=1, repeat=5))
    print(f"force_suppress={across_classes}: {seconds * 1e3:.3g} ms, {(suppress()[:, 1] >= 0).sum()} boxes kept")
