"""The same code gives the same values, shapes and dtypes eagerly and hybridized, or is refused in both modes."""

import copy
import itertools
import json
import re
from pathlib import Path

import numpy as np
import pytest

import hybrid as mx
from graph_helpers import Function, assert_same, sample
from hybrid import autograd, gluon, nd, sym
from hybrid._array.methods import BINARY

REFUSALS = (mx.MXNetError, TypeError, ValueError, IndexError, AttributeError)


def inputs():
    """x, v, i and e: a matrix, a vector, integers and an empty array."""
    return sample(2, 3), sample(3, seed=1), nd.array([[1, 0, 1], [0, 1, 1]], dtype="int32"), nd.zeros((0, 3))


def function_of(code):
    """Statements separated by semicolons, the last of which is the result."""
    *statements, result = code.split("; ")

    def function(F, x, v, i, e):
        scope = {"F": F, "x": x, "v": v, "i": i, "e": e, "np": np, "nd": nd, "mx": mx, "copy": copy}
        exec("\n".join(statements), scope)
        return eval(result, scope)

    return function


def described(result):
    if isinstance(result, list | tuple):
        return [leaf for part in result for leaf in described(part)]
    return [result.asnumpy() if isinstance(result, nd.NDArray) else np.array(result)]


def run(code, hybridized):
    mx.random.seed(0)
    return described(Function(function_of(code), hybridized)(*inputs()))


def assert_alike(compiled, eager):
    assert [(x.shape, x.dtype) for x in compiled] == [(x.shape, x.dtype) for x in eager]
    for got, wanted in zip(compiled, eager, strict=True):
        assert_same(got, wanted)


ACCEPTED = """
v.broadcast_to((2, 3)), v.broadcast_to(shape=[4, 2, 0]), x.broadcast_to((2, 3)), v[:1].broadcast_to(3)
v.broadcast_to((1, 3), name='a'), e.broadcast_to((2, 0, 3)), i.broadcast_to((2, 2, 3))
v.broadcast_like(x), v.broadcast_like(other=x), v.broadcast_like(rhs=i), v.broadcast_like(np.ones((4, 3)))
x[:1].broadcast_like(v, (0,), (0,)), x[:, :1].broadcast_like(v, lhs_axes=(1,), rhs_axes=(0,))
v.broadcast_like(e), x[:1].broadcast_like(e), F.broadcast_like(v, x)
x.reshape(3, 2), x.reshape((-1,)), x.reshape([0, -1, 1]), x.reshape(shape=(-3,)), x.reshape(-4, 1, -1, -2)
x.reshape(-1, 0, reverse=True), x.reshape(np.array([6])), x.reshape(6, name='a'), e.reshape(-1), x.reshape_like(i.T)
x.flatten(), v.flatten(True), x.flatten(inplace=True), x.flatten(name='a')
x.expand_dims(0), x.expand_dims(-1, True), x.expand_dims(axis=1, inplace=True, name='a')
x[:1].squeeze(), x[:1].squeeze(0, True), x[:1, :1].squeeze(axis=None, name='a'), x[None].squeeze((0,))
x.T, v.T, e.T, x[None].T, x.transpose(), x.transpose((1, 0)), x.swapaxes(0, 1)
x.copy(), x.detach(), copy.copy(x), copy.deepcopy([x, v]), x.as_nd_ndarray(), x.tostype('default')
x.copyto(x.context), x.as_in_context(mx.cpu(1)), x.as_in_context(x.ctx)
x.astype('float64'), x.astype(np.int8, False), i.astype(x.dtype, copy=False), x.astype('float16', name='a')
x, x.shape, x.ndim, x.size, len(x), len(e), x.stype == 'default', x.dtype == np.float32, x == None, x != 'a'
list(x), list(v), list(e), list(reversed(x)), sum(x), [a * b for a, b in zip(x, i.astype('float32'))]
-x, -i, abs(x), 2 - x, 2 / x, 2 ** x, x % 0.3, x + True, np.float64(2) * x, np.int64(2) - i, i / 2, i * 2.5
x.sum(1, True), x.clip(0, 0.5), x.take(i), x.pick(i[:, 0]), x.topk(k=2, ret_typ='both'), x.split_v2((1,), 1)
F.relu(x, name='a', attr={'group': 'b'}), F.relu(data=x, out=None), F.sum(x, axis=None), F.relu(x, ctx=mx.cpu())
parts = F.split(x, 3); parts + [v], [v] + parts, parts[::-1], parts * 2, isinstance(parts, list), len(parts)
parts = F.split(x, 3); parts[0] = v; parts.append(parts.pop(1) * 2); parts
parts = x.split(3); parts[0] += 1; F.concat(*parts), x
F.zeros(2), F.ones((2, 1), dtype='int8'), F.full((2,), 7), F.eye(2, 3, 1), F.zeros(()), F.empty((2,)).shape
F.zeros((2,), x.context), F.ones(2, None, 'int32'), F.full(2, 3, mx.cpu(), 'uint8'), F.eye(2, 0, 0, mx.cpu(), 'int8')
F.zeros(x.shape, ctx=x.context, stype='default'), F.zeros(2, mx.cpu(), dtype='int64'), F.zeros(np.int64(2))
F.full((2, 3), v), F.full(3, x.max(), dtype='float64'), F.full(2, np.float32(1.5)), F.full(2, np.array(1))
F.arange(3), F.arange(1, 4, 2, 2), F.arange(0, 3, 1, 1, None, mx.cpu(), 'int32'), F.arange(0), F.arange(3, ctx=x.ctx)
F.linspace(0, 1, 3, name='a'), F.linspace(0, 1, 3, False, mx.cpu(), 'float64'), F.linspace(0, 1, 3, ctx=x.context)
F.zeros((0, 3)), F.concat(F.zeros((0, 3)), x, dim=0), F.zeros(e.shape) + e, F.ones((0, 3)).sum(axis=0)
F.concatenate([x, x]), F.concatenate([x, x], axis=1), F.concatenate([v], always_copy=False), F.waitall() is None
F.moveaxis(x[None], 0, -1), F.moveaxis(x[None], (0, 1), (2, 0))
F.histogram(x, 4, (-1, 1)), F.histogram(x, 3), F.histogram(x, v.sort()), F.histogram(x * 0, 3)
F.histogram(i, 4, (0, 1)), F.histogram(i, 3)
F.maximum(x, 0), F.minimum(1, v), F.power(2, x), F.add(1, 2), F.true_divide(x, v), F.logical_and(i, 1)
F.random.uniform(), F.random.normal(v, v * v, 2), F.random.randn(2, 3), F.random.randint(0, 9, (2,), ctx=x.context)
F.random.multinomial(x.softmax(), 2, True), F.random.shuffle(x), F.random.uniform_like(x)
F.contrib.isnan(x), F.contrib.isinf(i), F.contrib.arange_like(x, axis=1), F.linalg.gemm2(x, x, transpose_b=True)
e + v, e.sum(), e.sum(axis=0), F.dot(e, x.T), x[2:], x[:, 3:] * 2, F.concat(e, x, dim=0)
v
y = x * 1; y += v; y *= 2; y -= 1; y /= 3; y %= 0.4; y
y = x * 1; z = y; y **= 2; z, y
x += 1; x
y = x.reshape(-1); y += 1; y.reshape(x.shape), y.reshape_like(x), F.zeros_like(x)
a, b = x; a += 1; a, b
a = x[:, :2]; a *= 2; b = x.T; b += 1; c = x[[0]]; c += 1; d = x.flatten(); d += 1; a, b, c, d, x
y = x.as_in_context(mx.cpu(1)); y += 1; z = x.astype('float64', copy=False); z += 1; x, y, z
"""

REFUSED = """
x.broadcast_to((3,))
x.broadcast_to((3, 3))
F.broadcast_to(v, (2, 3))
x.broadcast_like(v)
x.reshape()
x.reshape(4, -1)
x.squeeze(0)
x.expand_dims(3)
x.transpose(1, 0)
x.astype('complex64')
x.tostype('coo')
x.copyto(mx.gpu())
x + i
x + [1, 2, 3]
x + np.ones(3)
x + v[:2]
x // 2
x @ v[:2]
x[2]
x[0, 0, 0]
x[..., ...]
x[0.5]
x[::0]
x[:v[0]]
x[[2]]
x[[True]]
x[:, [True, False]]
x[np.ones((2, 2), bool)]
x[[0, 1], [0, 1, 2]]
e[0]
e[[0]]
F.relu(x, slope=1)
F.relu(1)
F.relu(F.split(x, 3))
F.FullyConnected(x, num_hidden=2)
F.FullyConnected(x, x, v[:2], num_hidden=2, no_bias=True)
F.clip(x, 0, v[0])
F.zeros(-1)
F.zeros(2, mx.gpu())
F.concatenate([])
"""

UNTRACEABLE = """
x.asnumpy()
x.sum().asscalar()
x.wait_to_read()
np.asarray(x)
np.exp(x)
x.sum() in [x.max()]
max(v)
x.grad
x.writable
x.to_dlpack_for_read()
x.attach_grad()
x[0] = 1; x
x[0] += 1; x
x.slice_assign_scalar(1, (0,), (1,), ())
v.copyto(v * 2)
F.relu(x, out=x)
F.zeros((2, 3), out=x)
F.onehot_encode(i[:, 0], x)
F.array([1, 2])
F.full(2, [1, 2])
F.histogram(x, [0, 0.5, 1])
F.contrib.boolean_mask(x, i[:, 0])
x[[i[0, 0], i[0, 1]]]
x[nd.array([0])]
y = nd.zeros(3); y[:] = v; y
y = nd.zeros((2, 3)); y[0] = v; y
y = nd.zeros(3); y += v; y
v.copyto(nd.zeros(3))
nd.zeros(3).copyto(v)
nd.ones(3)[i]
nd.array(x)
nd.array([v, v])
nd.full(3, v)
nd.concat(x, x)
nd.concatenate([x, x])
nd.zeros_like(x)
nd.histogram(x)
nd.random.normal(v, v * v)
nd.relu(nd.ones(3), out=v)
nd.contrib.boolean_mask(x, i[:, 0])
nd.contrib.foreach(lambda row, states: (row, states), x, [])
nd.to_dlpack_for_read(x)
nd.from_dlpack(x)
mx.gluon.Constant('fixed', x).value
mx.metric.MAE().update([x], [x])
mx.gluon.utils.clip_global_norm([x], 1)
"""


ALIASED = """
y = x * 1; z = y; y += v; z
y = x.reshape(-1); y += 1; x
y = x[0]; x += 1; y * 2
y = x.detach()[1]; z = x.reshape(3, 2)[1]; y += 1; z
y = v.T; y += 1; v
y = x.flatten(inplace=True); y += 1; x
y = x.astype('float32', copy=False); y += 1; x
"""


@pytest.mark.parametrize("code", ALIASED.strip().splitlines())
def test_a_write_in_place_that_another_name_would_see_warns(code):
    with pytest.warns(UserWarning, match="has its old value"):
        compiled = run(code, True)
    assert_alike(compiled, run(re.sub(r"(\w) \+=", r"\1 = \1 +", code), False))


@pytest.mark.filterwarnings("error:when hybridized")
@pytest.mark.parametrize("code", ACCEPTED.strip().splitlines())
def test_accepted(code):
    assert_alike(run(code, True), run(code, False))


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("code", REFUSED.strip().splitlines())
def test_refused(code, hybridized):
    with pytest.raises(REFUSALS):
        run(code, hybridized)


@pytest.mark.parametrize("code", UNTRACEABLE.strip().splitlines())
def test_what_only_runs_eagerly_says_so(code):
    Function(function_of(code), hybridized=False)(*inputs())
    with pytest.raises(mx.MXNetError, match="cannot be traced"):
        run(code, True)


ENTRIES = [0, -1, 3, np.int8(1), True, None, ..., np.s_[:], np.s_[::-2], np.s_[5:], np.s_[-9:1], np.s_[1:0:-1]]
ENTRIES += [[], [1, -1], [[0], [1]], [1.5], range(2), [True, False], np.array([False] * 3), np.eye(2, 3) > 0]


@pytest.mark.parametrize("first", ENTRIES, ids=repr)
def test_index_keys(first):
    """All keys that eager mode takes are compiled as one graph, and each of the others is refused."""
    x, taken = sample(2, 3, 2), []
    rests = [(), *((entry,) for entry in ENTRIES), *itertools.product([None, np.s_[:], ...], [0, [1, 0]])]
    for key in [first, *((first, *rest) for rest in rests)]:
        try:
            x[key]
            taken.append(key)
        except IndexError:
            with pytest.raises(REFUSALS):
                Function(lambda F, x, key=key: x[key])(x)
    compiled = Function(lambda F, x: [x[key] for key in taken] + [x])(x)
    assert_alike(described(compiled), described([x[key] for key in taken] + [x]))


@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", "int64", "bool"])
def test_arithmetic_mixes_dtypes_alike(dtype):
    x, taken = nd.array([0, 1, 3], dtype=dtype), []
    others = ["x", "x.astype('float32')", "2", "-1.5", "np.float64(300)"]
    for name, other, order in itertools.product(BINARY, others, ["x, {}", "{}, x"]):
        function = function_of(f"F.{name}({order.format(other)})")
        try:
            function(nd, x, x, x, x)
            taken.append(function)
        except REFUSALS:
            with pytest.raises(REFUSALS):
                Function(function)(x, x, x, x)

    def together(F, x):
        return [function(F, x, x, x, x) for function in taken]

    assert_alike(described(Function(together)(x)), described(together(nd, x)))


@pytest.mark.parametrize("family", ["", "contrib", "random", "linalg", "image", "op", "_internal"])
def test_sym_has_each_function_of_nd_or_says_why_not(family):
    def module(F):
        return getattr(F, family) if family else F

    for name in set(module(nd).__all__) - set(module(sym).__all__):
        with pytest.raises(mx.MXNetError, match=f"{name} cannot be traced"):
            Function(lambda F, x, name=name: getattr(module(F), name))(sample(1))


def test_a_symbol_has_each_member_of_an_array_or_says_why_not():
    for name in {name for name in dir(nd.NDArray) if not name.startswith("_")} - set(dir(sym.Symbol)):
        with pytest.raises(mx.MXNetError, match=f"{name} cannot be traced"):
            Function(lambda F, x, name=name: getattr(x, name))(sample(1))


def test_added_axes_tie_neither_the_trace_nor_the_export_to_a_shape(tmp_path, recwarn):
    net = Function(lambda F, x: x.broadcast_to((2, 3)))
    for x in sample(2, 1), sample(3):
        assert_same(net(x), np.broadcast_to(x.asnumpy(), (2, 3)))
    graph, _ = net.export(tmp_path / "net")
    assert net.runs == 1 and not recwarn
    assert [node["op"] for node in json.loads(Path(graph).read_text())["nodes"]] == ["null", "tile", "broadcast_to"]


def test_broadcast_like_leaves_its_model_off_the_tape():
    x = sample(2, 3)
    x.attach_grad()
    with autograd.record():
        mask = nd.ones(3).broadcast_like(x)
        mask[0] = 0
    assert_same(mask, [[0, 0, 0], [1, 1, 1]])


def test_several_outputs_still_answer_as_a_group():
    def model(F, x):
        parts = F.split(x, 2, name="cut")
        assert len(F.Group([parts, x]).list_outputs()) == 3
        return parts[parts.list_outputs()[1]]

    assert_same(Function(model)(nd.array([[1, 2]])), [[2]])


def test_iterating_a_split_into_one_part_warns():
    with pytest.warns(UserWarning, match="one part"):
        assert_same(Function(lambda F, x: F.concat(*F.split(x, 1)))(sample(2, 3)), sample(2, 3))


@pytest.mark.filterwarnings("ignore:when hybridized")
def test_a_write_in_a_branch_or_a_loop_stays_there():
    def raised(y):
        y += 1
        return y

    def model(F, x):
        _, total = F.contrib.foreach(lambda row, total: ([], raised(total)), x, x * 0)
        return F.contrib.cond(x.sum() > 0, lambda: raised(x), lambda: x * 2), total

    for hybridized in False, True:
        assert_same(nd.stack(*Function(model, hybridized)(nd.array([-1, -2]))), [[-2, -4], [2, 2]])


def test_a_sum_that_outgrows_its_target_is_a_new_array():
    assert_same(run("y = v; y += x; y - v", True)[0], inputs()[0])


class Average(gluon.HybridBlock):
    def __init__(self, code, shape=(3,)):
        super().__init__()
        self.code, self.level = code, self.params.get("level", shape=shape, init="ones", allow_deferred_init=True)
        self.initialize()

    def hybrid_forward(self, F, x, level):
        result = x + level
        exec(self.code)
        return result


@pytest.mark.parametrize("shape", [(3,), (0,)])
@pytest.mark.parametrize(
    "code",
    [
        "self.level.set_data(level + x)",
        "level[:] = level + x",
        "(level + x).copyto(level)",
        "F.elemwise_add(level, x, out=level)",
    ],
)
def test_a_parameter_is_updated_eagerly_and_not_silently_left_when_hybridized(code, shape):
    net, x = Average(code, shape), nd.array([1, 2, 3])
    net(x)
    assert_same(net.level.data(), [2, 3, 4])
    net.hybridize()
    with pytest.raises(mx.MXNetError, match="cannot be traced"):
        net(x)
    assert_same(net.level.data(), [2, 3, 4])


@pytest.mark.parametrize("code", ["level += x", "view = level.reshape(1, -1); view += x"])
def test_a_write_in_place_to_a_parameter_warns(code):
    net = Average(code)
    net.hybridize()
    with pytest.warns(UserWarning, match="leaves the parameter"):
        net(nd.ones(3))


def test_set_data_that_runs_only_while_tracing_warns():
    net = Average("self.level.set_data(self.level.data() * 2)")
    net.hybridize()
    with pytest.warns(UserWarning, match="only while"):
        net(nd.ones(3))


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda F, x, key: x[key], (0, 1)),
        (lambda F, x, key: x[key], [0, 1]),
        (lambda F, x, shape: x.reshape(shape + shape[:1]), (1, 6)),
        (lambda F, x, dtype: x.astype(dtype), np.float16),
        (lambda F, x, dtype: x.astype(dtype), np.dtype("int8")),
        (lambda F, x, ctx: F.ones(2, ctx=ctx), mx.cpu()),
    ],
)
def test_plain_arguments_arrive_as_they_were_given(function, argument):
    x = sample(2, 3)
    assert_alike(described(Function(function)(x, argument)), described(function(nd, x, argument)))
