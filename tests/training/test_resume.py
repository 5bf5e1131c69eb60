"""A resumed run meets its shapes in another order, and must still run the programs that the whole run does."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hybrid as mx
from hybrid import checkpoint, gluon, nd
from hybrid._array import eager, trees
from hybrid._jit import histories
from varying_run import SHAPES, STYLES, Run


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    """As far as versions go."""

    def forget():
        eager.restore_histories({})
        monkeypatch.setattr(histories, "_resumption", histories._Resumption())

    forget()
    yield forget
    forget()


def whole(style, path):
    run = Run(style)
    run.train(0, 4)
    checkpoint.save(path, run.net, run.trainer)
    return run, run.train(4, len(SHAPES))


@pytest.mark.parametrize("style", STYLES)
def test_a_resumed_run_is_bit_identical(tmp_path, fresh_process, style):
    first, expected = whole(style, path := tmp_path / "run")

    def resumed(run, before=lambda: None):
        checkpoint.load(path, run.net, run.trainer)
        before()
        return run.train(4, len(SHAPES))

    assert resumed(first) == expected
    assert resumed(Run(style, seed=1)) == expected
    late = Run(style, seed=2, ready=False)
    assert resumed(late, late.get_ready) == expected

    # The test shows something only if the bits differ without the versions.
    tree = trees.read(path)
    del tree["versions"]
    trees.write(path, tree)
    fresh_process()
    assert resumed(Run(style)) != expected


def test_a_run_resumes_in_a_new_process(tmp_path):
    expected = [whole(style, tmp_path / style)[1] for style in STYLES]
    script = Path(__file__).parents[1] / "varying_run.py"
    found = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True, check=True)
    assert found.stdout.split() == expected


def test_the_states_of_a_trainer_hold_the_versions_too(tmp_path, fresh_process):
    run = Run("children")
    run.train(0, 4)
    run.net.save_parameters(tmp_path / "params")
    run.trainer.save_states(tmp_path / "states")
    expected = run.train(4, len(SHAPES))
    fresh_process()
    run = Run("children", seed=1)
    run.trainer.load_states(tmp_path / "states")
    run.net.load_parameters(tmp_path / "params")
    assert run.train(4, len(SHAPES)) == expected


def test_what_a_resumed_run_has_not_called_yet_stays_in_its_next_checkpoint(tmp_path, fresh_process):
    _, expected = whole("hybridized", tmp_path / "run")
    for _ in range(2):
        fresh_process()
        run = Run("hybridized", seed=1)
        checkpoint.load(tmp_path / "run", run.net, run.trainer)
        checkpoint.save(tmp_path / "run", run.net, run.trainer)
    assert run.train(4, len(SHAPES)) == expected


def test_an_earlier_run_in_the_process_takes_nothing_from_the_resumed_one(tmp_path):
    other, expected = whole("hybridized", tmp_path / "run")
    run = Run("hybridized", seed=1)
    checkpoint.load(tmp_path / "run", run.net, run.trainer)
    assert np.isfinite(other.gradients(5).asnumpy()).all()
    assert run.train(4, len(SHAPES)) == expected


def tuning(net, rows):
    return mx.explain(net, nd.ones((rows, 2)), view="ir").partition("\n")[0]


def test_owners_that_are_alike_get_their_own_versions_in_any_order(tmp_path):
    def start():
        net = gluon.nn.Sequential()
        net.add(gluon.nn.Flatten(), gluon.nn.Flatten())
        blocks = [*net, gluon.nn.Flatten(prefix="a_"), gluon.nn.Flatten(prefix="b_")]
        for block in blocks:
            block.hybridize()
        return net, gluon.Trainer([], "sgd"), blocks

    net, trainer, blocks = start()
    for rows, block in enumerate(blocks, 10):
        block(nd.ones((1, 2))), block(nd.ones((rows, 2)))
    checkpoint.save(tmp_path / "run", net, trainer)
    net, trainer, blocks = start()
    checkpoint.load(tmp_path / "run", net, trainer)
    assert [tuning(block, 3)[-3:-1] for block in reversed(blocks)] == ["13", "12", "11", "10"]


def test_a_module_that_feeds_the_run_resumes_its_versions(tmp_path):
    def start():
        graph = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="fc")
        module = mx.mod.Module(graph, label_names=None)
        module.bind([("data", (1, 2))], for_training=False)
        module.init_params()
        return module, gluon.Trainer([], "sgd")

    module, trainer = start()
    module.predict(nd.ones((30, 2)))
    trainer.save_states(tmp_path / "states")
    module, trainer = start()
    trainer.load_states(tmp_path / "states")
    module.predict(nd.ones((3, 2)))
    assert [size.hint for size in module._group.executors[0]._call(False).program.sizes.declared] == [30]


@pytest.mark.parametrize(
    "damage",
    [
        {"shapes": [[1]]},
        {"shapes": [[-1, 2]]},
        {"sizes": [["a b", 8, [[0, 0]]]]},
        {"sizes": [["n", 0, [[0, 0]]]]},
        {"sizes": [["n", 8, [[0, 2]]]]},
        {"sizes": [["n", 8, [[0, 0], [0, 1]]]]},
        {"sizes": [["n", 8, [[0, 0]]], ["n", 8, [[0, 1]]]]},
        {"refusal": None},
    ],
)
def test_damaged_versions_are_refused_and_change_nothing(tmp_path, damage):
    net = gluon.nn.Dense(1)
    net.initialize()
    net.hybridize()
    net(nd.ones((1, 2)))
    checkpoint.save(tmp_path / "run", net)
    net(nd.ones((20, 2)))
    net.bias.set_data(nd.ones(1))
    tree = trees.read(tmp_path / "run")
    tree["versions"]["owners"][0]["recipes"][0] |= damage
    trees.write(tmp_path / "run", tree)
    with pytest.raises(mx.MXNetError, match="list of program versions is damaged"):
        checkpoint.load(tmp_path / "run", net)
    assert net.bias.data().asscalar() == 1 and "tuned for 20" in tuning(net, 3)
