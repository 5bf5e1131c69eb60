import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import hybrid as mx
from compiling import normal
from hybrid import MXNetError, autograd, gluon
from hybrid._onnx import limits
from onnx_helpers import agrees, assert_same, loaded, parsed, run, run_onnxruntime

DENSE = """g (float[batch, 20] x, float[batch, 3] shift) => (y, top) {
    product = MatMul(x, weight)  sum = Add(product, bias)  scaled = Mul(sum, half)  y = Add(scaled, shift)
    top = ReduceMax<keepdims=0>(y)
}"""


def dense():
    return parsed(DENSE, weight=normal(20, 30)[:, :3].copy(), bias=normal(3), half=np.float32(0.5))


def large():
    return parsed("g (float[n, 40] x) => (y) { y = MatMul(x, weight) }", weight=normal(40, 50))


def arrays(*values):
    return [mx.nd.array(x, dtype=x.dtype) for x in values]


def test_inputs_go_by_position_or_by_name_and_several_outputs_are_a_list(tmp_path):
    given = normal(4, 20), normal(4, 3)
    block, (x, shift) = agrees(dense(), tmp_path, given), arrays(*given)
    for outputs in block(shift=shift, x=x), block(x, shift=shift), block({"shift": shift, "x": x}):
        assert isinstance(outputs, list)
        assert_same([y.asnumpy() for y in outputs], run(block, given))
    assert isinstance(loaded(large(), tmp_path)(mx.nd.ones((1, 40))), mx.nd.NDArray)


def test_named_axes_vary_from_the_first_call(tmp_path, compiles):
    agrees(dense(), tmp_path, *([normal(n, 20), normal(n, 3)] for n in (1, 7, 0, 300)))
    assert len(compiles) == 1


def test_one_name_may_stand_for_sizes_that_differ(tmp_path):
    model = parsed("g (float[n] a, float[n] b) => (y) { y = Concat<axis=0>(a, b) }")
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "past + 1"
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "past + 1"
    agrees(model, tmp_path, *([normal(a), normal(b)] for a, b in [(2, 2), (3, 5), (4, 4), (6, 1)]))


def test_a_wrong_input_is_named(tmp_path):
    block, (x, shift) = loaded(dense(), tmp_path), arrays(normal(4, 20), normal(4, 3))
    with pytest.raises(MXNetError, match="the input 'x' must be float32, not float64"):
        block(x.astype("float64"), shift)
    with pytest.raises(MXNetError, match=r"the input 'shift' must have the shape \(batch, 3\)"):
        block(x, x)
    with pytest.raises(MXNetError, match=r"takes the inputs \(x, shift\)"):
        block(x)


def test_float_initializers_with_an_axis_are_parameters_and_train(tmp_path):
    block, (x, shift) = loaded(dense(), tmp_path), arrays(normal(4, 20), normal(4, 3))
    assert list(block.collect_params()) == ["weight", "bias"]
    with autograd.record():
        total = block(x, shift)[0].sum()
    total.backward()
    np.testing.assert_allclose(block.params["bias"].grad().asnumpy(), [2, 2, 2])
    np.testing.assert_allclose(block.params["weight"].grad().asnumpy()[:, 0], x.asnumpy().sum(0) / 2, atol=1e-6)

    trainer = gluon.Trainer(block.collect_params(), "sgd", {"learning_rate": 0.1})
    step = gluon.TrainStep(gluon.nn.HybridLambda(lambda F, x, shift: block(x, shift)[0]), gluon.loss.L2Loss(), trainer)
    losses = [step((x, shift), shift * 0).mean().asscalar() for _ in range(30)]
    assert losses[-1] < losses[0] / 10


def test_settings_and_statistics_do_not_train(tmp_path):
    text = """g (float[n, 2, 3, 3] x) => (y) {
        normed = BatchNormalization(x, scale, bias, mean, variance)
        scales = Concat<axis=0>(ones, twos)  y = Resize(normed, , scales)
    }"""
    vectors = {name: abs(normal(2)) + at for at, name in enumerate(["scale", "bias", "mean", "variance"])}
    model = parsed(text, **vectors, ones=np.ones(2, "float32"), twos=np.full(2, 2, "float32"))
    block = agrees(model, tmp_path, [normal(2, 2, 3, 3)])
    requests = {name: parameter.grad_req for name, parameter in block.collect_params().items()}
    assert requests == {"scale": "write", "bias": "write", "mean": "null", "variance": "null"}


def test_a_loaded_block_is_a_child_like_any_other(tmp_path):
    net = gluon.nn.HybridSequential()
    net.add(loaded(large(), tmp_path), gluon.nn.Dense(2))
    net[1].initialize()
    x = mx.nd.array(normal(3, 40))
    net.hybridize()
    np.testing.assert_allclose(net(x).asnumpy(), net[1](net[0](x)).asnumpy(), atol=1e-5)
    net.save_parameters(tmp_path / "tuned.params")
    net[0].params["weight"].data()[:] = 0
    net.load_parameters(tmp_path / "tuned.params")
    assert net[0](x).abs().sum().asscalar() > 0


def test_a_block_can_be_copied_and_pickled(tmp_path):
    text = """g (float[n] x) => (y) {
        bent = Celu(x)  top = ReduceMax<keepdims=0>(x)  rises = Greater(top, zero)
        y = If(rises) <then_branch = a () => (r) { r = Mul(bent, gain) }, else_branch = b () => (r) { r = Neg(x) }>
    }"""
    block, given = loaded(parsed(text, gain=normal(1), zero=np.float32(0)), tmp_path), [normal(5)]
    for twin in copy.deepcopy(block), pickle.loads(pickle.dumps(block)):
        assert_same(run(twin, given), run(block, given))


def test_functions_run_through_their_bodies(tmp_path):
    text = """g (float[n] x) => (y) { a = local.Twice<slope=0.5>(x)  y = local.Twice(a, x) }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice <slope: float = 0.25> (x, low) => (y) { once = local.Leak<slope=@slope>(x)  y = Clip(once) }
    <domain: "local", opset_import: ["": 21]>
    Leak <slope> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }"""
    x = normal(9)
    assert_same(
        run(loaded(parsed(text.replace("<slope=@", "<slope: float = @")), tmp_path), [x]), [np.maximum(x, x / 8)]
    )


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint16", "int64", "uint32", "uint64", "bool"])
def test_tensors_are_read_from_numbers_as_from_bytes(tmp_path, dtype):
    values = np.array([0, 1, 200, -3]).astype(dtype)
    model = parsed("g () => (y) { y = Identity(table) }")
    model.graph.initializer.append(
        helper.make_tensor("table", helper.np_dtype_to_tensor_dtype(values.dtype), [4], values)
    )
    assert_same(run(loaded(model, tmp_path), []), [values], 0, 0)


def test_a_sparse_initializer_is_filled_in(tmp_path):
    model = parsed("g (float[2, 2] x) => (y) { y = Add(x, table) }")
    values, places = onnx.numpy_helper.from_array(normal(2), "table"), onnx.numpy_helper.from_array(np.array([1, 2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 2]))
    agrees(model, tmp_path, [normal(2, 2)])


def test_all_that_is_missing_is_named_at_once(tmp_path):
    text = """g (float[2] x, string[1] words, seq(float[2]) rows) => (y) {
        a = local.Strange(x)  b = StringSplit(words)  c = Cast<to=16>(a)  d = Pad<mode="spiral">(c, c)
        y = If(x) <then_branch = t () => (r) { r = com.microsoft.Unheard(d) }, else_branch = e () => (r) { r = Neg(x) }>
    }"""
    with pytest.raises(MXNetError, match=r"model\.onnx") as refusal:
        loaded(parsed(text), tmp_path)
    for name in "local.Strange", "StringSplit", "STRING", "BFLOAT16", "spiral", "com.microsoft.Unheard", "'rows'":
        assert name in str(refusal.value)


@pytest.mark.parametrize("opset", [5, 1000])
def test_an_opset_in_which_an_operator_may_differ_is_refused(tmp_path, opset):
    with pytest.raises(MXNetError, match=f"Add of opset {opset}"):
        loaded(parsed("g (float[2] x) => (y) { y = Add(x, x) }", opset), tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "HTML page"),
        (b'{"nodes": []}', "SymbolBlock.imports"),
        (b"plain text", "not an ONNX model"),
    ],
)
def test_another_kind_of_file_is_named(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(MXNetError, match=f"model.onnx: .*{message}"):
        mx.onnx.load(tmp_path / "model.onnx")


def test_imports_names_an_onnx_file(tmp_path):
    onnx.save(dense(), tmp_path / "model.onnx")
    with pytest.raises(MXNetError, match=r"an ONNX model, which hybrid\.onnx\.load reads"):
        gluon.SymbolBlock.imports(tmp_path / "model.onnx", "x")


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    model = large()
    del model.opset_import[1:]
    content = model.SerializeToString()
    for length in [*range(3, 150), *range(150, len(content), 499), *range(len(content) - 90, len(content))]:
        (tmp_path / "cut.onnx").write_bytes(content[:length])
        with pytest.raises(MXNetError, match=r"cut\.onnx: .*cut short"):
            mx.onnx.load(tmp_path / "cut.onnx")


def test_a_damaged_file_gives_a_clear_error_or_runs(tmp_path, compiles):
    content, rng, outcomes = np.frombuffer(dense().SerializeToString(), "uint8"), np.random.default_rng(0), set()
    for _ in range(400):
        damaged = content.copy()
        damaged[rng.integers(len(content), size=2)] = rng.integers(256, size=2)
        (tmp_path / "model.onnx").write_bytes(damaged.tobytes())
        try:
            run(mx.onnx.load(tmp_path / "model.onnx"), [normal(2, 20), normal(2, 3)])
            outcomes.add("ran")
        except MXNetError:
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}


@pytest.fixture
def external(tmp_path):
    (folder := tmp_path / "model").mkdir()
    onnx.save(large(), folder / "model.onnx", save_as_external_data=True, location="weights.bin")
    return folder / "model.onnx"


def relocated(path, location):
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_is_read_also_through_the_links_of_a_hub_cache(external, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    for name in "model.onnx", "weights.bin":
        (snapshot / name).symlink_to(external.with_name(name))
    for path in external, snapshot / "model.onnx":
        assert_same(run(mx.onnx.load(path), [normal(2, 40)]), run_onnxruntime(large(), [normal(2, 40)]))


def test_external_data_that_is_missing_or_cut_is_named(external):
    data = external.with_name("weights.bin")
    os.truncate(data, 5000)
    with pytest.raises(MXNetError, match=r"weights\.bin is cut short"):
        mx.onnx.load(external)
    data.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(MXNetError, match=r"weights\.bin is a Git LFS pointer"):
        mx.onnx.load(external)
    data.unlink()
    with pytest.raises(MXNetError, match=r"weights\.bin is missing"):
        mx.onnx.load(external)


def test_external_data_outside_the_folder_is_refused(external, tmp_path):
    external.with_name("weights.bin").rename(tmp_path / "weights.bin")
    external.with_name("link").symlink_to(tmp_path / "weights.bin")
    for location in "../weights.bin", str(tmp_path / "weights.bin"), "link":
        with pytest.raises(MXNetError, match="outside the model's folder"):
            mx.onnx.load(relocated(external, location))


def test_the_weights_do_not_follow_a_file_that_is_overwritten(tmp_path):
    block = loaded(large(), tmp_path)
    (tmp_path / "model.onnx").write_bytes(b"")
    assert_same(run(block, [normal(2, 40)]), run_onnxruntime(large(), [normal(2, 40)]))


def test_a_tensor_that_claims_more_than_it_holds_is_refused(tmp_path):
    model = parsed("g () => (y) { y = Identity(table) }")
    model.graph.initializer.append(TensorProto(name="table", data_type=1, dims=[1 << 20, 1 << 20], raw_data=b"1234"))
    with pytest.raises(MXNetError, match=r"'table' is float32 .* but has 4 bytes"):
        loaded(model, tmp_path)


def test_functions_that_recurse_or_multiply_are_refused_at_once(tmp_path):
    def function(name, callee, calls):
        body = " ".join(f"x{at + 1} = {callee}(x{at})" for at in range(calls))
        return f'<domain: "local", opset_import: ["": 21, "local": 1]> {name} (x0) => (x{calls}) {{ {body} }}\n'

    graph = "g (float[2] x) => (y) { y = local.F0(x) }\n"
    with pytest.raises(MXNetError, match=f"nested more than {limits.MAX_NESTING} deep"):
        loaded(parsed(graph + function("F0", "local.F0", 1)), tmp_path)
    levels = "".join(function(f"F{at}", f"local.F{at + 1}" if at < 11 else "Neg", 10) for at in range(12))
    with pytest.raises(MXNetError, match=f"more than {limits.MAX_NODES:,} nodes"):
        loaded(parsed(graph + levels), tmp_path)


def test_a_second_process_loads_neither_all_of_onnx_nor_the_compiler(tmp_path):
    onnx.save(large(), tmp_path / "model.onnx")
    program = """import sys, hybrid
hybrid.onnx.load("model.onnx")(hybrid.nd.ones((2, 40)))
print("onnx" in sys.modules, "hybrid_codegen.module" in sys.modules)
import onnx
onnx.load("model.onnx").graph.node[0].op_type"""
    options = {"cwd": tmp_path, "env": os.environ | {"HYBRID_CACHE_DIR": str(tmp_path)}, "text": True}
    printed = [subprocess.check_output([sys.executable, "-c", program], **options) for _ in range(2)]
    assert printed == ["False True\n", "False False\n"]
