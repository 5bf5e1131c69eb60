"""One graph for all sizes, against the operator traced at each size: values, two orders of gradients, and guards."""

import re

import numpy as np
import pytest

import hybrid as mx
import hybrid_ir as ir
from hybrid._ops import OPERATORS, attributes
from hybrid._ops.getitem import encode_key
from operator_cases import CASES, CUBE, MAPS, NORM, Case, Input, M, fixed, positive, real, whole
from operator_sizes import Varying, direct_tracer, tracers

# Calls whose guards refuse some size that a fixed graph takes.
RESTRICTED = {
    r"F\.squeeze\(a\)": "the rank of the result depends on which axes have length 1",
    r"gather_nd": "the first axis of the indices decides the rank",
    r"syevd|image\.resize": "a host call has fixed shapes",
    r"extracttrian": "its places are a table",
    r"random_(hue|contrast|saturation|lighting|brightness)|adjust_lighting": "grey and colour have their own formulas",
}


def more(call, *inputs):
    return Case(call, "", tuple(x if isinstance(x, Input) else real(*x) for x in inputs), True)


POOLS = [
    f"F.Pooling(a, ({size}, 2), '{kind}', pooling_convention='{convention}', stride=(2, 3), pad=(1, 0))"
    for size, kind, convention in [(3, "avg", "full"), (3, "max", "full"), (1, "avg", "same"), (3, "avg", "valid")]
]
ANCHORS = real(1, 3, 4, low=0)
MORE_CASES = [
    *(more(call, MAPS) for call in POOLS),
    more("F.Pooling(a, pool_type='max', global_pool=True), F.Pooling(a, pool_type='avg', global_pool=True)", MAPS),
    more("F.contrib.AdaptiveAvgPooling2D(a, (3, 4)), F.contrib.AdaptiveAvgPooling2D(a)", MAPS),
    more("F.Deconvolution(a, b, kernel=(3,), stride=(2,), adj=(1,), num_filter=3)", (2, 4, 5), (4, 3, 3)),
    more("F.Convolution(a, b, kernel=(3,), num_filter=5, layout='NWC', no_bias=True)", (2, 6, 4), (5, 3, 4)),
    more("F.BatchNorm(a, b, c, d, e, fix_gamma=False, output_mean_var=True)", *NORM),
    more("F.Dropout(a), F.Dropout(a, axes=(1,)), F.LeakyReLU(a, act_type='rrelu'), F.shuffle(a)", M),
    more("F.random.uniform_like(a), F.sample_normal(a, a, shape=2), F.sample_multinomial(a, 2, True)", positive(*M)),
    more("F.reshape(a, (-3, 0)), F.reshape(a, (0, 0, -4, 2, -1)), F.reshape(a, (0, -1))", CUBE),
    more("F.slice_axis(a, 1, 0, None), F.slice_axis(a, 1, -2, None), a[:, 1:] - a[:, :-1], a[:, -1], a[::2]", M),
    more("F.split(a, 2), F.squeeze(a[:, None], axis=1), F.diag(a, k=-1), F.topk(a, k=0)", (3, 6)),
    more("F.space_to_depth(a, 2)", (3, 5, 4, 6)),
    more("F.pick(a, b), F.SoftmaxOutput(a, b, preserve_shape=True, smooth_alpha=0.1)", CUBE, whole(2, 3, high=4)),
    more("F.SoftmaxOutput(a, b, multi_output=True, normalization='valid')", CUBE, whole(2, 4, high=3)),
    more("F.MakeLoss(a, normalization='batch'), F.mean(a.astype('int64'), axis=0), F.softmax(a, axis=0)", M),
    more("F.contrib.arange_like(a), F.contrib.arange_like(a, step=-1, repeat=2, axis=0)", M),
    more("F.SequenceReverse(a), F.SequenceMask(a, b, True, axis=1)", CUBE, fixed([1, 3])),
    more("F.CTCLoss(a, b, c, d, True, True)", (5, 2, 4), whole(2, 3, low=1, high=4), fixed([5, 4]), fixed([3, 1])),
    more(
        "F.RNN(a, b, c, sequence_length=d, use_sequence_length=True,"
        " mode='rnn_tanh', state_size=3, num_layers=2, p=0.5)",
        *[(5, 6, 4), (51,), (2, 6, 3), whole(6, high=6)],
    ),
    more("F.contrib.BilinearResize2D(a, scale_height=2, scale_width=1.5, align_corners=False)", MAPS),
    more("[F.contrib.BilinearResize2D(a, mode=mode) for mode in ('to_odd_up', 'to_even_down')]", MAPS),
    more("F.contrib.BilinearResize2D(a, b, mode='like')", MAPS, (1, 1, 3, 8)),
    more("F.GridGenerator(a, 'warp')", (3, 2, 4, 5)),
    more("F.contrib.MultiBoxPrior(a, (0.5, 1), (1, 2))", MAPS),
    more("F.contrib.MultiBoxTarget(a, b, c, negative_mining_ratio=1)", ANCHORS, real(2, 6, 5, low=0), (2, 8, 3)),
    more("F.contrib.MultiBoxDetection(a, b, c, nms_topk=2)", positive(2, 5, 3), (2, 12), ANCHORS),
    more(
        "F.contrib.MultiProposal(a, b, c, 9, 3, scales=(2,), ratios=(1,))", (8, 2, 5, 6), (8, 4, 5, 6), positive(8, 3)
    ),
]


def check(case, traces):
    """The first trace is of the whole case. Where that is refused, the others are tried one by one."""
    arrays = case.arrays()
    whole_case = Varying(traces[0], arrays)
    left = []
    for shapes in whole_case.changes(0, 1, 7):
        if whole_case.failed_guard(shapes):
            left.append(shapes)
        else:
            whole_case.compare(shapes)
    # These find a guard that two axes are equal, or differ, only because they were or did.
    others = whole_case.lone_changes(7) + whole_case.changes(*{n for shape in whole_case.shapes for n in shape}, 8)
    others = [shapes for shapes in others if whole_case.failed_guard(shapes)]
    refused = []
    for part in [Varying(trace, arrays) for trace in traces[1:] if left or others] or [whole_case]:
        for shapes in dict.fromkeys(left + others):
            if guard := part.failed_guard(shapes):
                refused += [f"{shapes} fails {guard}"] if part.fixed(shapes) else []
            elif shapes in left:
                part.compare(shapes)
    # A first call with an axis of length 1 must not pin it.
    for first in whole_case.changes(1):
        if not whole_case.failed_guard(first) and (
            guard := Varying(traces[0], arrays, first).failed_guard(whole_case.shapes)
        ):
            refused.append(f"built for {first}, it assumes {guard}")
    return refused


@pytest.mark.parametrize("case", CASES + MORE_CASES, ids=lambda case: case.call[:60])
def test_one_graph_serves_every_size(case):
    refused = check(case, tracers(case))
    assert bool(refused) == any(re.search(pattern, case.call) for pattern in RESTRICTED), refused


# In these, `n` and `m` are the extents of `a`.
FROM_SHAPES = [
    "F.Reshape(a, shape=(n, m, 1))",
    "F.Reshape(F.Reshape(a, shape=(n * m,)), shape=(n, m))",
    "F.slice(a, begin=(n // 2, None), end=(n, m + 1))",
    "F.slice_axis(a, axis=1, begin=m // 2, end=m)",
    "F._slice_assign_scalar(a, scalar=n, begin=(n // 2,), end=(n,))",
    "F._split_v2(a, indices=(0, m // 2))",
    "F._index(a, key=key((n - 1, slice(m // 2, m))))",
    "F._index(a, key=key((n // 2, [0, -1])))",
    "F._zeros(shape=(n, 2 * m))",
    "F._full(shape=n, value=m)",
    "F._arange(start=n)",
    "F._arange(start=n, stop=2 * m, step=2, dtype='int32')",
    "F._contrib_arange_like(a, start=n, axis=1)",
    "F._linspace(start=-1, stop=m, num=n)",
    "F._linspace(start=0, stop=m, num=n, dtype='int32')",
    "F._eye(N=n, M=n, k=m)",
    "F._random_normal(shape=(m, n), loc=n)",
    "F._random_randint(low=0, high=n, shape=m)",
    "F.broadcast_to(a[:, None], shape=(n, 2, m))",
    "F.broadcast_axis(a[:, None], axis=1, size=n)",
    "F.tile(a, reps=(m, 1))",
    "F.repeat(a, repeats=n, axis=1)",
    "F.Pad(a, mode='constant', pad_width=(0, -n % 4, m, 0))",
    "F.one_hot(a * 3, depth=m)",
    "F.clip(a * 9, a_min=-n, a_max=m)",
    "F.topk(a, k=m // 2 + 1, ret_typ='value')",
    "F._contrib_BilinearResize2D(a[None, None], height=m, width=2 * n)",
    "F._contrib_AdaptiveAvgPooling2D(a[None, None], output_size=(m, 2))",
    *(f"F._{word}_scalar(a, scalar=n)" for word in ("mul", "div", "rminus", "power", "lesser", "mod")),
    *(f"F._div_scalar((a * 99).astype('{dtype}'), scalar=n)" for dtype in ("float16", "int32", "int64", "uint8")),
]


def from_shapes(call):
    return direct_tracer(f"(lambda n, m: {call})(*a.shape)", key=lambda key: encode_key(key, ir.Tensor)[0])


@pytest.mark.parametrize("call", FROM_SHAPES)
def test_attributes_take_extents(call):
    refused = check(more(call, M), [from_shapes(call)])
    assert not refused, refused


def guards(call, *shapes):
    return [str(guard) for guard in Varying(from_shapes(call), [np.zeros(shape) for shape in shapes]).sizes.guards]


@pytest.mark.parametrize(
    "call",
    [
        "F.sum(a, axis=n - 2)",
        "F.Pooling(a[None], kernel=[n])",
        "F.norm(a, ord=n - 1)",
        "F.sum(a, keepdims=n - 2)",
        "F.SliceChannel(a, num_outputs=n, axis=0)",
        "F.slice(a, begin=(0,), end=(9,), step=(n,))",
        "F._index(a, key=key([0, n - 1]))",
        "F._index(a, key=key(slice(None, None, n)))",
    ],
)
def test_other_attributes_pin_them(call):
    assert guards(call, M)[0] == "a0 == 3"


def test_only_attributes_are_said_to_take_extents():
    assert all(set(operator.takes_extents) <= set(operator.kinds) for operator in OPERATORS.values())


def test_the_text_of_an_extent_is_its_value():
    sizes = ir.Sizes([ir.Size("n", 3, 3)])
    assert attributes.to_text((sizes["n"], 2)) == "(3, 2)" and sizes.failed_guard([4])


def test_a_custom_operator_gets_plain_integers():
    seen = []

    @mx.operator.register("sees_shapes")
    class Described(mx.operator.CustomOpProp):
        def __init__(self, rows):
            super().__init__()
            seen.append(rows)

        def infer_shape(self, in_shape):
            seen.extend(in_shape[0])
            return in_shape, in_shape, []

    assert guards("F.Custom(a, op_type='sees_shapes', rows=[n])", M) == ["a0 == 3", "a1 == 5"]
    assert set(map(repr, seen)) == {"'[3]'", "3", "5"}


def test_a_resize_that_turns_out_to_keep_the_size_keeps_infinities():
    image = np.array([[[[1, -np.inf], [2, 3]]]])
    varying = Varying(direct_tracer("F._contrib_BilinearResize2D(a, height=2, width=2)"), [np.zeros((1, 1, 3, 4))])
    np.testing.assert_array_equal(ir.Interpreted(varying.forward)([image], [2, 2])[0], image)


def test_col2im_refuses_columns_that_only_have_the_right_count_of_elements():
    with pytest.raises(mx.MXNetError, match="must have the shape"):
        mx.nd.col2im(mx.nd.zeros((2, 6, 4)), (3, 4), (2, 2))


@pytest.mark.parametrize("case", [case for case in CASES if "F.RNN" in case.call], ids=lambda case: case.call[:40])
def test_training_a_recurrent_layer_takes_no_more_work_for_any_length(case):
    def work(graph):
        loops = [node.primitive for node in graph.nodes if isinstance(node.primitive, ir.Scan)]
        return [(loop.carries, len(loop.body.nodes)) for loop in loops]

    varying = Varying(tracers(case)[0], case.arrays())
    graphs = varying.forward, varying.trace(varying.shapes)
    one, other = (ir.differentiate(graph, range(len(graph.inputs))).graph for graph in graphs)
    assert work(one) == work(other)


def test_rules_for_deferred_shapes_take_an_extent_that_varies_as_known():
    sizes = ir.Sizes([ir.Size("n", 3, 3)])
    rows = sizes["n"]
    assert ir.same(OPERATORS["elemwise_add"].input_shapes({}, [(0, 4), (rows, 0)], [None])[0], (rows, 4))
    assert ir.same(OPERATORS["Concat"].input_shapes({"dim": 0}, [(rows, 4), (0, 4)], [(rows + 2, 0)])[1], (2, 4))
    assert not OPERATORS["_zeros"].leaves_shape_open({"shape": (rows, 4)})
    assert not sizes.guards


def test_pools_that_round_up_leave_only_a_least_size():
    call = "F.Pooling({}, kernel=3, stride=2, pooling_convention='full')".format
    assert guards(call(call(call("a[None]"))), (3, 40)) == ["a1 >= 8"]
