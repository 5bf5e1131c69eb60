"""What MXNet's examples reach for inside a Module, under the alias."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
import hybrid.compat, pytest
hybrid.compat.install()
from module_helpers import *
from mxnet.module.base_module import BaseModule
from mxnet.module.module import Module

module = Module(classifier())
module._arg_params, module._aux_params, module.params_initialized = start(), {}, True
module.bind(batches().provide_data, batches().provide_label)
module.init_optimizer(optimizer_params=SETTINGS)
module._optimizer.rescale_grad *= 2
for batch in batches():
    module.forward_backward(batch)
    for (grad,) in module._exec_group.grad_arrays:
        grad /= 2
    module.update()
assert_params(module._arg_params, descended(EPOCH))

module._arg_params["fc_bias"] = nd.ones(3)
module.set_params(module._arg_params, module._aux_params)
assert module.get_params()[0]["fc_bias"].asnumpy().tolist() == [1, 1, 1]

seen = []
def peek(event):
    seen.append(event.locals["self"]._exec_group.grad_arrays[0][0].asnumpy().any())
with pytest.warns(UserWarning, match="stored no gradients"):
    assert_params(fitted(Module(classifier()), num_epoch=1, batch_end_callback=peek), descended(EPOCH))
assert seen == [False, True, True]

from mxnet.executor_manager import _load_data, _load_label
from mxnet.model import _create_kvstore, _initialize_kvstore, _update_params, _update_params_on_kvstore
from mxnet.module.base_module import _check_input_names, _parse_data_desc

for on_store in True, False:
    module = Module(classifier(), context=[mx.cpu(0), mx.cpu(1)])
    module.bind(*_parse_data_desc(["data"], ["softmax_label"], batches().provide_data, batches().provide_label))
    group, (store, _) = module._exec_group, _create_kvstore("local", 2, start())
    _initialize_kvstore(store, group.param_arrays, start(), group.param_names, on_store)
    names = dict(enumerate(name for name in group.param_names for _ in group.execs))
    optimizer = mx.optimizer.SGD(rescale_grad=1 / group.batch_size, param_idx2name=names, **SETTINGS)
    updater = mx.optimizer.get_updater(optimizer)
    if on_store:
        store.set_optimizer(optimizer)
    for batch in batches():
        _load_data(batch, group.data_arrays), _load_label(batch, group.label_arrays)
        for executor in group.execs:
            executor.forward(is_train=True), executor.backward()
        if on_store:
            _update_params_on_kvstore(group.param_arrays, group.grad_arrays, store, group.param_names)
        else:
            _update_params(group.param_arrays, group.grad_arrays, updater, 2, store, group.param_names)
    assert_params({name: group.execs[1].arg_dict[name] for name in start()}, descended(EPOCH))
with pytest.raises(ValueError, match="data_names has"):
    _check_input_names(classifier(), ["image"], "data", True)

model = mx.model.FeedForward(classifier(), arg_params=start())
points = batches().next().data[0]
model._init_predictor([("data", points.shape)])
np.testing.assert_allclose(model._pred_exec.forward(data=points)[0].asnumpy(), model.predict(points), 1e-5)

for kind in mx.operator.NumpyOp, mx.operator.NDArrayOp:
    class Softmax(kind):
        def list_arguments(self):
            return ["data", "label"]
        def infer_shape(self, in_shape):
            return [in_shape[0], in_shape[0][:1]], in_shape[:1]
        def forward(self, in_data, out_data):
            assert isinstance(in_data[0], np.ndarray) == (kind is mx.operator.NumpyOp)
            out_data[0][:] = nd.softmax(nd.array(in_data[0])).asnumpy()
        def backward(self, out_grad, in_data, out_data, in_grad):
            in_grad[0][:] = (nd.array(out_data[0]) - nd.array(in_data[1]).one_hot(3)).asnumpy()
    graph = Softmax(need_top_grad=False)(data=scores(), name="softmax")
    assert_params(fitted(Module(graph), num_epoch=1), descended(EPOCH))

trainer = mx.gluon.Trainer(mx.gluon.nn.Dense(1).collect_params(), "adam")
trainer._init_optimizer("sgd", {"learning_rate": 0.25})
assert trainer.learning_rate == 0.25 and trainer._updaters[0].optimizer is trainer.optimizer

rolling = mx.io.NDArrayIter(np.arange(10), batch_size=4, last_batch_handle="roll_over")
assert [rolling.cursor for _ in rolling] == [0, 4]
rolling.reset()
assert [rolling.cursor for _ in rolling] == [-2, 2, 6]
shuffled = mx.io.NDArrayIter(np.arange(4), batch_size=4, shuffle=True)
for _ in range(2):
    assert shuffled.next().data[0].asnumpy().tolist() == shuffled.idx.tolist()
    shuffled.cursor = -4

steps, axis = mx.rnn.rnn_cell._normalize_sequence(3, mx.sym.var("x"), "NTC", merge=False)
assert axis == 1 and steps[2].infer_shape(x=(2, 3, 4))[1] == [(2, 4)]
"""


def test_a_script_changes_the_gradients_and_the_optimizer():
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
