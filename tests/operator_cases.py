"""Calls of operators, each with its inputs and the same thing in NumPy. The inputs are named a, b, c and so on."""

import math
import zlib
from typing import NamedTuple

import numpy as np

import operator_references as ref


class Input(NamedTuple):
    make: object  # generator -> array
    varies: bool = True  # False for indices and the like, which have no gradient


def real(*shape, low=-1.0, high=1.0):
    return Input(lambda rng: rng.uniform(low, high, shape))


def positive(*shape):
    return real(*shape, low=0.5, high=2)


def whole(*shape, low=0, high):
    return Input(lambda rng: rng.integers(low, high, shape), False)


def fixed(values):
    return Input(lambda rng: np.array(values), False)


class Case(NamedTuple):
    call: str
    reference: str
    inputs: tuple
    smooth: bool  # whether its gradient is the derivative of its value, rather than a convention

    def arrays(self, dtype="float64"):
        rng = np.random.default_rng(zlib.crc32(self.call.encode()))
        return [np.asarray(source.make(rng), dtype) for source in self.inputs]

    def run(self, F, /, *inputs, **names):
        return _listed(eval(self.call, {**names, "F": F, **dict(zip("abcdef", inputs, strict=False))}))

    def expected(self, arrays):
        scope = {"np": np, "ref": ref, "math": math, "each": np.vectorize, **dict(zip("abcdef", arrays, strict=False))}
        return [np.atleast_1d(result) for result in _listed(eval(self.reference, scope))]


def _listed(results):
    if isinstance(results, list | tuple):
        return [leaf for result in results for leaf in _listed(result)]
    # A symbol holds all the outputs of its operator.
    return list(results) if hasattr(results, "list_outputs") and len(results.list_outputs()) > 1 else [results]


CASES = []


def case(call, reference, *inputs, smooth=True):
    CASES.append(Case(call, reference, tuple(x if isinstance(x, Input) else real(*x) for x in inputs), smooth))


def family(call, reference, names, *inputs, **options):
    """One case for several operators, which compile together. A name is `ours`, or `ours:NumPy's`."""
    pairs = [(name.split(":")[0], name.split(":")[-1]) for name in names.split()]
    calls = ", ".join(call.format(ours) for ours, _ in pairs)
    case(calls, ", ".join(reference.format(theirs) for _, theirs in pairs), *inputs, **options)


M, CUBE, MAPS = (3, 5), (2, 3, 4), (2, 4, 5, 6)

# One element
family("F.{}(a)", "np.{}(a)", "sin cos tan arcsin arccos arctan degrees radians", real(*M, low=-0.9, high=0.9))
family("F.{}(a)", "np.{}(a)", "sinh cosh tanh arcsinh arctanh exp expm1 log1p", real(*M, low=-0.9, high=0.9))
family("F.{}(a)", "np.{}(a)", "sqrt cbrt log log2 log10 arccosh reciprocal", real(*M, low=1.2, high=9))
family("F.{}(a)", "np.{}(a)", "abs negative square sign identity:copy zeros_like ones_like", M)
family("F.{}(a)", "np.{}(a)", "floor ceil trunc fix round rint", real(*M, low=-4, high=4))
family("F.{}(a)", "each(math.{})(a)", "erf gamma gammaln:lgamma", real(*M, low=-2.9, high=4))
case("F.rsqrt(a), F.rcbrt(a), F.erf(F.erfinv(a / 2.1))", "a**-0.5, a**(-1 / 3), a / 2.1", positive(*M))
case("F.digamma(a + 1) - F.digamma(a), F.digamma(a * 0 + 1)", "1 / a, a * 0 - np.euler_gamma", real(*M, low=-3, high=3))
case("F.relu(a), F.sigmoid(a), F.softsign(a)", "a.clip(0), ref.sigmoid(a), a / (1 + abs(a))", M)
case(
    "F.round(a), F.rint(a), F.logical_not(a)",
    "np.array([-2, -1, 0, 1, 3]), np.array([-2, -1, 0, 0, 2]), a == 0",
    fixed([-1.5, -0.5, 0, 0.5, 2.5]),
)
case("F.clip(a, -0.3, 0.5), F.hard_sigmoid(a, 2, 0.4)", "a.clip(-0.3, 0.5), (2 * a + 0.4).clip(0, 1)", M)
case("F.smooth_l1(a, scalar=2)", "np.where(abs(a) > 0.25, abs(a) - 0.125, 2 * a * a)", M)
case("F.contrib.quadratic(a, a=2, b=3, c=4), F.contrib.div_sqrt_dim(a)", "2 * a * a + 3 * a + 4, a / 5**0.5", M)
case("F.cast(a * 9, 'int32')", "np.trunc(a * 9)", M, smooth=False)
case("F.cast(a, 'float64'), F.amp_cast(a, 'float64'), F.cast_storage(a, 'default')", "a, a, a", M)
case("F.amp_multicast(a, b.astype('float16'), num_outputs=2)", "a, b", M, whole(3, high=9))
case("F._internal._identity_with_attr_like_rhs(a, b), F._internal._grad_add(a, b)", "a, a + b", M, M)
case("F.BlockGrad(a), F.make_loss(a), F.MakeLoss(a), F.contrib.gradientmultiplier(a, 3)", "a, a, a, a", M, smooth=False)
case("F.contrib.round_ste(a), F.contrib.sign_ste(a)", "a.round(), np.sign(a)", M, smooth=False)

# Two elements
ARITHMETIC = "plus:add minus:subtract mul:multiply div:divide mod power maximum minimum hypot"
TESTS = "equal not_equal greater greater_equal lesser:less lesser_equal:less_equal logical_and logical_or logical_xor"
family("F.broadcast_{}(a, b)", "np.{}(a, b)", ARITHMETIC, positive(3, 1, 5), real(1, 2, 5, low=-2, high=-0.3))
family("F.broadcast_{}(a, b)", "np.{}(a, b)", TESTS, whole(3, 1, 5, high=3), whole(1, 2, 5, high=3))
family("F._internal._{}(a, b)", "np.{}(a, b)", ARITHMETIC, positive(*M), positive(*M))
family("F._internal._{}(a, b)", "np.{}(a, b)", TESTS, whole(*M, high=3), whole(*M, high=3))
family("F._internal._{}_scalar(a, scalar=0.75)", "np.{}(a, 0.75)", ARITHMETIC, positive(*M))
family("F._internal._{}_scalar(a, scalar=1)", "np.{}(a, 1)", TESTS, whole(*M, high=3))
family("F._internal._r{}_scalar(a, scalar=2.5)", "np.{}(2.5, a)", "minus:subtract div:divide mod power", positive(*M))
case("F.add_n(a, b, a), F.where(c, a, b)", "2 * a + b, np.where(c[:, None], a, b)", M, M, fixed([2, 0, -1]))
case("F.contrib.allclose(a, a + 1e-9), F.contrib.allclose(a, a + 1), F.multi_all_finite(a)", "1, 0, 1", positive(*M))

# Reductions and order
REDUCTIONS = "sum mean prod max min nansum nanprod"
family("F.{}(a)", "np.{}(a)", REDUCTIONS, positive(*M))
family("F.{}(a, axis=(0, -1), keepdims=True)", "np.{}(a, (0, -1), keepdims=True)", REDUCTIONS, CUBE)
family("F.{}(a, axis=1, exclude=True)", "np.{}(a, (0, 2))", REDUCTIONS, CUBE)
family("F.{}(a, axis=1)", "np.{}(a, 1)", "argmax argmin argsort sort cumsum", CUBE)
case("F.norm(a), F.norm(a, ord=1, axis=1), F.argmax_channel(a)", "np.linalg.norm(a), abs(a).sum(1), a.argmax(1)", M)
case("F.moments(a, axes=(0, 2))", "a.mean((0, 2)), a.var((0, 2))", CUBE)
case("F.multi_sum_sq(a, b, num_arrays=2)", "np.array([(a * a).sum(), (b * b).sum()])", *[whole(4, high=9)] * 2)
case("F._internal._histogram(a, bin_cnt=4, range=(-1, 1))", "np.histogram(a, 4, (-1, 1))", M)
case("F.topk(a, k=2, ret_typ='both')", "-np.sort(-a)[:, :2], np.argsort(-a)[:, :2]", M)
case("F.topk(a, axis=0, ret_typ='mask', is_ascend=True)", "a == a.min(0)", M)

# Shapes
case("F.reshape(a, (-3, -4, 2, -1)), F.reshape(a, (-1, 0), reverse=True)", "a.reshape(6, 2, 2), a.reshape(6, 4)", CUBE)
case(
    "F.flatten(a), F.reshape_like(a, b), F.expand_dims(a, 1)",
    "a.reshape(2, 12), a.reshape(6, 4), a[:, None]",
    CUBE,
    (6, 4),
)
case("F.transpose(a), F.swapaxes(a, 0, 1), F.flip(a, 2)", "a.T, a.swapaxes(0, 1), a[..., ::-1]", CUBE)
case("F.tile(a, (2, 1, 3)), F.repeat(a, 2, 0), F.repeat(a, 3)", "np.tile(a, (2, 1, 3)), a.repeat(2, 0), a.repeat(3)", M)
case(
    "F.squeeze(a), F.broadcast_to(a, (0, 4)), F.broadcast_axis(a, 1, 2), F.broadcast_like(a, b)",
    "a[:, 0], a.repeat(4, 1), a.repeat(2, 1), a.repeat(5, 1)",
    (3, 1),
    M,
)
case("F.depth_to_space(a, 2)", "a.reshape(2, 2, 2, 5, 6).transpose(0, 3, 1, 4, 2).reshape(2, 1, 10, 12)", MAPS)
case("F.space_to_depth(F.depth_to_space(a, 2), 2)", "a", MAPS)
case("F.slice(a, (None, 2), (1, None), (1, -2)), F.slice_axis(a, 2, 1, -1)", "a[:1, 2::-2], a[..., 1:-1]", CUBE)
case(
    "F.slice_like(a, b, axes=(2, 3)), F.Crop(a, h_w=(3, 2), center_crop=True)",
    "a[..., :2, :3], a[..., 1:4, 2:4]",
    MAPS,
    (1, 1, 2, 3),
)
case(
    "a[1, ::-1, 1:], a[:, [2, 0], [1, -1]], a[b]",
    "a[1, ::-1, 1:], a[:, [2, 0], [1, -1]], a[b.astype(int)]",
    CUBE,
    whole(3, high=2),
)
case("F.concat(a, b, a, dim=0), F.stack(a, b, axis=2)", "np.concatenate([a, b, a]), np.stack([a, b], 2)", M, M)
case("F._internal._rnn_param_concat(a, b, dim=0)", "np.concatenate([a, b])", (3,), (5,))
case(
    "F.split(a, 3, squeeze_axis=True), F.split_v2(a, (1, 3), 2)", "list(a.swapaxes(0, 1)), np.split(a, (1, 3), 2)", CUBE
)
family(
    "F.pad(a, '{}', (0, 0, 0, 0, 1, 2, 3, 0))",
    "np.pad(a, [(0, 0), (0, 0), (1, 2), (3, 0)], '{}')",
    "constant edge reflect",
    MAPS,
)
case("F.diag(a, k=1), F.diag(b, k=-1)", "np.diag(a, 1), np.diag(b, -1)", M, (3,))
case("F._internal._slice_assign(a, b, (1, 4), (3, None), (1, -2))", "ref.assigned(a, np.s_[1:3, 4::-2], b)", M, (2, 3))
case("F._internal._slice_assign_scalar(a, 7, (0,), (3,), (2,))", "ref.assigned(a, np.s_[::2], 7)", M)
case(
    "F.shape_array(a), F.size_array(a), F.contrib.index_array(a)",
    "np.array([3, 5]), 15, np.moveaxis(np.indices((3, 5)), 0, 2)",
    M,
)
case(
    "F.contrib.arange_like(a, start=2, axis=1), F.arange(1, 4, 0.5, repeat=2)",
    "np.arange(2, 7), np.arange(1, 4, 0.5).repeat(2)",
    M,
)
case(
    "a, F.eye(2, 3, 1), F.linspace(0, 1, 5), F.full(2, 3), F.ones(2), F.zeros(2),"
    " F._internal._zeros_without_dtype(shape=2)",
    "a, np.eye(2, 3, 1), np.linspace(0, 1, 5), np.full(2, 3), np.ones(2), np.zeros(2), np.zeros(2)",
    M,
)

# Indices
family(
    "F.take(a, b, axis=1, mode='{}')",
    "np.take(a, b.astype(int), 1, mode='{}')",
    "clip wrap",
    M,
    whole(2, 4, low=-7, high=9),
)
case(
    "F.pick(a, b), F.pick(a, b, mode='wrap', keepdims=True)",
    "a[range(3), [0, 2, 4]], a[range(3), [4, 2, 1]][:, None]",
    M,
    fixed([-1, 2, 6]),
)
case("F.batch_take(a, b.astype('int32'))", "a[range(3), b.astype(int)]", M, whole(3, high=5))
case("F.fill_element_0index(a, b, c)", "ref.assigned(a, (range(3), c.astype(int)), b)", M, (3,), whole(3, high=5))
case(
    "F.Embedding(a, b, 3, 5), F.one_hot(a, 3, 2, -1)",
    "b[a.astype(int)], np.eye(3)[a.astype(int)] * 3 - 1",
    whole(2, 4, high=3),
    M,
)
case("F.gather_nd(a, b)", "a[tuple(b.astype(int))]", CUBE, whole(2, 5, high=2))
PLACES = fixed([[0, 2, 0], [1, 4, 1]])
case("F.scatter_nd(a, b, (3, 5))", "ref.assigned(np.zeros((3, 5)), tuple(b.astype(int)), a)", (3,), PLACES)
case("F._internal._scatter_set_nd(a, b, c, (3, 5))", "ref.assigned(a, tuple(c.astype(int)), b)", M, (3,), PLACES)
case("F.contrib.index_copy(a, b, c)", "ref.assigned(a, [2, 0], c)", M, fixed([2, 0]), (2, 5))
case("F.ravel_multi_index(a, (3, 5)), F.unravel_index(b, (3, 5))", "b, a", PLACES, fixed([1, 14, 1]))

# Products
case("F.dot(a, b), F.dot(b, b, transpose_a=True)", "a @ b, b.T @ b", CUBE, (4, 5))
case("a @ b, a @ c, c @ b, c @ c", "a @ b, a @ c, c @ b, c @ c", CUBE, (4, 5), (4,))
case("F.matmul(a, b), c @ b, c.sum(0) @ b", "a @ b, c @ b, c.sum(0) @ b", (2, 1, 3, 4), (6, 4, 5), (3, 4))
case("F.batch_dot(a, b, transpose_b=True)", "a @ b.mT", CUBE, (2, 5, 4))
case("F.FullyConnected(a, b, c, num_hidden=5)", "a.reshape(2, 12) @ b.T + c", CUBE, (5, 12), (5,))
case("F.FullyConnected(a, b, num_hidden=5, no_bias=True, flatten=False)", "a @ b.T", CUBE, (5, 4))
case("F.khatri_rao(a, b)", "np.einsum('ik,jk->ijk', a, b).reshape(6, 5)", M, (2, 5))
case("F.contrib.attention(a, b, c, num_heads=2)", "ref.attend(a, b, c, 2)", (2, 3, 8), (2, 5, 8), (2, 5, 6))
case(
    "F.contrib.attention(a, b, c, d, e, num_heads=4, num_kv_heads=2, causal=True, scale=0.7,"
    " use_mask=True, use_valid_length=True)",
    "ref.attend(a, b, c, 4, 2, True, 0.7, d, e)",
    *[(3, 5, 16), (3, 6, 8), (3, 6, 10), whole(3, 5, 6, high=3), fixed([6, 0, 2])],
)
for _kind, _parts, _operands in ("selfatt", 3, "a"), ("encdec", 2, "b, a"):
    _split = f"ref.attention(a, 2, {_parts})"
    _queries = f"{_split}[0]" if _parts == 3 else "ref.attention(b, 2, 1)[0]"
    _inputs = [(3, 2, 8 * _parts), (5, 2, 8)]
    case(
        f"F.contrib.interleaved_matmul_{_kind}_qk({_operands}, heads=2)",
        f"{_queries} @ {_split}[-2].mT / 2",
        *_inputs[: 4 - _parts],
    )
    case(
        f"F.contrib.interleaved_matmul_{_kind}_valatt(a, b, heads=2)",
        f"(b @ {_split}[-1]).swapaxes(0, 1).reshape(3, 2, 8)",
        _inputs[0],
        (4, 3, 3),
    )

# Layers
case(
    ", ".join(f"F.Activation(a, '{kind}')" for kind in ("relu", "tanh", "softrelu")),
    "a.clip(0), np.tanh(a), np.logaddexp(a, 0)",
    M,
)
case(
    "F.LeakyReLU(a, slope=0.1), F.LeakyReLU(a, b, act_type='prelu')",
    "np.where(a > 0, a, 0.1 * a), np.where(a > 0, a, b * a)",
    M,
    (5,),
)
case(
    "F.LeakyReLU(a, act_type='elu'), F.LeakyReLU(a, act_type='gelu')",
    "np.where(a > 0, a, np.expm1(a) / 4), a * (1 + each(math.erf)(a / 2**0.5)) / 2",
    M,
)
case(
    "F.softmax(a, axis=1, temperature=2), F.softmin(a), F.log_softmax(a, axis=0)",
    "ref.softmax(a / 2, 1), ref.softmax(-a), np.log(ref.softmax(a, 0))",
    CUBE,
)
case(
    "F.softmax(a, b.astype('int32'), use_length=True)",
    "ref.softmax(np.where(np.arange(5) < b[:, None], a, -np.inf))",
    M,
    fixed([1, 5, 3]),
)
case("F.SoftmaxActivation(a, 'channel'), F.Dropout(a, 0)", "ref.softmax(a, 1), a", CUBE)
case(
    "F.Convolution(a, b, c, kernel=(3, 3), stride=(2, 2), pad=(1, 1), num_filter=3)",
    "ref.convolution(a, b, stride=2, pad=1) + c[:, None, None]",
    MAPS,
    (3, 4, 3, 3),
    (3,),
)
case(
    "F.Convolution(a, b, kernel=(2, 2), dilate=(2, 2), num_filter=6, num_group=2, no_bias=True)",
    "ref.convolution(a, b, 2, dilate=2)",
    MAPS,
    (6, 2, 2, 2),
)
case(
    "F.Deconvolution(a, b, kernel=(3, 3), stride=(2, 2), pad=(1, 1), num_filter=3)",
    "ref.deconvolution(a, b, 2, 1)",
    MAPS,
    (4, 3, 3, 3),
)
case("F.im2col(a, (2, 2))", "ref.windows(a, 2).transpose(0, 1, 4, 5, 2, 3).reshape(2, 16, 20)", MAPS)
case(
    "F.col2im(a, (3, 4), (2, 2))",
    "ref.deconvolution(a.reshape(2, 4, 2, 3), np.eye(4).reshape(4, 1, 2, 2), 1, 0)",
    (2, 4, 6),
)
case("F.Pooling(a, (3, 3), 'max', stride=(2, 2), pad=(1, 1))", "ref.windows(a, 3, 2, 1, fill=-9).max((4, 5))", MAPS)
case(
    "F.Pooling(a, (3, 3), 'avg', pad=(1, 1), count_include_pad=False)",
    "np.nanmean(ref.windows(a, 3, 1, 1, fill=np.nan), (4, 5))",
    MAPS,
)
case(
    "F.Pooling(a, (2, 2), 'lp', p_value=2), F.Pooling(a, pool_type='sum', global_pool=True)",
    "ref.windows(a * a, 2).sum((4, 5))**0.5, a.sum((2, 3), keepdims=True)",
    MAPS,
)
case(
    "F.contrib.AdaptiveAvgPooling2D(a, (2, 1))",
    "np.stack([a[:, :, :3].mean((2, 3)), a[:, :, 2:].mean((2, 3))], 2)[..., None]",
    MAPS,
)
NORM = (CUBE, (3,), (3,), fixed([0.1, 0.2, 0.3]), fixed([1, 2, 3]))
BATCH = "ref.standardized(a, (0, 2), 1e-3) * b[:, None] + c[:, None]"
case("F.BatchNorm(a, b, c, d, e, fix_gamma=False)", BATCH, *NORM)
case("F.contrib.SyncBatchNorm(a, b, c, d, e, fix_gamma=False, key='k')", BATCH, *NORM)
case("F.contrib.BatchNormWithReLU(a, b, c, d, e, fix_gamma=False)", f"({BATCH}).clip(0)", *NORM)
case("F.BatchNorm(a, b, c, d, e, use_global_stats=True)", "((a.mT - d) / np.sqrt(e + 1e-3) + c).mT", *NORM)
case("F.LayerNorm(a, b, c)", "ref.standardized(a, 2, 1e-5) * b + c", CUBE, (4,), (4,))
case("F.InstanceNorm(a, b, c)", "(ref.standardized(a, 2, 1e-3).mT * b + c).mT", *NORM[:3])
case(
    "F.GroupNorm(a, b, c, num_groups=2)",
    "(ref.standardized(a.reshape(2, 2, -1), 2, 1e-5).mT * b + c).mT.reshape(a.shape)",
    MAPS,
    (2,),
    (2,),
)
case(
    "F.contrib.GroupNormPerChannel(a, b, c, num_groups=2)",
    "ref.standardized(a.reshape(2, 2, -1), 2, 1e-5).reshape(a.shape) * b[:, None, None] + c[:, None, None]",
    MAPS,
    (4,),
    (4,),
)
case("F.contrib.RMSNorm(a, b)", "a / np.sqrt((a * a).mean(2, keepdims=True) + 1e-6) * b", CUBE, (4,))
case("F.contrib.RMSNorm(a, b, axis=1, eps=1)", "a / np.sqrt((a * a).mean(1)[:, None] + 1) * b[:, None]", CUBE, (3,))
case("F.contrib.gelu_tanh(a)", "a / 2 * (1 + np.tanh((2 / np.pi)**0.5 * (a + 0.044715 * a**3)))", real(*M, high=4))
case("F.contrib.rotary_embedding(a)", "ref.rotated(a, np.arange(5))", MAPS)
case(
    "F.contrib.rotary_embedding(a, offset=b, base=50, interleaved=True)",
    "ref.rotated(a, b[:, None, None] + np.arange(5), 50, True)",
    MAPS,
    fixed([3, 70]),
)
case(
    "F.contrib.rotary_embedding(a, b, axis=1, features=4)",
    "np.concatenate([ref.rotated(a[..., :4], b[..., None]), a[..., 4:]], -1)",
    (2, 3, 5, 7),
    whole(2, 3, high=99),
)
case("F.L2Normalization(a, mode='channel')", "a / np.linalg.norm(a, axis=1, keepdims=True)", CUBE)
case(
    "F.LRN(a, alpha=0.6, nsize=3)",
    "a / (2 + 0.2 * np.einsum('nchw,cd->ndhw', a * a, np.tri(4, k=1) - np.tri(4, k=-2)))**0.75",
    MAPS,
)

# Losses
case("F.softmax_cross_entropy(a, b)", "-np.log(ref.softmax(a))[range(3), b.astype(int)].sum()", M, whole(3, high=5))
case("F.SoftmaxOutput(a, b), F.SVMOutput(a, b)", "ref.softmax(a), a", M, whole(3, high=5), smooth=False)
case(
    "F.LinearRegressionOutput(a, b), F.MAERegressionOutput(a, b), F.LogisticRegressionOutput(a, b)",
    "a, a, ref.sigmoid(a)",
    M,
    M,
    smooth=False,
)
case("F.CTCLoss(a, b)", "ref.ctc(a, b)", (4, 3, 3), fixed([[1, 2], [2, 2], [1, 0]]))

# Sequences and loops
STEPS = (4, 3, 2), fixed([2, 4, 1])
case("F.SequenceMask(a, b, True, -1)", "np.where((np.arange(4)[:, None] < b)[..., None], a, -1)", *STEPS)
case("F.SequenceLast(a, b, True), F.SequenceLast(a, axis=1)", "a[[1, 3, 0], range(3)], a[:, -1]", *STEPS)
case("F.SequenceReverse(a, b, True)", "a[[[1, 3, 0], [0, 2, 1], [2, 1, 2], [3, 0, 3]], range(3)]", *STEPS)
for _mode, _layers, _directions, _size in (
    ("rnn_relu", 1, 1, 27),
    ("rnn_tanh", 2, 1, 51),
    ("gru", 1, 2, 162),
    ("lstm", 2, 1, 204),
):
    _states = "c, d" if _mode == "lstm" else "c"
    case(
        f"F.RNN(a, b, {_states}, mode='{_mode}', state_size=3, num_layers={_layers},"
        f" bidirectional={_directions == 2}, state_outputs=True)",
        f"ref.recurrent('{_mode}', a, b, {_states}, directions={_directions})",
        *[(3, 2, 4), (_size,), *[(_layers * _directions, 2, 3)] * (1 + (_mode == "lstm"))],
    )
case(
    "F.contrib.foreach(lambda x, s: (x * s * c, s + x), a, b)",
    "a * (a.cumsum(0) - a + b) * c, a.sum(0) + b",
    M,
    (5,),
    (5,),
)
case("F.contrib.foreach(lambda x, s: (x * 2, [x * c]), a, [b])", "a * 2, a[-1] * c", M, (5,), (5,))
case(
    "F.contrib.while_loop(lambda i, x: i < 2, lambda i, x: (x, [i + 1, x * b]), [c, a], 3)",
    "np.stack([a, a * b, a * 0]), 2, a * b * b",
    (5,),
    (5,),
    fixed([0]),
)
case("[F.contrib.cond(p, lambda: a * a, lambda: F.exp(a)) for p in (b, 1 - b)]", "a * a, np.exp(a)", M, fixed([1]))

# Linear algebra
SQUARE = Input(lambda rng: rng.uniform(-1, 1, (2, 3, 3)) + 3 * np.eye(3)[[1, 0, 2]])
TRIANGLE = Input(lambda rng: rng.uniform(-1, 1, (2, 3, 3)) + 3 * np.eye(3))
case(
    "F.linalg.gemm(a, b, c, transpose_b=True, alpha=2, beta=3), F.linalg.gemm2(a, b, False, True), F.linalg.syrk(a)",
    "2 * a @ b.mT + 3 * c, a @ b.mT, a @ a.mT",
    CUBE,
    CUBE,
    (2, 3, 3),
)
case(
    "F.linalg.inverse(a), F.linalg.det(a), F.linalg.slogdet(a)",
    "np.linalg.inv(a), np.linalg.det(a), np.linalg.slogdet(a)",
    SQUARE,
)
case("F.linalg.det(a), F.linalg.sumlogdiag(a)", "np.linalg.det(a), np.log(np.diag(a)).sum()", positive(2, 2))
case("F.linalg.potrf(F.linalg.syrk(a))", "np.linalg.cholesky(a @ a.mT)", SQUARE)
case("F.linalg.potri(a)", "np.linalg.inv(np.tril(a) @ np.tril(a).mT)", TRIANGLE)
case(
    "F.linalg.trmm(a, b, transpose=True), F.linalg.trsm(a, b, alpha=2)",
    "np.tril(a).mT @ b, np.linalg.solve(np.tril(a), 2 * b)",
    TRIANGLE,
    CUBE,
)
case("F.linalg.trsm(a, b, rightside=True, lower=False)", "b @ np.linalg.inv(np.triu(a))", TRIANGLE, (2, 4, 3))
case("F.linalg.gelqf(a)", "[x.mT for x in np.linalg.qr(a.mT)]", CUBE)
case(
    "[abs(x) for x in F.linalg.syevd(F.linalg.syrk(a))]",
    "abs(np.linalg.eigh(a @ a.mT)[1].mT), np.linalg.eigvalsh(a @ a.mT)",
    SQUARE,
)
case(
    "F.linalg.makediag(F.linalg.extractdiag(a, 1), 1), F.linalg.maketrian(F.linalg.extracttrian(a))",
    "a * np.eye(3, k=1), np.tril(a)",
    SQUARE,
)
case("F.linalg.extracttrian(a, lower=False)", "a[:, [0, 0, 1, 0, 1, 2], [0, 1, 1, 2, 2, 2]]", SQUARE)

# Resampling and regions
case("F.UpSampling(a, scale=2, sample_type='nearest')", "a.repeat(2, 2).repeat(2, 3)", MAPS)
case(
    "F.UpSampling(a, b, scale=2, sample_type='bilinear', num_filter=1)",
    "ref.deconvolution(a, b, 2, 1)",
    (2, 1, 3, 4),
    (1, 1, 4, 4),
)
case("F.contrib.BilinearResize2D(a, height=7, width=4)", "ref.resize(a, 7, 4)", MAPS)
case("F.BilinearSampler(a, b)", "ref.sampler(a, b)", MAPS, real(2, 2, 3, 4, low=-1.4, high=1.4))
case("F.GridGenerator(a, 'affine', (3, 4))", "ref.affine_grid(a, 3, 4)", (2, 6))
case(
    "F.SpatialTransformer(a, b, (3, 4), 'affine', 'bilinear')", "ref.sampler(a, ref.affine_grid(b, 3, 4))", MAPS, (2, 6)
)
case("F.Correlation(a, b, 3, 2, 2, 1, 2)", "ref.correlation(a, b, 3, 2, 2, 1, 2, np.multiply)", MAPS, MAPS)
case(
    "F.Correlation(a, b, 1, 3, 1, 2, 2, False)",
    "ref.correlation(a, b, 1, 3, 1, 2, 2, lambda x, y: abs(x - y))",
    MAPS,
    MAPS,
)
DEFORM = "kernel=(2, 2), pad=(1, 1), num_filter=3, num_deformable_group=2, no_bias=True"
DEFORMED = (2, 4, 3, 4), (2, 16, 4, 5), (3, 4, 2, 2)
case(f"F.contrib.DeformableConvolution(a, b, c, {DEFORM})", "ref.deformable(a, b, c)", *DEFORMED)
case(
    f"F.contrib.ModulatedDeformableConvolution(a, b, d, c, {DEFORM})",
    "ref.deformable(a, b, c, d)",
    *DEFORMED,
    (2, 8, 4, 5),
)
ROIS = fixed([[1, 0.3, 1.2, 4.1, 3.9], [0, 2.2, 0.1, 9.4, 8.7], [1, 3, 3, 3.2, 3.1]])
case("F.contrib.ROIAlign(a, b, (2, 2), 0.9, 2)", "ref.roi_align(a, b, 2, 0.9, 2)", MAPS, ROIS)
case("F.contrib.ROIAlign(a, b, (2, 2), 0.9)", "ref.roi_align(a, b, 2, 0.9)", MAPS, ROIS)
case("F.ROIPooling(a, b, (2, 2), 1)", "ref.roi_pooling(a, b, 2)", MAPS, ROIS)
case("F.contrib.PSROIPooling(a, b, 0.5, 2, 2)", "ref.position_sensitive(a, b, 2, 2, 0.5)", (2, 8, 5, 6), ROIS)
case("F.contrib.PSROIPooling(a, b, 1, 1, 4, 2)", "ref.position_sensitive(a, b, 4, 2, 1)", MAPS, ROIS)


# Boxes
def _detections(rng):
    corner, size = rng.uniform(0, 0.4, (2, 9, 2)), rng.uniform(0.3, 0.6, (2, 9, 2))
    return np.concatenate([rng.uniform(size=(2, 9, 1)), corner, corner + size], 2)


CLASSES, DETECTIONS = whole(2, 9, 1, high=2), Input(_detections)
JOINED = "np.concatenate([a, b], 2)"
case("F.contrib.box_nms(F.concat(a, b, dim=2), 0.4)", f"ref.nms({JOINED}, 0.4)", CLASSES, DETECTIONS)
case(
    "F.contrib.box_nms(F.concat(a, b, dim=2), 0.3, 0.2, 6, id_index=0)",
    f"ref.nms({JOINED}, 0.3, True, 6, 0.2)",
    CLASSES,
    DETECTIONS,
)
BOXES, OTHERS = [[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1], [0, 0, 0.5, 0.25]], [[0, 0, 0.5, 0.5], [0.25, 0.5, 1, 1]]
case("F.contrib.box_iou(a, b)", "np.array([[ref.iou(x, y) for y in b] for x in a])", fixed(BOXES), fixed(OTHERS))
case(
    "F.contrib.box_decode(a, b, std0=0.5, format='corner')",
    "np.array([[[-0.5, 0, 3.5, 2]]])",
    fixed([[[0.5, 0, math.log(2), 0]]]),
    fixed([[[0, 0, 2, 2]]]),
)
case(
    "F.contrib.box_encode(a, b, c, d, e, f)",
    "np.array([[[0] * 4, [-0.5, 0, 2 * math.log(1.5), 0], [0] * 4]]), (a == 1)[..., None].repeat(4, 2)",
    *map(fixed, ([[0, 1, -1]], [[0, 1, 0]], [BOXES], [OTHERS], [0] * 4, [0.5] * 4)),
)
MATCHES = fixed([[0.5, 0.6], [0.1, 0.2], [0.3, 0.4]])
case("F.contrib.bipartite_matching(a, threshold=0.01)", "np.array([1, -1, 0]), np.array([2, 0])", MATCHES)
case("F.contrib.bipartite_matching(a, True, 1, topk=1)", "np.array([-1, 0, -1]), np.array([1, -1])", MATCHES)
case(
    "F.contrib.MultiBoxPrior(a, (1,), (1, 4), clip=True)",
    "np.array([[[0, 0, 1, 1], [0, 0.25, 1, 0.75]]])",
    (2, 1, 1, 1),
)
case(
    "F.contrib.MultiBoxTarget(a, b, c)",
    "np.array([[0] * 4 + [-2.5, 0, 5 * math.log(1.5), 0] + [0] * 4]),"
    " np.array([[0, 1, 0]]).repeat(4, 1), np.array([[0, 2, 0]])",
    fixed([BOXES]),
    fixed([[[1, *OTHERS[1]], [-1] * 5]]),
    (1, 3, 3),
)
case(
    "F.contrib.MultiBoxDetection(a, b, c, nms_threshold=0.4)",
    "np.c_[[1, 0, -1], [0.75, 0.625, 0.5], c[0, [1, 0, 2]]][None]",
    *map(fixed, ([[[0.25, 0.125, 0.25], [0.625, 0.125, 0.5], [0.125, 0.75, 0.25]]], [[0] * 12], [BOXES])),
)
# The anchors are 32 pixels wide and 16 apart, and the middle one loses to its neighbour.
family(
    "F.contrib.{}(a, b, c, rpn_post_nms_top_n=3, threshold=0.3, scales=(2,), ratios=(1,), output_score=True)",
    "np.array([[0, 24, 0, 47, 15], [0, 0, 0, 23, 15], [0, 24, 0, 47, 15]]), np.array([[0.75], [0.25], [0.75]])",
    "Proposal MultiProposal",
    *map(fixed, ([[[[0] * 3], [[0.25, 0.5, 0.75]]]], np.zeros((1, 4, 1, 3)), [[16, 48, 1]])),
)

# Images
PICTURE, GREY = real(4, 5, 3, low=0, high=255), "(a @ [0.299, 0.587, 0.114])[..., None]"
case(
    "F.image.flip_left_right(a), F.image.flip_top_bottom(a), F.image.crop(a, 1, 2, 3, 2)",
    "a[:, ::-1], a[::-1], a[2:, 1:4]",
    PICTURE,
)
case("F.image.random_flip_left_right(a, p=1), F.image.random_flip_top_bottom(a, p=0)", "a[:, ::-1], a", PICTURE)
case("F.image.normalize(a, (1, 2), (4, 8))", "((a.T - [1, 2]) / [4, 8]).T", CUBE)
case("F.image.to_tensor(a) * 255", "np.moveaxis(a, 2, 0)", fixed(np.full((2, 2, 3), 255) * [0, 1, 0]))
case("F.image.resize(a, (10, 8), interp=0)", "a.repeat(2, 0).repeat(2, 1)", PICTURE, smooth=False)
family(
    "F.image.random_{}(a, 0.5, 0.5)",
    "(a + {}) / 2",
    f"brightness:0 contrast:{GREY.replace(' ', '').replace(':', '')}.mean() saturation:{GREY.replace(' ', '')}",
    PICTURE,
)
case("F.image.random_hue(a, 0.5, 0.5)", "a.max(2, keepdims=True) + a.min(2, keepdims=True) - a", PICTURE)
case("F.image.random_color_jitter(a, 0, 0, 0, 0), F.image.random_lighting(a, 0)", "a, a", PICTURE)
case("F.image.adjust_lighting(a, (1, 0, 0))", "a + 55.46 * np.array([-0.5675, -0.5808, -0.5836])", PICTURE)

# Densities
COUNTS, LAW = whole(2, 4, high=5), "F.random_pdf_{}".format
case(
    f"{LAW('uniform')}(a, -b, b), {LAW('exponential')}(a, b)",
    "a * 0 + 0.5 / b[:, None], (b * np.exp(-b * a.T)).T",
    positive(2, 4),
    positive(2),
)
case(
    f"{LAW('normal')}(a, b, c, is_log=True)",
    "(-((a.T - b) / c)**2 / 2 - np.log(c * (2 * np.pi)**0.5)).T",
    (2, 4),
    (2,),
    positive(2),
)
case(
    f"{LAW('gamma')}(a, b, c)",
    "(c**b * a.T**(b - 1) * np.exp(-c * a.T) / each(math.gamma)(b)).T",
    positive(2, 4),
    positive(2),
    positive(2),
)
case(f"{LAW('poisson')}(a, b)", "(b**a.T * np.exp(-b) / each(math.gamma)(a.T + 1)).T", COUNTS, positive(2))
case(
    f"{LAW('negative_binomial')}(a, c, b / 3), {LAW('generalized_negative_binomial')}(a, 6 / b - 2, 1 / c)",
    "[((a.T + 1) * (b / 3)**2 * (1 - b / 3)**a.T).T] * 2",
    COUNTS,
    positive(2),
    fixed([2, 2]),
)
case(
    f"{LAW('dirichlet')}(a, b)",
    "(a**(b - 1)).prod(1) * math.gamma(b.sum()) / each(math.gamma)(b).prod()",
    positive(4, 3),
    positive(3),
)

case(
    "F.contrib.fft(a), F.contrib.ifft(a)",
    "np.fft.fft(a).view('float64'), 3 * np.fft.ifft(a.view('complex128')).real",
    (2, 6),
)
case(
    "F.contrib.count_sketch(a, b, c, out_dim=3)",
    "(a * c) @ np.eye(3)[b[0].astype(int)]",
    (2, 5),
    whole(1, 5, high=3),
    fixed([[1, -1, -1, 1, -1]]),
)
case("F.IdentityAttachKLSparseReg(a, b, momentum=1)", "a", real(2, 3, low=0.1), fixed([0.2, 0.4, 0.5]), smooth=False)
case(
    "F.contrib.hawkesll(a, b, b + 1, a * a, c, d, e, e + 7)",
    "ref.hawkes(a, b, b + 1, a * a, c, d, e, e + 7)",
    positive(2, 3),
    positive(3),
    positive(2, 4),
    whole(2, 4, high=3),
    fixed([4, 2]),
)

case("F.sparse.retain(a, b)", "a * np.array([[1], [0], [1], [0]])", (4, 3), fixed([2, 0, 2]))
case(
    "F._internal._square_sum(a, axis=1), F.contrib.getnnz(b, axis=0)",
    "(a * a).sum(1), np.array([1, 0])",
    (3, 4),
    fixed([[2, 0]]),
)
case(
    "F._internal._scatter_plus_scalar(a, 2), F._internal._scatter_minus_scalar(a, 2), "
    "F._internal._scatter_elemwise_div(a, b)",
    "a + 2, a - 2, a / b",
    (2, 3),
    positive(2, 3),
)
case("F.contrib.SparseEmbedding(a, b, 4, 2)", "b[a.astype(int)]", whole(3, high=4), (4, 2))
