"""The parts of estimators, for gluonts_check.py: distributions with their layers, and representations."""

import contextlib
import functools

import mxnet as mx
import numpy as np
from gluonts.mx import distribution as d
from gluonts.mx import representation as r
from gluonts.mx.distribution import box_cox_transform, inflated_beta
from gluonts.mx.distribution.transformed_distribution_output import TransformedDistributionOutput
from gluonts.mx.model.tpp import distribution as tpp
from gluonts.mx.model.tpp.deeptpp._network import DeepTPPPredictionNetwork, DeepTPPTrainingNetwork

SHAPE = (2, 3)
DRAWS = 10_000
# The check's tolerance is a share of the largest value, which this makes four standard errors or more.
YARDSTICK = 30


def fractions():
    return np.random.uniform(0.1, 0.9, SHAPE)


def counts():
    return np.random.randint(0, 3, SHAPE)


def shares():
    return np.random.dirichlet([2, 2, 2], SHAPE)


def with_ends(*ends):
    return lambda: np.append(ends, fractions().ravel()[len(ends) :]).reshape(SHAPE)


# What makes the output, and what makes values in its support.
OUTPUTS = {
    "beta": (d.BetaOutput, fractions),
    "binned": (lambda: d.BinnedOutput(mx.nd.array([0.1, 0.4, 0.6, 1]), label_smoothing=0.1), fractions),
    "box_cox": (
        lambda: TransformedDistributionOutput(d.GaussianOutput(), [box_cox_transform.InverseBoxCoxTransformOutput()]),
        fractions,
    ),
    "categorical": (lambda: d.CategoricalOutput(3), counts),
    "dirichlet": (lambda: d.DirichletOutput(3), shares),
    "dirichlet_multinomial": (
        lambda: d.DirichletMultinomialOutput(3, 4),
        lambda: np.random.multinomial(4, [1 / 3] * 3, SHAPE),
    ),
    "fixed_knots": (lambda: d.FixedKnotsPiecewiseLinearOutput([0.2, 0.6]), fractions),
    "gamma": (d.GammaOutput, fractions),
    "gaussian": (d.GaussianOutput, fractions),
    "generalized_pareto": (d.GenParetoOutput, fractions),
    "isqf": (lambda: d.ISQFOutput(2, [0.1, 0.5, 0.9]), fractions),
    "laplace": (d.LaplaceOutput, fractions),
    "logit_normal": (d.LogitNormalOutput, fractions),
    "loglogistic": (tpp.LoglogisticOutput, fractions),
    "lowrank_gaussian": (lambda: d.LowrankMultivariateGaussianOutput(3, 2), shares),
    "mixture": (lambda: d.MixtureDistributionOutput([d.GaussianOutput(), d.LaplaceOutput()]), fractions),
    "multivariate_gaussian": (lambda: d.MultivariateGaussianOutput(3), shares),
    "nan_mixture": (lambda: d.NanMixtureOutput(d.GaussianOutput()), with_ends(np.nan)),
    "negative_binomial": (d.NegativeBinomialOutput, counts),
    "one_inflated_beta": (inflated_beta.OneInflatedBetaOutput, with_ends(1)),
    "piecewise_linear": (lambda: d.PiecewiseLinearOutput(3), fractions),
    "poisson": (d.PoissonOutput, counts),
    "student_t": (d.StudentTOutput, fractions),
    "uniform": (d.UniformOutput, None),
    "weibull": (tpp.WeibullOutput, fractions),
    "zero_and_one_inflated_beta": (inflated_beta.ZeroAndOneInflatedBetaOutput, with_ends(0, 1)),
    "zero_inflated_beta": (inflated_beta.ZeroInflatedBetaOutput, with_ends(0)),
}
# What MXNet cannot hybridize either.
EAGER_LOSS = {"categorical", "logit_normal"}
EAGER_SAMPLES = {"box_cox", "generalized_pareto", "loglogistic", "weibull", *EAGER_LOSS}
EAGER_SAMPLES |= {name for name in OUTPUTS if "mixture" in name or "inflated" in name}


class Head(mx.gluon.HybridBlock):
    def __init__(self, output, use):
        super().__init__()
        self.output, self.use, self.project = output, use, output.get_args_proj()
        self.initialize(mx.init.Xavier())

    def distribution(self, features):
        return self.output.distribution(self.project(features))

    def hybrid_forward(self, F, features, *more):
        return self.use(self.distribution(features), *more)


def features():
    return mx.nd.array(np.random.normal(size=(*SHAPE, 4)))


def with_gradients(net, *inputs):
    with mx.autograd.record():
        loss = net(*inputs)
    loss.backward()
    return [loss.asnumpy(), *(x.grad().asnumpy() for x in net.collect_params().values() if x.grad_req != "null")]


def loss(name, folder):
    """The loss and its gradients, eagerly and hybridized, and whichever statistics the distribution has."""
    make, values = OUTPUTS[name]
    net, x = Head(make(), lambda law, y: law.loss(y)), features()
    law = net.distribution(x)
    y = mx.nd.array(values()) if values else law.mean
    results = with_gradients(net, x, y)
    net.hybridize(name not in EAGER_LOSS)
    results += with_gradients(net, x, y)
    for statistic in lambda: law.mean, lambda: law.stddev, lambda: law.cdf(y), lambda: law.quantile(mx.nd.array([0.3])):
        with contextlib.suppress(NotImplementedError):
            results.append(np.nan_to_num(statistic().asnumpy(), posinf=0))
    return results


def samples(name, folder):
    """The two have different random numbers, so they compare the means of a bounded function, roughly."""
    net, x, results = Head(OUTPUTS[name][0](), lambda law: law.sample(DRAWS)), features(), []
    for active in False, name not in EAGER_SAMPLES:
        net.hybridize(active)
        drawn = np.nan_to_num(net(x).asnumpy())
        results.append(np.append([np.tanh(drawn).mean(0), np.tanh(drawn).std(0)], YARDSTICK))
    return results


def point_process(folder):
    """DeepTPP's networks, since its estimator fails in GluonTS's own code."""
    options = {"num_marks": 3, "interval_length": 4, "embedding_dim": 2, "num_hidden_dimensions": 4}
    net = DeepTPPTrainingNetwork(**options)
    net.initialize(mx.init.Xavier())
    events = mx.nd.array(np.stack([fractions(), counts()], axis=-1))
    sampler = DeepTPPPredictionNetwork(prediction_interval_length=2, num_parallel_samples=5, **options)
    sampler.initialize(mx.init.Xavier())
    drawn, lengths = sampler(events, mx.nd.array([3, 2]))
    return [*with_gradients(net, events, mx.nd.array([3, 2])), drawn.shape[:2], lengths.shape]


REPRESENTATIONS = {
    "custom_binning": lambda: r.CustomBinning(np.linspace(0, 1, 5)),
    "global_binning": lambda: r.RepresentationChain([r.GlobalRelativeBinning(4), r.Embedding(4, 2)]),
    "local_binning": lambda: r.RepresentationChain([r.LocalAbsoluteBinning(4), r.DiscretePIT(4, True, 2)]),
    "joined_scalings": lambda: r.HybridRepresentation([r.RepresentationChain([r.MeanScaling(), r.DimExpansion()])] * 2),
}


def representation(name, folder):
    net, values = REPRESENTATIONS[name](), np.random.uniform(size=(2, 12)).astype("float32")
    net.initialize_from_array(values.ravel())
    net.initialize(mx.init.Xavier())
    return net(mx.nd.array(values), mx.nd.ones(values.shape), None, [])[:2]


JOBS = {f"{name}-{job.__name__}": functools.partial(job, name) for name in OUTPUTS for job in (loss, samples)}
JOBS |= {f"{name}-representation": functools.partial(representation, name) for name in REPRESENTATIONS}
JOBS["deeptpp-networks"] = point_process
