"""Short runs of every optimizer, update operator and metric, on MXNet or on hybrid.

Run this file with MXNet 1.9.1's Python to write training/mxnet_results.json again.
"""

import json
from pathlib import Path

import numpy as np

RESULTS = Path(__file__).parent / "training" / "mxnet_results.json"
COMMON = {"learning_rate": 0.1, "wd": 0.2, "clip_gradient": 0.6, "rescale_grad": 0.5}
OPTIMIZERS = {
    "sgd": COMMON,
    "sgd momentum": {**COMMON, "momentum": 0.9},
    "nag": COMMON,
    "nag momentum": {**COMMON, "momentum": 0.8},
    "signum": {**COMMON, "momentum": 0},
    "signum momentum": {**COMMON, "momentum": 0.5, "wd_lh": 0.1},
    "lars": {**COMMON, "momentum": 0.9, "eta": 0.5},
    "lars bias": {**COMMON, "eta": 0.5, "param_idx2name": {0: "fc_bias"}},
    "lbsgd": {**COMMON, "momentum": 0.5, "batch_scale": 2, "warmup_strategy": "sqrt", "updates_per_epoch": 2},
    "lbsgd lars": {**COMMON, "warmup_strategy": "lars"},
    "dcasgd": {**COMMON, "lamda": 2},
    "adam": {**COMMON, "beta1": 0.7, "epsilon": 0.01},
    "adam late": {"begin_num_update": 50},
    "adamax": COMMON,
    "nadam": {**COMMON, "schedule_decay": 0.1},
    "lamb": {**COMMON, "lower_bound": 0.5, "upper_bound": 1},
    "lamb uncorrected": {"bias_correction": False},
    "ftml": COMMON,
    "ftrl": {**COMMON, "lamda1": 0.1, "beta": 0.5},
    "adagrad": {**COMMON, "eps": 0.01},
    "adadelta": {**COMMON, "rho": 0.8},
    "rmsprop": {**COMMON, "clip_weights": 0.7},
    "rmsprop centered": {**COMMON, "centered": True, "gamma2": 0.5},
    "groupadagrad": {**COMMON, "wd": 0},
    "test": {"rescale_grad": 0.5},
}
STEP = {"lr": 0.1, "wd": 0.2, "rescale_grad": 0.5}
# The number of states, and the attributes.
OPERATORS = {
    "sgd_update": (0, {**STEP, "clip_gradient": 0.3}),
    "sgd_mom_update": (1, {**STEP, "momentum": 0.9}),
    "nag_mom_update": (1, {**STEP, "momentum": 0.9}),
    "mp_sgd_update": (1, STEP),
    "mp_sgd_mom_update": (2, {**STEP, "momentum": 0.9}),
    "signsgd_update": (0, STEP),
    "signum_update": (1, {**STEP, "momentum": 0.9, "wd_lh": 0.1}),
    "adam_update": (2, STEP),
    "ftml_update": (3, {**STEP, "t": 2, "clip_grad": 0.3}),
    "ftrl_update": (2, STEP),
    "rmsprop_update": (1, STEP),
    "rmspropalex_update": (3, {**STEP, "clip_weights": 0.5}),
    "lamb_update_phase1": (2, {"wd": 0.1, "t": 3}),
}
MOMENTUM = {**COMMON, "momentum": 0.9}
# After the name of the optimizer, the words "twice", "tied", "take" and "rescaled" say how the table is used.
SPARSE = {
    "sgd sparse": COMMON,
    "sgd sparse momentum": MOMENTUM,
    "sgd sparse eager": {**MOMENTUM, "lazy_update": False},
    "sgd sparse twice": MOMENTUM,
    "sgd sparse tied": MOMENTUM,
    "sgd sparse take": MOMENTUM,
    "sgd sparse rescaled": MOMENTUM,
    "nag sparse": COMMON,
    "nag sparse momentum": MOMENTUM,
    "lars sparse": {**MOMENTUM, "eta": 0.5},
    "lars sparse tied": {**MOMENTUM, "eta": 0.5},
    "lars sparse eager": {**MOMENTUM, "eta": 0.5, "lazy_update": False},
    "lbsgd sparse": MOMENTUM,
    "lbsgd sparse lars": {**MOMENTUM, "warmup_strategy": "lars"},
    "adam sparse": COMMON,
    "adam sparse twice": COMMON,
    "adam sparse eager": {**COMMON, "lazy_update": False},
    "adagrad sparse": {**COMMON, "wd": 0},
    "groupadagrad sparse": {**COMMON, "wd": 0},
    "ftrl sparse": COMMON,
    **{f"{name} sparse": COMMON for name in ("signum", "dcasgd", "nadam", "lamb", "ftml", "adadelta", "rmsprop")},
}
METRICS = {
    "acc": {},
    "top_k_acc": {"top_k": 2},
    "f1": {},
    "f1 micro": {"average": "micro"},
    "mcc": {},
    "mcc micro": {"average": "micro"},
    "pcc": {},
    "ce": {},
    "nll_loss": {},
    "perplexity": {"ignore_label": 1},
    "mae": {},
    "mse": {},
    "rmse": {},
    "pearsonr": {},
    "pearsonr micro": {"average": "micro"},
    "loss": {},
}


def run_optimizer(mx, case):
    random = np.random.RandomState(0)
    updater = mx.optimizer.get_updater(mx.optimizer.create(case.split()[0], **OPTIMIZERS[case]))
    weight = mx.nd.array(random.randn(2, 3))
    for _ in range(6):
        updater(0, mx.nd.array(random.randn(2, 3)), weight)
    return weight.asnumpy().ravel().tolist()


def sparse_net(mx, uses=(), dtype="float32"):
    """Its loss weighs each row that it looks up, so a weight of 0 gives a used row whose gradient is zero."""

    class Net(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.table = self.params.get("table_weight", shape=(12, 2), dtype=dtype, grad_stype="row_sparse")

        def hybrid_forward(self, F, index, weights, table):
            def look_up(index):
                return F.take(table, index) if "take" in uses else F.Embedding(index, table, 12, 2, sparse_grad=True)

            found = look_up(index) + (2 * look_up(index + 1) if "twice" in uses else 0)
            if "tied" in uses:
                found = F.broadcast_add(found, F.slice_axis(table, axis=0, begin=10, end=11))
            return F.broadcast_mul(F.sin(found), weights)

    net = Net()
    net.initialize()
    net.table.set_data(mx.nd.array(np.random.RandomState(0).randn(12, 2), dtype=dtype))
    return net


def sparse_batches(mx, dtype="float32"):
    random = np.random.RandomState(1)
    for index in [0, 3, 3, 5, 0], [5, 2, 7], [3, 2, 2, 2, 8, 0, 2], [7, 4]:
        weights = 3 * random.randn(len(index), 1)
        weights[0] = 0
        yield mx.nd.array(index), mx.nd.array(weights, dtype=dtype)


def run_sparse(mx, case, hybridize=False):
    name, *uses = case.split()
    net = sparse_net(mx, uses)
    net.hybridize(hybridize)
    trainer = mx.gluon.Trainer(net.collect_params(), name, dict(SPARSE[case]))
    for batch in sparse_batches(mx):
        with mx.autograd.record():
            loss = net(*batch)
        loss.backward()
        if "rescaled" in uses:
            grad = net.table.grad()
            grad *= 0.5
        trainer.step(len(loss))
    return net.table.data().asnumpy().astype(float).round(6).ravel().tolist()


def run_operator(mx, name):
    random, (count, attributes) = np.random.RandomState(0), OPERATORS[name]
    weight, grad = (mx.nd.array(random.randn(3)) for _ in range(2))
    states = [mx.nd.array(random.uniform(0.5, 1, 3)) for _ in range(count)]
    getattr(mx.nd, name)(weight, grad, *states, out=weight, **attributes)
    return np.concatenate([array.asnumpy() for array in (weight, *states)]).tolist()


def run_metric(mx, case):
    random, name = np.random.RandomState(0), case.split()[0]
    metric, classes = mx.metric.create(name, **METRICS[case]), 2 if name in ("f1", "mcc") else 4
    for size in 19, 7, 30:
        pred = random.dirichlet(np.ones(classes), size)
        real = name in ("mae", "mse", "rmse", "pearsonr")
        label = random.randn(size, classes) if real else random.randint(classes, size=size)
        metric.update([mx.nd.array(label)], [mx.nd.array(pred)])
    return [metric.get()[0], float(metric.get()[1]), int(metric.num_inst)]


if __name__ == "__main__":
    import mxnet

    runs = (run_optimizer, OPTIMIZERS), (run_operator, OPERATORS), (run_metric, METRICS), (run_sparse, SPARSE)
    lines = [f"{json.dumps(case)}: {json.dumps(run(mxnet, case))}" for run, cases in runs for case in cases]
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
