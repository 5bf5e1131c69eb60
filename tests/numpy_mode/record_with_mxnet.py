"""Rewrites the files in from_mxnet/. Run it with a Python that has MXNet 1.9.1."""

from pathlib import Path

from mxnet import gluon, init, np, npx


class Net(gluon.HybridBlock):
    def __init__(self):
        super().__init__(prefix="net_")
        with self.name_scope():
            self.dense = gluon.nn.Dense(3)

    def hybrid_forward(self, F, x, scale):
        y = F.npx.relu(self.dense(x)) * scale
        return F.np.sum(1 - y[1]), y[:1] > 0.25, F.np.concatenate([y, x], axis=1) + F.np.zeros((0, 1, 1))


npx.set_np()
npx.random.seed(0)
folder = Path(__file__).with_name("from_mxnet")
folder.mkdir(exist_ok=True)
net = Net()
net.initialize(init.Normal(1))
net.hybridize()
inputs = {"data0": np.random.normal(size=(2, 4)), "data1": np.array(1.5)}
outputs = dict(zip(("total", "mask", "empty"), net(*inputs.values())))  # noqa: B905 (for an old Python)
net.export(str(folder / "net"))
npx.save(str(folder / "call.params"), {**inputs, **outputs})
