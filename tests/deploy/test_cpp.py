"""C++ programs, built as the docs say, against Python."""

import platform
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import hybrid as mx
from compiling import assert_same
from deploying import every_kind_of_step, exported, lenet, randomised, small_classifier, succeeds
from graph_helpers import Function, sample
from hybrid.gluon import nn
from hybrid.gluon.model_zoo import vision

RUNNER = Path(__file__).with_name("runner.cpp")
EXAMPLE = Path(__file__).parents[2] / "examples/cpp"


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {' and '.join(programs)}")


on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")
pytestmark = needs("g++")


def config(*options):
    return shlex.split(succeeds("config", *options))


def build(compiler, runtime, program):
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", *config("--cxxflags")]
    subprocess.run([compiler, *flags, RUNNER, *config(runtime), "-o", program], check=True)
    return [program]


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    return build("g++", "--libs", tmp_path_factory.mktemp("cpp") / "runner")


@pytest.fixture(scope="module")
def arm_runner(tmp_path_factory):
    program = build("aarch64-linux-gnu-g++", "--sources", tmp_path_factory.mktemp("arm") / "runner")
    return lambda *options: ["qemu-aarch64", *options, "-L", "/usr/aarch64-linux-gnu", *program]


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model.so"


def check(runner, model, net, inputs, signature=0, threads=2, tolerance=1e-4):
    outputs = net(*inputs)
    wanted = [output.asnumpy() for output in (outputs if isinstance(outputs, list | tuple) else [outputs])]
    content = b"".join(array.asnumpy().tobytes() for array in inputs)
    command = [*runner, model, str(threads), *str(signature).split()]
    reply = subprocess.run(command, input=content, stdout=subprocess.PIPE, check=True).stdout
    parts = np.split(np.frombuffer(reply, "uint8"), np.cumsum([array.nbytes for array in wanted])[:-1])
    assert_same([part.view(x.dtype).reshape(x.shape) for part, x in zip(parts, wanted, strict=True)], wanted, tolerance)


def test_loops_checks_and_scratch_run_in_cpp(runner, model):
    net, inputs = Function(every_kind_of_step), [sample(64, 256), mx.nd.array([63, 2])]
    mx.deploy.compile(net, inputs, model)
    check(runner, model, net, inputs)


class Detector(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.head = nn.Conv2D(5, 3, padding=1, activation="sigmoid")

    def hybrid_forward(self, F, image):
        rows = self.head(image).transpose((0, 2, 3, 1)).reshape((0, -1, 5))
        score, corner, size = (rows.slice_axis(2, *span) for span in [(0, 1), (1, 3), (3, 5)])
        boxes = F.concat(score, corner, corner + size, dim=2)
        return F.contrib.box_nms(boxes, overlap_thresh=0.5, coord_start=1, score_index=0)


def test_exported_lenet_gives_the_very_results_of_the_jit(runner, model, tmp_path):
    net, data = lenet(), sample(1, 1, 32, 32)
    succeeds("compile", *exported(net, tmp_path / "lenet", data), "--input", "data:1,1,32,32", "-o", model)
    check(runner, model, net, [data], tolerance=0)


def test_resnet(runner, model):
    data = sample(2, 3, 24, 24)
    net = vision.ResNetV1(vision.BasicBlockV1, [1, 1], [16, 16, 32], classes=7, thumbnail=True)
    mx.deploy.compile(randomised(net, data), data, model)
    for threads in 1, 3:
        check(runner, model, net, [data], threads=threads)


def test_a_graph_that_ends_in_box_nms(runner, model, tmp_path):
    data = sample(2, 3, 6, 6)
    net = randomised(Detector(), data)
    succeeds("compile", *exported(net, tmp_path / "ssd", data), "--input", "data:2,3,6,6", "-o", model)
    net.hybridize(False)
    assert 0 < (net(data).asnumpy()[..., 0] == -1).mean() < 1
    check(runner, model, net, [data])


def test_several_signatures_inputs_outputs_and_dtypes(runner, model):
    def function(F, tokens, table, unused):
        rows = F.take(table, tokens)
        return rows.sum(1), F.topk(rows, dtype="int32"), tokens, rows.astype("float16")

    net = Function(function, hybridized=False)
    tokens = [mx.nd.array(np.arange(3 * rows).reshape(rows, 3) % 5, dtype="int32") for rows in (1, 40)]
    examples = [(some, sample(5, 4), sample(2)) for some in tokens]
    mx.deploy.compile(net, examples, model)
    for signature, inputs in enumerate(examples):
        check(runner, model, net, inputs, signature)


def test_one_model_serves_pictures_of_every_size(runner, model, tmp_path):
    net = vision.ResNetV1(vision.BasicBlockV1, [1, 1], [16, 16, 32], classes=7)
    data = sample(2, 3, 24, 24)
    files = exported(randomised(net, data), tmp_path / "resnet", data)
    assert succeeds("compile", *files, "--input", "data:batch,3,height,width", "-o", model) == ""
    for shape in (5, 3, 50, 80), (1, 3, 1, 1), (1, 3, 300, 231):
        check(runner, model, net, [sample(*shape)], f"data {','.join(map(str, shape))}")


def test_inputs_share_their_sizes(runner, model):
    net = Function(lambda F, x, mask, scale: F.softmax(x * mask) * scale.sum(), hybridized=False)
    dynamic = {"x": {0: "batch", 1: "length"}, "mask": {1: "length"}, "scale": {0: "batch"}}
    mx.deploy.compile(net, (sample(2, 3), sample(1, 3), sample(2)), model, input_names=[*dynamic], dynamic=dynamic)
    for shapes in "x 5,7", "mask 1,7 scale 5", "scale 5 x 5,7 mask 1,7":
        check(runner, model, net, [sample(5, 7), sample(1, 7), sample(5)], shapes)
    for shapes, text in {
        "x 5,7 mask 1,6": "batch=5, length=7: it needs 'mask' (1, length) to be (1, 7), not (1, 6)",
        "mask 1,7": "the size 'batch' is unknown; give the shape of 'x' (batch, length) too",
        f"x {2**40},{2**40}": "too large",
        f"x {2**23},{2**23}": "'x' cannot have the shape",
    }.items():
        assert text in subprocess.run([*runner, model, "1", *shapes.split()], capture_output=True, text=True).stderr


def test_neither_program_nor_model_needs_python_or_llvm(runner, model):
    mx.deploy.compile(lenet(), sample(1, 1, 32, 32), model)
    lines = subprocess.run(["ldd", *runner, model], capture_output=True, text=True, check=True).stdout.splitlines()
    libraries = {Path(line.split()[0]).name.partition(".")[0] for line in lines if ".so" in line and line[0] == "\t"}
    system = {"linux-vdso", "libstdc++", "libgcc_s", "libc", "libm", "libdl", "libpthread"}
    assert "libc" in libraries
    assert not [name for name in libraries - system if not name.startswith("ld-linux")]


@on_x86
@needs("aarch64-linux-gnu-g++", "qemu-aarch64")
def test_lenet_on_aarch64(runner, arm_runner, model, tmp_path):
    net, data = lenet(), sample(1, 1, 32, 32)
    options = ["--input", "data:1,1,32,32", "--input", "data:batch,1,32,32"]
    options += ["--target", "aarch64-linux-gnu", "--cc", "aarch64-linux-gnu-gcc"]
    succeeds("compile", *exported(net, tmp_path / "lenet", data), *options, "-o", model)
    emulated = arm_runner()
    check(emulated, model, net, [data])
    check(emulated, model, net, [sample(11, 1, 32, 32)], "data 11,1,32,32")

    assert "target: aarch64-linux-gnu" in succeeds("inspect", model)
    result = subprocess.run([*runner, model, "1", "0"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "compiled for aarch64, which this CPU is not" in result.stderr


@on_x86
@needs("aarch64-linux-gnu-g++", "qemu-aarch64")
def test_narrow_models_on_aarch64_with_and_without_dot_products(arm_runner, model):
    """One test, so that the workers of a parallel run need not each build the runtime."""
    old, new, data = arm_runner("-cpu", "cortex-a53"), arm_runner("-cpu", "cortex-a76"), sample(2, 8, 7, 7)
    for precision in "bfloat16", "int8", "int4":
        net = mx.optimize(small_classifier(), precision)
        mx.deploy.compile(net, data, model, target="aarch64-linux-gnu")
        check(old, model, net, [data])
        mx.deploy.compile(net, data, model, target="aarch64-linux-gnu-dotprod")
        check(old if precision == "bfloat16" else new, model, net, [data])  # bfloat16 has no use for them
    result = subprocess.run([*old, model, "1", "0"], capture_output=True, text=True)
    assert "needs instructions that this CPU lacks ('dotprod')" in result.stderr


@on_x86
@needs("qemu-x86_64")
def test_an_old_cpu_runs_its_own_level_and_refuses_a_higher_one(runner, model):
    old, net, data = ["qemu-x86_64", "-cpu", "Nehalem", *runner], lenet(), sample(1, 1, 32, 32)
    mx.deploy.compile(net, data, model, target="x86-64-v2")
    check(old, model, net, [data])
    mx.deploy.compile(net, data, model, target="x86-64-v3")
    result = subprocess.run([*old, model, "1", "0"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "needs instructions that this CPU lacks ('avx', 'avx2'" in result.stderr


@on_x86
@needs("qemu-x86_64")
@pytest.mark.parametrize("precision", ["bfloat16", "int8", "int4"])
def test_narrow_models_on_an_old_cpu(runner, model, precision):
    net, data = mx.optimize(small_classifier(), precision), sample(2, 8, 7, 7)
    mx.deploy.compile(net, data, model, target="x86-64-v2")
    check(["qemu-x86_64", "-cpu", "Nehalem", *runner], model, net, [data])


@on_x86
@needs("qemu-x86_64")
def test_a_cpu_without_vnni_refuses_a_model_that_uses_it(runner, model):
    data = sample(1, 32)
    mx.deploy.compile(mx.optimize(randomised(nn.Dense(16), data), "int8"), data, model, target="x86-64-v3-vnni")
    result = subprocess.run(
        ["qemu-x86_64", "-cpu", "Haswell", *runner, model, "1", "0"], capture_output=True, text=True
    )
    assert "needs instructions that this CPU lacks ('avxvnni')" in result.stderr


@needs("cmake")
@pytest.mark.skipif(not Path("/usr/include/stb/stb_image.h").exists(), reason="needs libstb-dev")
def test_the_example_builds_with_cmake_and_prepares_pictures_as_training_does(model, tmp_path):
    import cv2

    folder = tmp_path / "build"
    package = f"-Dhybrid_DIR={succeeds('config', '--cmake-dir').strip()}"
    subprocess.run(["cmake", "-S", EXAMPLE, "-B", folder, package], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)

    def classify(picture):
        return subprocess.run([folder / "classify_digit", model, picture], capture_output=True, text=True)

    digit = np.zeros((28, 28), "uint8")
    digit[5:8, 6:22] = digit[5:24, 18:22] = 255
    data = mx.nd.array((np.pad(digit, 2)[None, None] / 255 - 0.13) / 0.31)
    net = lenet()
    mx.deploy.compile(net, data, model)
    chances = net(data).softmax().asnumpy()[0]
    ink_on_paper = 255 - digit.repeat(3, 0).repeat(2, 1)
    for name, pixels in {"plain.png": digit, "paper.png": ink_on_paper, "paper.jpg": ink_on_paper}.items():
        cv2.imwrite(str(tmp_path / name), pixels)
        best, _, chance = classify(tmp_path / name).stdout.rstrip(")\n").split()
        assert (int(best), float(chance)) == (chances.argmax(), pytest.approx(chances.max(), abs=0.01))
    result = classify(model)
    assert result.returncode == 1
    assert "cannot read" in result.stderr
