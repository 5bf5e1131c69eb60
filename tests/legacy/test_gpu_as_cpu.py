"""The CPU standing in for GPUs."""

import pickle
import subprocess
import sys

import pytest

import hybrid as mx
from hybrid import autograd, compat, gluon, nd
from hybrid._base import context

SCRIPT = """
import sys
import mxnet as mx
dataset = mx.gluon.data.SimpleDataset([0, 1]).transform(lambda i: mx.nd.ones(1, mx.gpu(i)).context.device_id)
loader = mx.gluon.data.DataLoader(dataset, 2, num_workers=1)
print(sys.argv[1:], mx.context.num_gpus(), mx.nd.ones(1, mx.gpu(7)).context, next(iter(loader)).asnumpy())
"""


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(context, "_gpus", context._gpus)  # which puts it back
    return context._stand_in_for_gpus


def usable():
    for number in range(99):
        try:
            nd.zeros(1, mx.gpu(number))
        except mx.MXNetError:
            return number


def test_a_script_runs_with_its_own_arguments_and_workers(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "hybrid_tools", "run", "--gpu-as-cpu", "script.py", "--gpu", "0", "--num-gpus=3"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "['--gpu', '0', '--num-gpus=3'] 1 gpu(7) [0 1]\n", result.stderr


@pytest.mark.parametrize(("option", "counted", "found"), [(True, 1, 8), (1, 1, 1), (12, 12, 12)])
def test_counting_and_probing_come_to_an_end(stand_in, option, counted, found):
    stand_in(option)
    assert (mx.context.num_gpus(), list(mx.test_utils.list_gpus()), usable()) == (counted, [*range(counted)], found)
    free, total = mx.context.gpu_memory_info(0)
    assert 0 < free <= total
    with pytest.raises(mx.MXNetError, match="--num-gpus"):
        mx.context.gpu_memory_info(found)


def test_the_error_names_the_option():
    with pytest.raises(mx.MXNetError, match="--gpu-as-cpu"):
        nd.ones(1, mx.gpu())
    with pytest.raises(ValueError, match="gpu_as_cpu"):
        compat.install(gpu_as_cpu="yes")


def test_a_net_trains_on_two_and_its_pickle_loads_without_them(stand_in):
    stand_in(True)
    gpus, net = [mx.gpu(0), mx.gpu(1)], gluon.nn.Dense(1, use_bias=False)
    net.initialize(mx.init.Zero(), gpus)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1})
    with autograd.record():
        outputs = [net(part) for part in gluon.utils.split_and_load([[1], [3]], gpus)]
    autograd.backward(outputs)
    trainer.step(2)
    assert [output.context for output in outputs] == gpus
    stored = pickle.dumps(net)
    stand_in(0)
    assert [(x.context, x.asscalar()) for x in pickle.loads(stored).weight.list_data()] == [
        (mx.cpu(0), -2),
        (mx.cpu(1), -2),
    ]
