"""Objects of every kind that can be pickled, each with a use of it that gives plain values.

Run in a release, this file stores that release's pickles: `python tests/pickles/samples.py tests/pickles/NAME.zip`.
"""

import collections
import contextlib
import importlib
import inspect
import json
import operator
import pickle
import pkgutil
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import onnx

import hybrid as mx
from hybrid import gluon, nd, sym
from hybrid.gluon import data, nn, rnn
from hybrid.gluon.data.vision import transforms

ROWS = np.arange(12, dtype="float32").reshape(4, 3) / 10
PICTURE = np.arange(8 * 8 * 3, dtype="uint8").reshape(8, 8, 3)
# A hook must be importable, and take two or three arguments.
IGNORE = slice


def write_files():
    """What the samples that read files need, in the working folder."""
    writer = mx.recordio.MXIndexedRecordIO("images.idx", "images.rec", "w")
    for key in range(2):
        writer.write_idx(key, mx.recordio.pack_img(mx.recordio.IRHeader(0, key, key, 0), PICTURE, img_fmt=".png"))
    writer.close()
    Path("one.png").write_bytes(mx.recordio.unpack(mx.recordio.MXRecordIO("images.rec", "r").read())[1])
    box = {"image_id": 1, "category_id": 1, "bbox": [1, 1, 2, 2]}
    listed = {"images": [{"id": 1, "file_name": "one.png"}], "categories": [{"id": 1, "name": "a"}]}
    Path("coco.json").write_text(json.dumps({**listed, "annotations": [box]}))
    np.savetxt("rows.csv", ROWS, delimiter=",")


def plain(value):
    if isinstance(value, nd.NDArray | np.ndarray | np.generic):
        return np.asarray(value, "float64").round(4).tolist()
    if isinstance(value, mx.io.DataBatch):
        return plain([value.data, value.label])
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def rows():
    return nd.array(ROWS)


def on_rows(function):
    return function(rows())


def ready(block, hybridize=True):
    block.initialize(mx.init.Constant(0.5))
    block.hybridize(hybridize)
    return block


def network():
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Dense(4), nn.BatchNorm(), nn.HybridLambda("relu"), nn.Dense(3))
    return ready(net)


def used(thing, use):
    use(thing)
    return thing, use


def with_hooks():
    net = network()
    net.handle = net.register_forward_hook(IGNORE)
    net.register_forward_pre_hook(IGNORE)
    net.register_op_hook(IGNORE, monitor_all=True)
    return net


def extended(net):
    """A child added after loading must reach the next call."""
    before = on_rows(net)
    net.add(nn.HybridLambda("exp"))
    return [before, on_rows(net)]


def blocks():
    yield "hybridized", *used(network(), on_rows)
    yield "deferred", network(), extended
    yield "hooks", *used(with_hooks(), on_rows)
    eager = nn.Sequential()
    eager.add(nn.Lambda("tanh"), nn.Lambda(nd.sqrt), nn.Dense(2))
    yield "eager", ready(eager, False), on_rows
    yield (
        "symbol block",
        ready(nn.SymbolBlock([sym.var("x") * sym.var("w", shape=(4, 3)), None], sym.var("x"))),
        on_rows,
    )
    yield "lstm", ready(rnn.LSTM(2), False), lambda net: net(rows().reshape(2, 2, 3))
    cell = rnn.SequentialRNNCell()
    cell.add(rnn.GRUCell(2))
    cell.add(rnn.ZoneoutCell(rnn.RNNCell(2)))
    yield "cells", ready(cell, False), lambda cell: cell.unroll(2, rows().reshape(2, 2, 3), merge_outputs=True)
    yield "loss", gluon.loss.HuberLoss(), lambda loss: loss(rows(), -rows())
    yield "zoo", gluon.model_zoo.vision.squeezenet1_1(prefix="zoo_"), repr
    yield "parameters", network().collect_params(), list
    yield "constant", gluon.Constant("c", ROWS), lambda constant: constant.value
    yield "name scope", nn.Dense(1, prefix="outer_").name_scope(), lambda scope: inside(scope, lambda: nn.Dense(1).name)


def transformers():
    def on_sequence(net):
        return net(nd.array(np.arange(8).reshape(1, 2, 4) / 10))

    def next_step(pair):
        return [pair[0](rows()[None], cache=pair[1]), pair[1].length]

    attention = ready(nn.MultiHeadAttention(4, 2, num_kv_heads=1, causal=True, rotary=True))
    yield "attention and cache", *used((attention, attention.begin_cache(1, 12)), next_step)
    net = nn.HybridSequential()
    net.add(nn.RMSNorm(), nn.GELU(approximation="tanh"), nn.GroupNorm(1, per_channel=True), nn.RotaryEmbedding())
    yield "transformer parts", *used(ready(net), on_sequence)
    ignoring = gluon.loss.SoftmaxCrossEntropyLoss(ignore_index=-1)
    yield "ignoring loss", ignoring, lambda loss: loss(rows(), nd.array([0, -1, 2, 1]))
    table = ready(nn.Embedding(5, 3, sparse_grad=True))
    trainer = gluon.Trainer(table.collect_params(), "adamw", {"learning_rate": 0.1}, clip_global_norm=0.1)
    step = gluon.TrainStep(table, ignoring, trainer, clip_global_norm=0.2)
    yield "clipped sparse step", *used(step, lambda step: [step(nd.array([3, 1]), nd.array([0, -1])) for _ in range(2)])
    matrices = [nd.eye(3, k=1).tostype(stype) for stype in ("csr", "row_sparse")]
    yield "sparse arrays", matrices, lambda arrays: [(x.stype, x.data, x.indices) for x in arrays]
    weights = gluon.weights
    rules = [weights.Rename("w", "weight"), weights.Transpose("weight"), weights.Ignore("other")]

    def load(rules):
        return weights.load(nn.Dense(3, use_bias=False), {"w": ROWS, "other": ROWS}, rules)

    yield "weight rules", rules, lambda rules: repr(load(rules))
    yield "weight report", load(rules), repr


def onnx_models():
    text = """<ir_version: 9, opset_import: ["": 18]>
        model (float[n, 3] x) => (float[n, 3] y, int64[2, found] places) <float[3] w = {1, 2, 3}, int64 one = {1}> {
            scaled = Mul(x, w)
            bent = Celu(scaled)
            both = SequenceConstruct(x, bent)
            second = SequenceAt(both, one)
            top = ReduceMax<keepdims = 0>(x)
            positive = Cast<to = 9>(top)
            y = If(positive) <
                then_branch = plus () => (float[n, 3] sum) { sum = Add(second, x) },
                else_branch = minus () => (float[n, 3] difference) { difference = Sub(second, x) }
            >
            places = NonZero(x)
        }"""
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    yield "onnx model", *used(mx.onnx.load("model.onnx"), on_rows)


def optimized():
    for precision in "bfloat16", "int8":
        net = nn.Dense(2, in_units=3, prefix="narrow_")
        net.initialize(mx.init.Constant(ROWS[:2]))
        yield f"block in {precision}", *used(mx.optimize(net, precision, [ROWS]), on_rows)


def inside(scope, action):
    with scope:
        return action()


def train(pair):
    net, trainer = pair
    with mx.autograd.record():
        loss = on_rows(net).square()
    loss.backward()
    trainer.step(4)
    return on_rows(net)


def update(updater):
    weight = rows()
    updater(0, rows(), weight)
    return weight


def score(metric):
    labels = nd.array([0, 1, 1])
    wide = isinstance(metric, mx.metric.MAE | mx.metric.MSE | mx.metric.PearsonCorrelation)
    metric.update([labels], [nd.array([0.1, 0.7, 0.2] if wide else [[0.9, 0.1], [0.3, 0.7], [0.6, 0.4]])])
    return list(np.ravel(metric.get()[1]))


def training():
    net = network()
    schedule = mx.lr_scheduler.CosineScheduler(10)
    yield "trainer", *used((net, gluon.Trainer(net.collect_params(), "sgd", {"lr_scheduler": schedule})), train)
    net = ready(nn.Dense(3))
    step = gluon.TrainStep(net, gluon.loss.L2Loss(), gluon.Trainer(net.collect_params(), "adam"), loss_scale=2)
    yield "train step", *used(step, lambda step: [step(rows(), rows()), step(rows(), rows())])
    for name in sorted(mx.optimizer.Optimizer.opt_registry):
        kind = mx.optimizer.Optimizer.opt_registry[name]
        if kind.__module__.startswith("hybrid.") and name != "sgld":
            yield f"optimizer {name}", mx.optimizer.get_updater(kind()), update
    yield "updater", *used(mx.optimizer.get_updater(mx.optimizer.Adam()), update)
    for name in "acc", "f1", "mcc", "pcc", "ce", "nll_loss", "mae", "rmse", "loss", ["acc", "ce"]:
        yield f"metric {name}", *used(mx.metric.create(name), score)
    yield "metric pearsonr", *used(mx.metric.PearsonCorrelation(average="micro"), score)
    init = mx.init.Mixed([".*bias", ".*"], [mx.init.Constant(rows()), mx.init.Xavier()])
    yield "initializers", (init, mx.init.InitDesc("a_bias")), lambda x: [x[0](x[1], out := nd.zeros((4, 3))), out]
    yield "modes", mx.autograd.record(), lambda scope: inside(scope, mx.autograd.is_recording)


def graphs():
    attached = rows()
    attached.attach_grad("add")
    yield "array", attached, lambda array: [array, array.grad, repr(array.context)]
    x = sym.var("x")
    loop = sym.contrib.foreach(lambda row, states: (row + states[0], [row]), x, [sym.zeros((3,))])[0]
    indexed = x[1:, None, ..., ::-1] + x[[0, 2], 1].sum() + x[sym.ones((2,)), :2].sum()
    for name, graph in {"loop": loop, "index": indexed, "cast": x.astype("float16").reshape((2, -1))}.items():
        yield f"symbol {name}", graph, lambda graph: graph.eval(x=rows())
    yield "module", mx.mod.Module(x + 1, ["x"], None), lambda module: module.data_names
    module = mx.mod.Module(sym.SoftmaxOutput(sym.FullyConnected(x, num_hidden=2, name="fc"), name="softmax"), ["x"])
    module.bind([("x", (2, 3))], for_training=False)
    module.set_params({"fc_weight": rows()[:2], "fc_bias": nd.ones(2)}, {})
    yield "bound module", *used(module, lambda module: [module.predict(x) for x in (rows(), rows()[:1])])
    yield "scopes", (mx.name.Prefix("p_"), mx.AttrScope(a="b")), lambda x: [x[0].get("n", ""), x[1].get(None)]


def first_data(batches):
    batches.reset()
    return next(batches).data


def inputs():
    pairs = data.ArrayDataset(ROWS, np.arange(4))
    derived = pairs.transform_first(operator.neg).shard(2, 1).sample([1, 0]).transform(slice).take(1)
    yield "dataset", derived, lambda dataset: dataset[0].start
    yield "stream", data.IterableDataset(range(3)).transform_first(operator.neg), list
    yield "loader", data.DataLoader(pairs.filter(bool), 2, shuffle=True), list
    yield "records", data.vision.ImageRecordDataset("images.rec"), lambda dataset: dataset[1]
    yield "coco", data.vision.COCODetection(".", "coco.json"), lambda dataset: dataset[0]
    steps = [transforms.Resize(4), transforms.RandomFlipLeftRight(), transforms.ToTensor(), transforms.Normalize(0.5)]
    yield "transforms", transforms.Compose(steps), lambda transform: transform(nd.array(PICTURE, dtype="uint8"))
    augmenters = mx.image.CreateAugmenter((3, 4, 4), rand_crop=True, rand_mirror=True, brightness=0.1, rand_gray=0.5)
    yield "augmenters", mx.image.SequentialAug(augmenters), lambda augment: augment(nd.array(PICTURE))
    detection = mx.image.CreateDetAugmenter((3, 4, 4), rand_crop=1, rand_pad=1, rand_mirror=True)
    yield "detection", detection, lambda augmenters: [augmenter.dumps() for augmenter in augmenters]
    yield "array iterator", *used(mx.io.ResizeIter(mx.io.NDArrayIter(ROWS, batch_size=1, shuffle=True), 3), next)
    yield (
        "csv iterator",
        mx.io.CSVIter(data_csv="rows.csv", data_shape=(3,), batch_size=2),
        first_data,
    )
    yield "record iterator", mx.image.ImageIter(2, (3, 4, 4), path_imgrec="images.rec"), list
    yield "list iterator", mx.image.ImageIter(1, (3, 4, 4), imglist=[[1, "one.png"]], path_root="."), list
    yield "batch", mx.io.DataBatch([rows()], provide_data=[mx.io.DataDesc("x", (4, 3))]), lambda x: repr(x.provide_data)
    yield (
        "vocabulary",
        mx.contrib.text.vocab.Vocabulary(collections.Counter("aab")),
        operator.attrgetter("idx_to_token"),
    )


def raised(action):
    try:
        action()
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def reports():
    def kind(error):
        return [isinstance(error, base) for base in (mx.MXNetError, OSError, AssertionError, NotImplementedError)]

    yield "missing file", raised(lambda: nd.load("absent.params")), kind
    yield "untraceable", raised(sym.var("x").asnumpy), kind
    yield "unknown shape", raised(lambda: sym.var("x").shape), kind
    yield "mismatch", raised(lambda: setattr(gluon.Parameter("w", shape=2), "shape", (3,))), kind
    yield "profile", mx.profile(ready(nn.Dense(2)), rows(), repeats=1), lambda profile: "total" in repr(profile)


def numpy_mode():
    yield "np arrays", [mx.np.array(2), mx.np.array(ROWS) > 0], lambda arrays: [repr(x.sum() * x) for x in arrays]
    yield "np symbol", sym.np.tanh(sym.var("x").as_np_ndarray()).sum(), lambda y: y.eval(x=mx.np.array(ROWS))
    with mx.np_shape(), mx.np_array():
        net = network()
    yield "np block", *used(net, lambda net: [repr(net(mx.np.array(ROWS))), repr(net[0].bias.data())])


def legacy():
    graph, labels = (
        sym.SoftmaxOutput(sym.FullyConnected(sym.var("data"), num_hidden=2), name="softmax"),
        nd.arange(4) % 2,
    )
    contexts = [mx.cpu(0), mx.cpu(1)]

    def fit(module):
        module.fit(mx.io.NDArrayIter(ROWS, labels, 2), num_epoch=1, optimizer="adam")
        return module.get_outputs()

    yield "trained module", *used(mx.mod.Module(graph), fit)
    yield "module on two contexts", *used(mx.mod.Module(graph, context=contexts), fit)
    yield "chain of modules", *used(mx.mod.SequentialModule().add(mx.mod.Module(graph), take_labels=True), fit)
    yield "feed-forward", mx.model.FeedForward.create(graph, ROWS, labels, num_epoch=1), lambda x: x.predict(ROWS)
    store = mx.kv.create()
    store.init("w", rows())
    store.set_optimizer(mx.optimizer.SGD(momentum=0.9))
    yield "store", *used(store, lambda store: (store.pushpull("w", out := rows()), out))
    cells = [mx.rnn.ZoneoutCell(mx.rnn.LSTMCell(2)), mx.rnn.FusedRNNCell(2)]
    yield "symbolic cells", cells, lambda cells: [x.unroll(2, sym.var("x"))[0][0].list_arguments() for x in cells]
    cell = ready(gluon.contrib.rnn.VariationalDropoutCell(gluon.contrib.rnn.LSTMPCell(3, 2), 0.5))
    yield "contrib cell", *used(cell, lambda cell: cell.unroll(2, nd.ones((1, 2, 3)))[0])
    yield "sparse embedding", ready(gluon.contrib.nn.SparseEmbedding(2, 3)), lambda table: table(labels)
    copied = nn.Dense(2, in_units=3)
    copied.initialize(ctx=contexts)
    yield "copied block", copied, lambda net: [net(rows().copyto(context)) for context in contexts]


def samples():
    """By name: the object, and the use of it."""
    mx.random.seed(0)
    kinds = blocks, training, graphs, inputs, reports, transformers, onnx_models, optimized, numpy_mode, legacy
    return {name: (thing, use) for kind in kinds for name, thing, use in kind()}


def public_names():
    """Every class and function that a public module lists, by its path. A pickle holds any of them by reference."""
    paths = [found.name for found in pkgutil.walk_packages(mx.__path__, "hybrid.") if "._" not in found.name]
    modules = map(importlib.import_module, ["hybrid", *paths])
    named = {f"{x.__name__}:{name}": getattr(x, name) for x in modules for name in getattr(x, "__all__", ())}
    defined = {path: x for path, x in named.items() if inspect.isclass(x) or inspect.isfunction(x)}
    return {path: x for path, x in defined.items() if "<locals>" not in x.__qualname__}


def store(target):
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, (thing, _) in samples().items():
            archive.writestr(name, pickle.dumps(thing))
        references = {}
        for path, value in public_names().items():
            with contextlib.suppress(pickle.PicklingError):  # some wrappers had no path
                references[path] = pickle.dumps(value)
        archive.writestr("references", pickle.dumps(references))


if __name__ == "__main__":
    destination = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_files()
        store(destination)
