"""ONNX's If, Loop and Scan: native where they can be, and else in stages."""

import numpy as np
import pytest

import hybrid
import hybrid_ir as ir
from hybrid import MXNetError, autograd, nd
from onnx_helpers import agrees, assert_same, loaded, parsed, run


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


def arrays(inputs):
    return [nd.array(x, dtype=x.dtype) for x in map(np.atleast_1d, inputs)]


def is_one_program(block, inputs):
    return not hybrid.explain(block, *arrays(inputs), view="ir").startswith("stage")


def gradient(block, inputs, at=0):
    given = arrays(inputs)
    given[at].attach_grad()
    with autograd.record():
        outputs = block(*given)
        total = sum(x.sum() for x in (outputs if isinstance(outputs, list) else [outputs]))
    total.backward()
    return given[at].grad.asnumpy()


def test_a_condition_on_shapes_takes_one_branch(tmp_path):
    model = parsed("""g (float[n, m] x) => (y) {
        m = Shape<start = 1>(x)
        one = Constant<value = int64[1] {1}>()
        is_column = Equal(m, one)
        y = If(is_column) <then_branch = a () => (r) { r = Squeeze(x, one) }, else_branch = b () => (r) { r = Neg(x) }>
    }""")
    block = agrees(model, tmp_path, [floats(3, 1)], [floats(3, 2)], [floats(4, 5)], [floats(2, 1)])
    assert is_one_program(block, [floats(3, 1)])


def test_a_condition_on_data_runs_only_its_branch(tmp_path):
    model = parsed("""g (float[n] x, int64 i, bool c) => (y) {
        y = If(c) <
            then_branch = a () => (r) { item = Gather(x, i)  r = Mul(x, item) },
            else_branch = b () => (r) { r = Add(x, x) }>
    }""")
    x = floats(3)
    block = agrees(model, tmp_path, [x, 1, True], [x, 99, False], [floats(5), 4, True])
    assert is_one_program(block, [x, 1, True])
    assert_same([gradient(block, [x, 1, True])], [x[1] + x.sum() * np.float32([0, 1, 0])])
    assert_same([gradient(block, [x, 99, False])], [np.float32([2, 2, 2])])
    with pytest.raises(IndexError):
        run(block, [x, 99, True])


def test_the_other_branch_need_not_fit(tmp_path):
    model = parsed("""g (float[n, 2] x, float[p, w] past, bool[1] cached) => (y) {
        y = If(cached) <
            then_branch = a () => (r) { r = Concat<axis = 0>(past, x) },
            else_branch = b () => (r) { r = Mul(x, x) }>
    }""")
    calls = [(3, (1, 7), False), (1, (3, 2), True), (2, (0, 2), True), (1, (4, 2), True), (2, (4, 2), False)]
    block = agrees(model, tmp_path, *([floats(n, 2), floats(*past), [cached]] for n, past, cached in calls))
    assert_same([gradient(block, [floats(3, 2), floats(1, 7), [False]])], [2 * floats(3, 2)])
    with pytest.raises(MXNetError, match="Concat"):
        run(block, [floats(3, 2), floats(1, 7), [True]])


def test_a_flag_that_switches_between_models_builds_only_one(tmp_path, compiles):
    weights = {f"w{at}": floats(2, 2) / (at + 1) for at in range(20)}
    model = parsed(
        f"""g (float[2, 2] x, bool[1] cached) => (y) {{
        y = If(cached) <
            then_branch = a () => (r) {{ r = Sum(x, {", ".join(weights)}) }},
            else_branch = b () => (r) {{ r = Neg(x) }}>
    }}""",
        **weights,
    )
    agrees(model, tmp_path, [floats(2, 2), [True]], [floats(2, 2), [False]])
    assert not any(isinstance(node.primitive, ir.Scan) for graph in compiles for node in graph.nodes)


POWERS = """g (float[n] x, int64 trips, bool starts, float bound) => (last{rows}) {{
    length = Size(x)
    four = Constant<value = int64 {{4}}>()
    endless = Constant<value = int64 {{9223372036854775807}}>()
    last{rows} = Loop({trips}, {starts}, x) <body = step (int64 i, bool c, float[n] v) => (more, w{row}) {{
        w = Mul(v, x)
        top = ReduceMax<keepdims = 0>(w)
        more = {more}
        number = Cast<to = 1>(i)
        row = Mul(w, number)
    }}>
}}"""


def powers(trips, more="Identity(c)", starts="starts", rows=False):
    return parsed(POWERS.format(trips=trips, starts=starts, more=more, rows=", rows" * rows, row=", row" * rows))


@pytest.mark.parametrize("rows", [False, True])
@pytest.mark.parametrize(
    ("trips", "more", "starts", "is_counted"),
    [
        ("four", "Identity(c)", '""', True),
        ("length", "Identity(c)", '""', True),
        ("trips", "Identity(c)", '""', False),
        ("trips", "Less(top, bound)", "starts", False),
        ("four", "Less(top, bound)", "starts", False),
        ("endless", "Less(top, bound)", "starts", False),
        ('""', "Less(top, bound)", "starts", False),
    ],
)
def test_a_steady_loop_is_native(tmp_path, trips, more, starts, is_counted, rows):
    calls = [[np.float32([1.5, -1]), 3, True, np.float32(100)], [np.float32([2, 1, 0.5]), 9, True, np.float32(7)]]
    block = agrees(powers(trips, more, starts, rows), tmp_path, *calls)
    assert is_one_program(block, calls[0]) == (is_counted or not rows)


@pytest.mark.parametrize(("trips", "starts"), [(0, True), (-3, True), (5, False)])
def test_a_loop_may_take_no_step(tmp_path, trips, starts):
    found = run(loaded(powers("trips", rows=True), tmp_path), [floats(3), trips, starts, np.float32(0)])
    assert_same(found, [floats(3), floats(0, 3)])


@pytest.mark.parametrize("trips", [0, 1, 70_000])
def test_a_constant_trip_count_may_be_of_any_size(tmp_path, trips):
    model, x = powers("four", "Less(top, bound)", rows=True), np.float32([1, 0])
    model.graph.node[1].attribute[0].t.int64_data[0] = trips
    found = run(loaded(model, tmp_path), [x, 0, True, np.float32(3)])
    assert_same(found, [x, np.arange(trips, dtype="float32")[:, None] * x])


def test_a_loop_without_a_condition_does_not_read_its_bodys(tmp_path):
    x = np.float32([2])
    assert_same(run(loaded(powers("four", "Not(c)", '""'), tmp_path), [x, 0, True, x[0]]), [x**5])
    with pytest.raises(MXNetError, match="never end"):
        run(loaded(powers('""', starts='""'), tmp_path), [x, 0, True, x[0]])


@pytest.mark.parametrize(("trips", "rows"), [("four", False), ("trips", True), ('""', False)])
def test_gradients_flow_through_a_loop(tmp_path, trips, rows):
    x = np.float32([2, 0.5])
    block = loaded(powers(trips, "Less(top, bound)", rows=rows), tmp_path)
    expected = 4 * x**3 + rows * (3 * x**2 + 8 * x**3)
    assert_same([gradient(block, [x, 9, True, np.float32(10)])], [expected])


GROWING = """g (float[n] x, int64 trips, bool starts) => (last, sums) {{
    last, sums = Loop(trips, {starts}, x) <body = step (int64 i, bool c, v) => (more, w, total) {{
        w = Concat<axis = 0>(v, x)
        total = ReduceSum<keepdims = 0>(w)
        ten = Constant<value = float {{10}}>()
        more = {more}
    }}>
}}"""


def test_a_state_that_grows_is_unrolled(tmp_path):
    model = parsed(GROWING.format(starts="starts", more="Less(total, ten)"))
    x = np.float32([1, 2])
    block = agrees(model, tmp_path, [x, 2, True], [x, 2**62, True], [np.float32([1, 2, 3]), 7, True])
    assert_same(run(block, [x, 3, False]), [x, x[:0]])
    assert_same([gradient(block, [x, 2, True])], [np.float32([8, 8])])


@pytest.mark.parametrize(
    ("starts", "more", "limit"),
    [
        ('""', "Identity(c)", "1,024 steps"),
        ("starts", "Identity(c)", "1,024 steps"),
        ("starts", "Less(total, ten)", "32 steps"),
    ],
)
def test_unrolling_has_limits(tmp_path, compiles, starts, more, limit):
    with pytest.raises(MXNetError, match=f"unrolled.*state changes.*more than {limit}|1,024 copies"):
        run(loaded(parsed(GROWING.format(starts=starts, more=more)), tmp_path), [np.float32([0]), 10**9, True])


def test_a_shape_that_all_steps_share_needs_no_unrolling(tmp_path):
    model = parsed("""g (float[6] x, int64[2] shape) => (last) {
        many = Constant<value = int64 {5000}>()
        last = Loop(many, "", x) <body = step (int64 i, bool c, v) => (c, w) {
            flat = Shape(x)
            matrix = Reshape(v, shape)
            turned = Transpose(matrix)
            w = Reshape(turned, flat)
        }>
    }""")
    agrees(model, tmp_path, [floats(6), [2, 3]], [floats(6), [3, 2]])


def test_each_step_gets_its_own_answers(tmp_path):
    """Where `n` is fixed, the first step's condition is folded. Where it varies, a stage must find it."""
    model = parsed("""g (float[n] x, float[3] flags) => (last) {
        zero = Constant<value = int64 {0}>()
        one = Constant<value = int64 {1}>()
        three = Constant<value = int64 {3}>()
        n = Size(x)
        counting = Range(zero, n, one)
        sum = ReduceSum<keepdims = 0>(counting)
        first = Cast<to = 9>(sum)
        last, unused = Loop(three, "", x, first) <body = step (int64 i, bool c, v, doubles) => (c, w, next) {
            w = If(doubles) <
                then_branch = a () => (r) { r = Concat<axis = 0>(v, v) },
                else_branch = b () => (r) { r = Neg(v) }>
            flag = Gather(flags, i)
            next = Cast<to = 9>(flag)
        }>
    }""")
    calls = [(2, [0, 1, 0]), (3, [0, 0, 0]), (2, [1, 0, 0]), (1, [1, 1, 0]), (2, [0, 0, 0]), (3, [1, 0, 1])]
    agrees(model, tmp_path, *([floats(n), np.float32(flags)] for n, flags in calls))


def test_nested_graphs_read_outer_values(tmp_path):
    model = parsed(
        """g (float[n, 2] x, float[2] start) => (last, rows) {
        two = Constant<value = int64 {2}>()
        last, rows = Scan(start, x) <num_scan_inputs = 1, body = outer (state, row) => (float[2] next, float[2] copy) {
            next = Loop(two, "", state) <body = inner (int64 i, bool c, v) => (c, w) {
                total = ReduceSum<keepdims = 0>(row)
                zero = Constant<value = float {0}>()
                is_positive = Greater(total, zero)
                w = If(is_positive) <
                    then_branch = a () => (r) { product = MatMul(v, weight)  r = Tanh(product) },
                    else_branch = b () => (r) { sum = Add(v, row)  r = Mul(sum, start) }>
            }>
            copy = Identity(next)
        }>
    }""",
        weight=floats(2, 2),
    )
    block = agrees(model, tmp_path, [floats(5, 2), floats(2)], [floats(3, 2), floats(2)])
    assert is_one_program(block, [floats(5, 2), floats(2)])
    x, start = floats(5, 2), floats(2)
    ends = [
        [sum(y.sum() for y in run(block, [x, start + sign * step])) for sign in (1, -1)]
        for step in np.eye(2, dtype="f") / 256
    ]
    assert_same([gradient(block, [x, start], 1)], [np.float32([(a - b) * 128 for a, b in ends])], 1e-2, 1e-2)


@pytest.mark.parametrize("opset", [9, 21])
def test_scan_has_axes_and_directions(tmp_path, opset):
    last = 1 if opset < 11 else -1
    model = parsed(
        f"""g (float[2] start, float[2, n] a, float[n, 2] b) => (last, sums, products) {{
        last, sums, products = Scan(start, a, b) <
            num_scan_inputs = 2, scan_input_axes = [{last}, 0], scan_input_directions = [1, 0],
            scan_output_axes = [0, {last}], scan_output_directions = [0, 1],
            body = step (float[2] s, float[2] x, float[2] y) => (float[2] t, float[2] sum, float[2] product) {{
                sum = Add(s, x)
                product = Mul(sum, y)
                t = Tanh(product)
            }}>
    }}""",
        opset,
    )
    block = agrees(model, tmp_path, *([floats(2), floats(2, n), floats(n, 2)] for n in (3, 5, 1)))
    assert_same(run(block, [floats(2), floats(2, 0), floats(0, 2)]), [floats(2), floats(0, 2), floats(2, 0)])
    with pytest.raises(MXNetError):
        run(block, [floats(2), floats(2, 3), floats(4, 2)])


def test_a_scan_whose_shapes_depend_on_its_items_is_unrolled(tmp_path):
    model = parsed("""g (float[5] x, int64[n, 1] ends) => (sums) {
        sums = Scan(ends) <num_scan_inputs = 1, body = step (int64[1] end) => (float sum) {
            zero = Constant<value = int64[1] {0}>()
            part = Slice(x, zero, end)
            sum = ReduceSum<keepdims = 0>(part)
        }>
    }""")
    agrees(model, tmp_path, [floats(5), [[2], [5], [0]]], [floats(5), [[4], [1]]])


def test_opset_8_scans_each_sample_to_its_length(tmp_path):
    model = parsed(
        """g (int64[2] lengths, float[2, 3] start, float[2, 4, 3] x) => (last, rows) {
        last, rows = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1],
            body = step (float[3] s, float[3] item) => (float[3] t, float[3] row) { t = Add(s, item)  row = Mul(t, s) }>
    }""",
        8,
    )
    agrees(model, tmp_path, [[4, 2], floats(2, 3), floats(2, 4, 3)])


def test_sequences_that_are_known_become_tensors(tmp_path):
    model = parsed("""g (float[n, 5] x, int64 i) => (column, chosen, joined, count, total) {
        two = Constant<value = int64 {2}>()
        back = Constant<value = int64 {-1}>()
        lengths = Constant<value = int64[2] {1, 4}>()
        columns = SplitToSequence<axis = 1, keepdims = 0>(x)
        column = SequenceAt(columns, back)
        chunks = SplitToSequence<axis = -1>(x, two)
        chosen = SequenceAt(chunks, i)
        uneven = SplitToSequence<axis = 1>(x, lengths)
        longer = SequenceInsert(uneven, x, back)
        shorter = SequenceErase(longer)
        joined = ConcatFromSequence<axis = 1>(shorter)
        count = SequenceLength(longer)
        total = Loop(two, "", column) <body = step (int64 j, bool c, v) => (c, w) {
            item = SequenceAt(columns, j)
            nothing = SequenceEmpty()
            single = SequenceInsert(nothing, item)
            pair = SequenceInsert(single, v)
            both = ConcatFromSequence<axis = -1, new_axis = 1>(pair)
            last = Constant<value = int64[1] {1}>()
            w = ReduceMax<keepdims = 0>(both, last)
        }>
    }""")
    block = agrees(model, tmp_path, [floats(3, 5), 2], [floats(4, 5), 0])
    with pytest.raises(MXNetError, match="3 items has no position 3"):
        run(block, [floats(3, 5), 3])


def test_other_sequences_are_refused_by_name(tmp_path):
    model = parsed("""g (float[2] x, int64 trips) => (y, items) {
        items = SequenceConstruct(x, x)
        more = Loop(trips, "", items) <body = step (int64 i, bool c, s) => (c, t) { t = SequenceInsert(s, x) }>
        y = Identity(items)
    }""")
    with pytest.raises(MXNetError, match=r"SequenceInsert of a sequence.*input of Loop.*input of Identity.*output"):
        loaded(model, tmp_path)


def test_a_loop_without_a_bound_has_a_gradient_outside_training(tmp_path, compiles):
    model = parsed("""g (float[n] x, int64 trips) => (y) {
        y = Loop(trips, "", x) <body = step (int64 i, bool c, v) => (c, next) { next = Mul(v, x) }>
    }""")
    block = loaded(model, tmp_path)
    for trips in 2, 3:
        x, count = arrays([floats(4), trips])
        x.attach_grad()
        with autograd.record(train_mode=False):
            y = block(x, count)
        y.backward(train_mode=False)
        assert_same([x.grad.asnumpy()], [(trips + 1) * floats(4) ** trips])
    assert is_one_program(block, [floats(4), 2])


DROPPING = """g (float[64] x, int64 trips) => (last, rows) {{
    three = Constant<value = int64 {{3}}>()
    last, rows = Loop({trips}, "", x) <body = step (int64 i, bool c, v) => (c, v, row) {{
        half = Constant<value = float {{0.5}}>()
        always = Constant<value = bool {{1}}>()
        row = Dropout(v, half, always)
    }}>
}}"""


def test_each_step_draws_its_own_numbers(tmp_path):
    for trips in "three", "trips":
        _, rows = run(loaded(parsed(DROPPING.format(trips=trips)), tmp_path), [np.ones(64, "float32"), 3])
        assert len(np.unique(rows, axis=0)) == 3


def test_a_node_that_draws_cannot_span_stages(tmp_path):
    model = parsed("""g (float[64] x, bool c) => (y) {
        y = If(c) <else_branch = b () => (r) { r = NonZero(x) }, then_branch = a () => (r) {
            half = Constant<value = float {0.5}>()
            kept = Dropout(x, half, c)
            r = NonZero(kept)
        }>
    }""")
    with pytest.raises(MXNetError, match="If cannot draw random numbers"):
        run(loaded(model, tmp_path), [floats(64), True])
