"""What GluonNLP and Sockeye need of the alias. It cannot be undone, so all of it runs in one other process."""

import subprocess
import sys

PROGRAM = """
import hybrid.compat
hybrid.compat.install()
import warnings
import mxnet as mx, numpy as np
from mxnet.contrib.amp import amp

class Doubled(mx.gluon.Parameter):
    def __init__(self, other):
        super().__init__(other.name, shape=other.shape)
        for name in "_var", "_data", "_grad", "_ctx_list", "_ctx_map", "_trainer":
            setattr(self, name, getattr(other, name))

    def data(self, ctx=None):
        return 2 * self._check_and_get(self._data, ctx)

# A parameter takes the place of one that has been used.
contexts = [mx.cpu(1), mx.cpu(3)]
net = mx.gluon.nn.Dense(1, in_units=1, use_bias=False)
assert net.weight._var is net.weight._ctx_list is net.weight._ctx_map is None
net.initialize("ones", contexts)
net.weight.var()
weight = net._reg_params["weight"] = net._params._params[net.weight.name] = Doubled(net.weight)
assert weight._ctx_list == contexts and weight._ctx_map == [[], [None, 0, None, 1]]
assert [x.context for x in weight._check_and_get(weight._grad, list)] == contexts
net.hybridize()
trainer = mx.gluon.Trainer([weight], "sgd", {"learning_rate": 0.125, "momentum": 0.5}, mx.kv.create("device"))
with mx.autograd.record():
    mx.autograd.backward([net(mx.nd.ones((1, 1), context)) for context in contexts])
trainer.step(1)
assert net(mx.nd.ones((1, 1), mx.cpu(3))).asscalar() == 1 and weight._var.name == weight.name

# Its trainer's states are saved without the optimizer.
assert trainer._kv_initialized and not trainer._params_to_init and not trainer._update_on_kvstore
with open("states", "wb") as file:
    file.write(trainer._updaters[0].get_states(dump_optimizer=False))
resumed = mx.gluon.Trainer([weight], "sgd", {"momentum": 0.5})
resumed.load_states("states")
assert resumed._updaters[0].states[0].asscalar() == -0.5

assert not amp._amp_initialized
amp.init("bfloat16")
assert amp._amp_initialized

ragged = [np.arange(2), np.arange(3)]
with warnings.catch_warnings(record=True) as caught:
    np.save("one.npy", ragged)
    np.savez("two.npz", plain=[1, 2], ragged=ragged)
assert caught and np.load("two.npz")["plain"].tolist() == [1, 2]
for loaded in np.load("one.npy", allow_pickle=True), np.load("two.npz", allow_pickle=True)["ragged"]:
    assert [part.tolist() for part in loaded] == [[0, 1], [0, 1, 2]]
"""


def test_private_names_and_ragged_files_work(tmp_path):
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
