"""Run by test_alias.py. Values that are written out come from MXNet 1.9.1 and NumPy 1.23."""

import copy
import importlib
import json
import multiprocessing
import pickle
import pydoc
import struct
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import hybrid.compat
from hybrid._compat import exports, paths

hybrid.compat.install()
mx = importlib.import_module("mxnet")
block, dataloader, rnn_cell = mx.gluon.block, mx.gluon.data.dataloader, mx.gluon.rnn.rnn_cell

PICKLES = json.loads(Path(__file__).with_name("mxnet_pickles.json").read_text())
VALUES = [[0, 1, 2], [0, 0, 0]]


def unpickled(name):
    return pickle.loads(bytes.fromhex(PICKLES[name]))


def listed(array):
    return array.asnumpy().tolist()


def starred(module):
    scope = {}
    exec(f"from {module} import *", scope)
    return scope


# Modules and their names


@pytest.mark.parametrize("path", paths.HOMES)
def test_mxnets_files_import(path):
    module = importlib.import_module(f"mxnet.{path}")
    assert module is eval(f"mx.{path}") is importlib.import_module(f"hybrid.{paths.HOMES[path]}")


@pytest.mark.parametrize("path", exports._STARRED | exports._NAMED)
def test_every_borrowed_name_is_found(path):
    names = exports._paths_of((exports._STARRED | exports._NAMED)[path])
    exec(f"from mxnet.{path} import {', '.join(names)}", {})
    assert path in exports._NAMED or names.keys() <= starred(f"mxnet.{path}").keys()


def test_a_star_gives_what_mxnet_imported():
    assert starred("mxnet.metric")["ndarray"] is mx.nd and starred("mxnet.metric")["np"] is hybrid.metric.np
    assert starred("mxnet.image")["random"] is sys.modules["random"]
    assert starred("mxnet.initializer")["random"] is mx.random
    assert starred("mxnet.image.image")["ResizeAug"] is mx.image.ResizeAug
    assert mx.nd.ndarray.zeros is mx.nd.zeros and "sum" not in starred("mxnet.ndarray.ndarray")
    assert multiprocessing.pool.ThreadPool and multiprocessing.get_start_method() == "fork"


def test_names_are_found_by_their_dotted_paths():
    assert pydoc.locate("mxnet.nd.array") is mx.nd.array
    assert pydoc.locate("mxnet.gluon.nn.Dense") is mx.gluon.nn.Dense
    assert pydoc.locate("mxnet.io.io.DataDesc") is mx.io.DataDesc


def test_small_helpers(monkeypatch):
    monkeypatch.setenv("MXNET_HOME", "elsewhere")
    assert mx.base.data_dir() == "elsewhere" and mx.libinfo.__version__ == "1.9.1"
    assert mx.gluon.utils._brief_print_list("abcdefghij") == "'a', 'b', 'c', ..., 'g', 'h', 'i', 'j'"
    assert mx.nd._DTYPE_NP_TO_MX[np.int64] == 6 and mx.nd._DTYPE_MX_TO_NP[2] is np.float16
    assert mx.executor_manager._split_input_slice(10, [1, 1, 1]) == [slice(0, 3), slice(3, 6), slice(6, 10)]
    with pytest.raises(ValueError, match="too small"):
        mx.executor_manager._split_input_slice(1, [1, 1])


def test_the_first_autograd():
    square = mx.contrib.autograd.grad_and_loss(lambda x, y: x * x * y, argnum=0)
    (gradient,), value = square(mx.nd.array([3]), mx.nd.array([2]))
    assert listed(gradient) == [12] and listed(value) == [18]


def test_an_operator_without_attributes_overlooks_keywords():
    x = mx.nd.array([2])
    with pytest.warns(UserWarning, match="broadcast_mul has no argument 'axis'"):
        assert listed(mx.nd.broadcast_mul(x, x, axis=-1)) == [4]
    with pytest.raises(mx.MXNetError, match="no argument 'axes'"):
        mx.nd.sum(x, axes=0)


# Blocks


class Nested(mx.gluon.HybridBlock):
    def hybrid_forward(self, F, a, b, c):
        return a + b[0], [b[1] * 2]


def test_flatten_and_regroup():
    x = mx.nd.ones(1)
    leaves, form = block._flatten([x, None, (x, x)], "input")
    assert len(leaves) == 4 and form == [0, -1, [0, 0]]
    assert block._regroup([1, None, 2, 3], form) == [1, None, [2, 3]]
    assert block._flatten(mx.sym.Group([mx.sym.var("a"), mx.sym.var("b")]), "output")[1] == 2
    with pytest.raises(ValueError, match="input must be arrays"):
        block._flatten([1], "input")


def test_formats_carry_nesting_to_an_imported_graph(tmp_path):
    net, x = Nested(), mx.nd.array([3])
    assert (net._cached_graph, net._in_format, net._out_format) == ((), None, None)
    net.hybridize()
    net(x, [x, x], None)
    assert (net._in_format, net._out_format) == ([0, [0, 0], -1], [0, [0]])
    inputs, graph = net._cached_graph
    assert [each.name for each in inputs] == graph.list_inputs() == ["data0", "data1", "data2"] and len(graph) == 2
    loaded = mx.gluon.SymbolBlock.imports(net.export(tmp_path / "net")[0], graph.list_inputs())
    loaded(x, x, x)
    loaded._in_format, loaded._out_format = net._in_format, net._out_format
    total, (double,) = loaded(x, [x, x + 1], None)
    assert (listed(total), listed(double), loaded._in_format) == ([6], [8], net._in_format)
    with pytest.raises(ValueError, match="is for 3 outputs"):
        loaded._out_format = [0, 2]
    net._cached_graph = ()
    assert net._cached_graph == () and len(net._get_graph(x, [x, x], None)[1]) == 2


def test_a_cell_unrolled_by_mxnets_helpers():
    cell, x, lengths = mx.gluon.rnn.GRUCell(2), mx.nd.random.normal(shape=(2, 3, 4)), mx.nd.array([3, 1])
    cell.initialize()
    steps, axis, F, batch_size = rnn_cell._format_sequence(3, x, "NTC", False)
    assert (len(steps), axis, F, batch_size) == (3, 1, mx.nd, 2)
    states, outputs = rnn_cell._get_begin_state(cell, F, None, steps, batch_size), []
    for step in steps:
        output, states = cell(step, states)
        outputs.append(output)
    masked = rnn_cell._mask_sequence_variable_length(F, outputs, 3, lengths, axis, True)
    expected, _ = cell.unroll(3, x, merge_outputs=True, valid_length=lengths)
    np.testing.assert_allclose(masked.asnumpy(), expected.asnumpy(), atol=1e-6)
    assert listed(rnn_cell._reverse_sequences(steps, 3, lengths)[0]) == [listed(x[0, 2]), listed(x[1, 0])]
    assert rnn_cell._format_sequence(3, x, "TNC", True, "NTC")[0].shape == (3, 2, 4)


# Loaders


@pytest.mark.parametrize("prefetch", [0, 3])
def test_an_epoch_from_a_pool_of_the_callers(prefetch):
    data, order, stack = [1.0, 2.0, 3.0], [[2, 0], [1]], dataloader.default_mp_batchify_fn
    with multiprocessing.Pool(2, dataloader._worker_initializer, [data]) as pool:
        batches = list(dataloader._MultiWorkerIter(pool, stack, order, pin_memory=True, prefetch=prefetch))
        assert list(map(listed, batches)) == [[3, 1], [2]] and batches[0].context == mx.cpu_pinned()
        with pytest.raises(IndexError):
            next(dataloader._MultiWorkerIter(pool, stack, [[5]]))


def test_a_silent_worker_is_reported():
    with dataloader.ThreadPool(1) as pool, pytest.raises(TimeoutError, match="no batch"):
        options = {"worker_fn": lambda *_: time.sleep(0.2), "dataset": [], "timeout": 0.01}
        next(dataloader._MultiWorkerIter(pool, None, [[0]], **options))


def test_a_loader_keeps_its_hints():
    assert dataloader.DataLoader([1], 1, pin_memory=True)._pin_memory and not dataloader.DataLoader([1], 1)._pin_memory


# Pickles


@pytest.mark.parametrize("protocol", range(6))
def test_mxnets_pickles_load(protocol):
    loaded = unpickled(f"protocol {protocol}")
    assert type(loaded["a"]) is mx.nd.NDArray and loaded["a"] is loaded["again"][0]
    loaded["a"] += 1
    assert listed(copy.deepcopy(loaded["a"]) - 1) == VALUES


def test_pickled_arrays_keep_their_dtypes_and_kinds():
    for name, array in unpickled("dtypes").items():
        assert array.dtype == np.dtype(name) and listed(array) == VALUES
    arrays = unpickled("numpy") + unpickled("no elements")
    assert {type(array) for array in arrays} == {mx.np.ndarray} and arrays[1].dtype == bool
    assert [array.shape for array in arrays] == [(2, 3), (2, 3), (), (0, 3), ()] and arrays[2] == arrays[4] == 7
    sparse = [(array.stype, listed(array)) for array in unpickled("sparse")]
    assert sparse == [("csr", VALUES), ("row_sparse", VALUES), ("csr", [[0] * 3] * 2)]


def test_other_pickled_objects():
    assert unpickled("context") == mx.cpu(1) == copy.copy(mx.cpu(1))
    graph = pickle.loads(pickle.dumps(unpickled("symbol")))
    assert listed(graph.eval(x=mx.nd.array([2]))[0]) == [6]
    batch = unpickled("batch")
    assert (listed(batch.data[0]), batch.pad, batch.provide_data[0].layout) == (VALUES, 1, "NC")


def as_python_2_pickles(record):
    text = record.decode("latin-1").encode()
    start = b"\x80\x02cmxnet.ndarray\nNDArray\nN\x85R}U\x06handlec__builtin__\nbytearray\nX"
    return start + struct.pack("<I", len(text)) + text + b"U\x07latin-1\x86Rsb."


def test_a_pickle_of_python_2_and_of_the_first_format():
    record = struct.pack("<2I3i2f", 1, 2, 1, 0, 0, 1.5, -2)
    assert listed(pickle.loads(as_python_2_pickles(record), encoding="latin1")) == [1.5, -2]
    with pytest.raises(mx.MXNetError, match="MXNet pickled: it is cut short"):
        pickle.loads(as_python_2_pickles(record[:-1]))


def test_our_own_pickles_keep_their_gradients():
    x = mx.nd.ones(2)
    x.attach_grad()
    assert pickle.loads(pickle.dumps(x)).grad.shape == (2,)


# NumPy


def test_numpys_old_names():
    old = vars(np)
    assert (old["Inf"], old["float_"], old["product"]([2, 3]), old["asscalar"](np.ones(1))) == (
        np.inf,
        np.float64,
        6,
        1,
    )
    assert old["in1d"]([[1, 2]], [2]).tolist() == [False, True] and old["asfarray"]([1], int).dtype == np.float64
    assert importlib.import_module("numpy.lib.arraysetops").setdiff1d([1, 2], [1]).tolist() == [2]


def test_fromstring_reads_bytes_and_text():
    binary = np.fromstring(b"\x01\x02\x03", np.uint8, 2)
    assert binary.tolist() == [1, 2] and binary.flags.writeable
    assert np.fromstring("1 2", sep=" ").tolist() == [1, 2]


def test_only_old_code_gets_ragged_arrays():
    with pytest.warns(np.exceptions.VisibleDeprecationWarning):
        assert np.asarray([np.ones((1, 2)), np.ones((3, 2))]).shape == (2,)
    assert np.array([1], copy=False).tolist() == [1]
    for call in "np.array([[1], [2, 3]])", "np.array([1], copy=False)":
        with pytest.raises(ValueError):
            exec(call, {"__name__": "modern", "np": np})
    with pytest.raises(ValueError):
        np.array([[1], [2, 3]], dtype="float32")
    with pytest.raises(ValueError, match="cannot stack"):
        dataloader.default_batchify_fn([np.ones(1), np.ones(2)])
