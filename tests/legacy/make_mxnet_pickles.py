"""Writes mxnet_pickles.json. Run it with MXNet 1.9.1, in this folder."""

import json
import pickle

import mxnet as mx
import numpy as np

VALUES = np.array([[0, 1, 2], [0, 0, 0]])
DTYPES = "float16 float32 float64 uint8 int8 int32 int64"


def samples():
    dense = mx.nd.array(VALUES)
    for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
        yield f"protocol {protocol}", pickle.dumps({"a": dense, "again": [dense]}, protocol)
    objects = {
        "dtypes": {name: mx.nd.array(VALUES, dtype=name) for name in DTYPES.split()},
        "numpy": [mx.np.array(VALUES), mx.np.array(VALUES, dtype="bool"), mx.np.array(7)],
        "sparse": [dense.tostype("csr"), dense.tostype("row_sparse"), mx.nd.sparse.zeros("csr", (2, 3))],
        "context": mx.cpu(1),
        "symbol": mx.sym.broadcast_mul(mx.sym.var("x"), mx.sym.var("x") + 1, axis=-1),
        "batch": mx.io.DataBatch([dense], pad=1, provide_data=[mx.io.DataDesc("x", (2, 3), layout="NC")]),
    }
    with mx.np_shape():
        yield "no elements", pickle.dumps([mx.np.zeros((0, 3)), mx.np.array(7)])
    for name, value in objects.items():
        yield name, pickle.dumps(value)


if __name__ == "__main__":
    with open("mxnet_pickles.json", "w") as file:
        json.dump({name: content.hex() for name, content in samples()}, file, indent=0)
