"""The estimators of gluonts_check.py. Each has a job for its gradients, one for its forecasts, and one that trains."""

import contextlib
import functools
from pathlib import Path
from unittest import mock

import gluonts.mx as ts
import mxnet as mx
import numpy as np
from gluonts.dataset.common import ListDataset
from gluonts.model.predictor import Predictor
from gluonts.mx.distribution import GaussianOutput, NegativeBinomialOutput
from gluonts.mx.model.canonical._estimator import MLPForecasterEstimator
from gluonts.mx.trainer.model_iteration_averaging import NTA, ModelIterationAveraging

HORIZON = 3
SUMS = np.array([[1, 1], [1, 0], [0, 1]])


def waves():
    hours = np.arange(60)
    return np.stack([10 + 3 * np.sin(hours * np.pi / 12 + k) + np.random.normal(0, 0.1, 60) for k in range(3)])


def dataset(targets):
    rows = [{"start": "2020-01-01", "target": target, "feat_static_cat": [0]} for target in targets]
    return ListDataset(rows, freq="h", one_dim_target=np.ndim(targets) == 2)


DATA = {
    "single": lambda: dataset(waves()),
    "counts": lambda: dataset(np.random.poisson(1, (3, 60))),
    "joint": lambda: dataset([waves()]),
    "summed": lambda: dataset([SUMS @ waves()[:2]]),
}

PLAIN = {"prediction_length": HORIZON, "context_length": 6}
HOURLY = {**PLAIN, "freq": "H"}
RECURRENT = {**HOURLY, "num_cells": 4, "num_layers": 1}
LAGGED = {**RECURRENT, "lags_seq": [1, 2]}
STACKS = {"freq": "H", "prediction_length": HORIZON, "num_stacks": 3, "widths": [4], "stack_types": ["G", "T", "S"]}
STACKS |= {"expansion_coefficient_lengths": [3]}


# The class, its data and its options.
ESTIMATORS = {
    "canonical_rnn": (ts.CanonicalRNNEstimator, "single", RECURRENT),
    "canonical_mlp": (MLPForecasterEstimator, "single", {**HOURLY, "hidden_dim_sequence": [4]}),
    "deepar": (ts.DeepAREstimator, "single", {**LAGGED, "num_layers": 2}),
    "deepar_gru": (
        ts.DeepAREstimator,
        "counts",
        {**LAGGED, "cell_type": "gru", "dropoutcell_type": "VariationalDropoutCell", "alpha": 0.1, "beta": 0.1}
        | {"distr_output": NegativeBinomialOutput()},
    ),
    "deepar_zoneout": (ts.DeepAREstimator, "single", {**LAGGED, "dropoutcell_type": "VariationalZoneoutCell"}),
    "deepar_imputing": (
        ts.DeepAREstimator,
        "single",
        {**LAGGED, "dropoutcell_type": "RNNZoneoutCell", "impute_missing_values": True},
    ),
    "deep_factor": (ts.DeepFactorEstimator, "single", {**HOURLY, "num_hidden_global": 4, "num_factors": 2}),
    "deep_renewal": (ts.DeepRenewalProcessEstimator, "counts", {**PLAIN, "num_cells": 4, "num_layers": 1}),
    "deepstate": (
        ts.DeepStateEstimator,
        "single",
        {"freq": "H", "prediction_length": HORIZON, "past_length": 4, "cardinality": [2], "num_cells": 4},
    ),
    "deepvar": (ts.DeepVAREstimator, "joint", {**LAGGED, "target_dim": 3, "rank": 2}),
    "deepvar_hierarchical": (
        ts.DeepVARHierarchicalEstimator,
        "summed",
        {**LAGGED, "S": SUMS, "num_samples_for_loss": 4},
    ),
    "gaussian_process": (ts.GaussianProcessEstimator, "single", {**HOURLY, "cardinality": 3}),
    "gpvar": (
        ts.GPVAREstimator,
        "joint",
        {**LAGGED, "target_dim": 3, "use_marginal_transformation": True, "conditioning_length": 10},
    ),
    "lstnet": (
        ts.LSTNetEstimator,
        "joint",
        {**PLAIN, "num_series": 3, "skip_size": 2, "ar_window": 2, "channels": 4, "kernel_size": 2}
        | {"rnn_num_cells": 4, "rnn_num_layers": 1},
    ),
    "mqcnn": (ts.MQCNNEstimator, "single", {**HOURLY, "channels_seq": [3, 3, 3], "decoder_mlp_dim_seq": [4]}),
    "mqrnn": (ts.MQRNNEstimator, "single", {**HOURLY, "decoder_mlp_dim_seq": [4], "distr_output": GaussianOutput()}),
    "nbeats": (ts.NBEATSEstimator, "single", {**STACKS, "loss_function": "sMAPE"}),
    "nbeats_generic": (ts.NBEATSEstimator, "single", {**STACKS, "stack_types": ["G"], "scale": True}),
    "nbeats_ensemble": (
        ts.NBEATSEnsembleEstimator,
        "single",
        {**STACKS, "meta_context_length": [30], "meta_loss_function": ["MASE", "MAPE"], "meta_bagging_size": 1},
    ),
    "simple_feedforward": (ts.SimpleFeedForwardEstimator, "single", {**PLAIN, "batch_normalization": True}),
    "simple_feedforward_exact": (
        ts.SimpleFeedForwardEstimator,
        "single",
        {**PLAIN, "sampling": False, "distr_output": GaussianOutput()},
    ),
    "tft": (ts.TemporalFusionTransformerEstimator, "single", {**HOURLY, "hidden_dim": 4, "num_heads": 2}),
    "transformer": (ts.TransformerEstimator, "single", {**HOURLY, "model_dim": 4, "num_heads": 2, "lags_seq": [1, 2]}),
    "wavenet": (
        ts.WaveNetEstimator,
        "single",
        {"freq": "H", "prediction_length": HORIZON, "num_bins": 16, "n_residue": 4, "n_skip": 4, "dilation_depth": 2},
    ),
}
# What MXNet cannot do either.
NEVER_HYBRIDIZED = {"deepvar_hierarchical"}
NEVER_SAVED = {"canonical_mlp"}
NO_SYMBOLS = {"deepvar_hierarchical", "deep_renewal", "deepstate", "nbeats", "mqcnn", "tft", "simple_feedforward_exact"}


@contextlib.contextmanager
def without_chance():
    """The two have different random numbers, so each sampler gives a fixed function of its arguments."""
    with contextlib.ExitStack() as stack:
        for F in mx.nd, mx.sym:
            stand_ins = {
                "sample_normal": lambda mu, sigma, F=F, **_: F.stop_gradient(mu + 0.5 * sigma),
                "sample_uniform": lambda low, high, F=F, **_: F.stop_gradient(0.4 * low + 0.6 * high),
                "sample_gamma": lambda alpha, beta, F=F, **_: F.stop_gradient(alpha * beta),
                "sample_multinomial": lambda data, F=F, **_: F.argmax(data, axis=-1).astype("int32"),
            }
            stack.enter_context(mock.patch.multiple(F, **stand_ins))
            drawn = {"gamma": stand_ins["sample_gamma"], "poisson": lambda lam, F=F, **_: F.round(lam)}
            stack.enter_context(mock.patch.multiple(F.random, **drawn))
        yield


def build(name, hybridize=False, **training):
    kind, data, options = ESTIMATORS[name]
    trainer = ts.Trainer(epochs=2, num_batches_per_epoch=2, hybridize=hybridize, **training)
    sizes = {} if name.startswith("canonical") else {"batch_size": 4}
    return kind(trainer=trainer, **sizes, **options), DATA[data]()


def untrained(name):
    estimator, data = build(name)
    transformation, net = estimator.create_transformation(), estimator.create_training_network()
    batch = list(next(iter(estimator.create_training_data_loader(transformation.apply(data)))).values())
    net.initialize(mx.init.Xavier())
    return estimator, data, transformation, net, batch


def gradients(name, folder):
    """The loss of one batch and its gradients, eagerly and then hybridized, without dropout."""
    results = []
    with without_chance():
        for active in [False] if name in NEVER_HYBRIDIZED else [False, True]:
            *_, net, batch = untrained(name)
            net.hybridize(active)
            with mx.autograd.record(train_mode=False):
                output = net(*batch)
            loss = output[0] if isinstance(output, list | tuple) else output
            loss.backward(train_mode=False)
            grads = [
                x.grad().asnumpy().ravel() for x in net.collect_params().values() if x.grad_req != "null" and x._data
            ]
            results += [loss.asnumpy(), np.concatenate(grads)]
    return results


def forecast(predictor, data):
    """The same call gives the same samples."""
    mx.random.seed(2)
    np.random.seed(2)
    found = list(predictor.predict(data, num_samples=5))
    return np.array([[each.quantile(level) for level in (0.1, 0.5, 0.9)] for each in found])


def reloaded(predictor, folder):
    folder.mkdir()
    predictor.serialize(folder)
    return Predictor.deserialize(folder)


def forecasts(name, folder):
    """From the same weights: as the predictor comes, and as a graph that is saved and loaded."""
    with without_chance():
        estimator, data, transformation, net, batch = untrained(name)
        net(*batch)
        predictor = estimator.create_predictor(transformation, net)
        results = [forecast(predictor, data)]
        if name not in NO_SYMBOLS:
            graph = predictor.as_symbol_block_predictor(dataset=data)
            results += [forecast(graph, data), forecast(reloaded(graph, Path(folder, "graph")), data)]
    return results


def training(name, folder):
    """With dropout and samples, so MXNet's numbers are others. A saved predictor must forecast as it did."""
    results = []
    for hybridize in [False] if name in NEVER_HYBRIDIZED else [False, True]:
        estimator, data = build(name, hybridize, callbacks=[ModelIterationAveraging(NTA(2))] * (name == "deepar"))
        predictor = estimator.train(data, validation_data=data if name == "deepar" else None)
        before = forecast(predictor, data)
        if name not in NEVER_SAVED:
            predictor = reloaded(predictor, Path(folder, str(hybridize)))
        after = forecast(predictor, data)
        assert np.isfinite(after).all()
        if name != "gpvar":  # whose transformation draws once for all
            np.testing.assert_allclose(after, before, rtol=1e-4, atol=1e-4)
        results.append(len(before) > 0)
    return results


JOBS = {
    f"{name}-{job.__name__}": functools.partial(job, name)
    for name in ESTIMATORS
    for job in ((training,) if name == "nbeats_ensemble" else (gradients, forecasts, training))
}
