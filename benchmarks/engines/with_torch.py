"""Runs a case in PyTorch, or exports it from there to ONNX Runtime or OpenVINO."""

import functools
import io
from collections.abc import Callable
from typing import Any

import cases
import numpy as np
import torch
from torch import nn


class _Combined(nn.Module):
    """Applies `function` to the input and to any inner modules."""

    def __init__(self, function: Callable[..., torch.Tensor], *inner: nn.Module) -> None:
        super().__init__()
        self.function, self.inner = function, nn.ModuleList(inner)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(x, *self.inner)


def _attend(heads: int, size: int, x: torch.Tensor) -> torch.Tensor:
    query, key, value = x.reshape(1, -1, 3 * heads, size).transpose(1, 2).chunk(3, 1)
    return nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).reshape(-1, heads * size)


def _build(layers: list[cases.Layer]) -> nn.Module:
    makers: dict[str, Callable[..., nn.Module]] = {
        "conv": lambda i, o, size, stride, pad, g: nn.Conv2d(i, o, size, stride, pad, groups=g, bias=False),
        "dense": nn.Linear,
        "batch_norm": nn.BatchNorm2d,
        "layer_norm": nn.LayerNorm,
        "lstm": lambda size, depth: _Combined(lambda x, lstm: lstm(x)[0], nn.LSTM(size, size, depth)),
        "last": lambda: _Combined(lambda x: x[-1]),
        "relu": lambda: nn.ReLU(inplace=True),
        "gelu": nn.GELU,
        "pool": nn.MaxPool2d,
        "mean": lambda: nn.AdaptiveAvgPool2d(1),
        "flatten": nn.Flatten,
        "sum": lambda *branches: _Combined(lambda x, first, second: first(x) + second(x), *map(_build, branches)),
        "attention": lambda heads, size: _Combined(functools.partial(_attend, heads, size)),
    }
    return nn.Sequential(*(makers[kind](*arguments) for kind, *arguments in layers))


def _exported(
    engine: str, net: nn.Module, data: np.ndarray, varying: tuple[int, ...], threads: int
) -> Callable[..., np.ndarray]:
    model = io.BytesIO()
    names = {"data": {axis: f"axis{axis}" for axis in varying}}
    torch.onnx.export(
        net, (torch.from_numpy(data),), model, input_names=["data"], dynamic_axes=names, opset_version=20, dynamo=False
    )
    runtime: Any = __import__(engine)
    if engine == "openvino":
        core, settings = runtime.Core(), {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
        request = core.compile_model(core.read_model(model.getvalue()), "CPU", settings).create_infer_request()
        return lambda data, _: request.infer({"data": data}, share_inputs=True, share_outputs=True)[0]
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    session = runtime.InferenceSession(model.getvalue(), options)
    return lambda data, _: session.run(None, {"data": data})[0]


def load(engine: str, case: cases.Case, threads: int) -> Callable[[], np.ndarray]:
    net: Any = _build(case.layers).train(case.trains)
    state = {name: value for name, value in net.state_dict().items() if not name.endswith("batches_tracked")}
    for number, (name, value) in enumerate(state.items()):
        value.numpy()[...] = cases.weights(number, name, tuple(value.shape))
    torch.set_grad_enabled(case.trains)
    arrays = cases.inputs(case)
    if not engine.startswith("torch"):
        return cases.one_pass(_exported(engine, net, arrays[0][0], case.varying, threads), arrays)
    calls = [list(map(torch.from_numpy, call)) for call in arrays]
    if len(case.shape) == 4:  # the faster layout for PyTorch's convolutions
        net = net.to(memory_format=torch.channels_last)
        calls = [[data.to(memory_format=torch.channels_last), labels] for data, labels in calls]
    net = torch.compile(net) if engine == "torch-compile" else net
    if not case.trains:
        return cases.one_pass(lambda data, _: net(data).numpy(), calls)
    descent = torch.optim.SGD(net.parameters(), lr=cases.LEARNING_RATE, momentum=cases.MOMENTUM, fused=True)

    def step(data: torch.Tensor, labels: torch.Tensor) -> np.ndarray:
        losses = nn.functional.cross_entropy(net(data), labels, reduction="none")
        losses.mean().backward()
        descent.step()
        descent.zero_grad()
        return losses.detach().numpy()

    return cases.one_pass(step, calls)
