"""ONNX's recurrent layers and Fourier transforms."""

import numpy as np
import pytest

from hybrid import MXNetError
from onnx_cases import Case, check_dtypes, check_gradients, check_values, floats, ints, reals
from onnx_helpers import agrees, assert_same, loaded, one_node, run

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def recurrent(kind, complete=True, **options):
    sides, width = 1 + (options.get("direction") == "bidirectional"), 5 * GATES[kind]

    def inputs(batch, steps):
        needed = [floats(steps, batch, 3), floats(sides, width, 3) / 3, floats(sides, width, 5) / 3]
        lengths, state = np.arange(batch, dtype="int32")[::-1] * 5 % (steps + 1), floats(sides, batch, 5)
        optional = [floats(sides, 2 * width) / 3, lengths, state, state[..., ::-1], floats(sides, 15) / 3]
        return needed + optional[: 5 if kind == "LSTM" else 3] * complete

    options |= {"hidden_size": 5, "outputs": 2 + (kind == "LSTM")}
    return Case(kind, inputs, options, (0, 1, 2, 3, 5) if complete else (0, 1, 2))


def framed(*parts, **options):
    settings = [ints(3), floats(8), ints(8)]
    return Case("STFT", lambda b, n: [floats(b, 4 * n, *parts), *settings], {"fixed": [1, 2, 3], **options})


CASES = [
    recurrent("RNN", complete=False, opset=9),
    recurrent("RNN", direction="bidirectional", activations=["Relu", "Elu"], activation_alpha=[0.4]),
    recurrent("GRU", direction="reverse", clip=0.8),
    recurrent("GRU", direction="bidirectional", linear_before_reset=1),
    recurrent("LSTM", direction="bidirectional"),
    recurrent("LSTM", input_forget=1, clip=0.8),
    recurrent(
        "LSTM",
        complete=False,
        activations=["HardSigmoid", "Softsign", "ScaledTanh"],
        activation_alpha=[0.3, 0.9],
        activation_beta=[0.4, 1.2],
    ),
    Case("DFT", lambda b, n: [floats(b, n, 3, 2)], {"opset": 17, "inverse": 1}),
    Case("DFT", lambda b, n: [floats(b, 3, n, 1)], {"onesided": 1}),
    Case("DFT", lambda b, n: [floats(b, n, 2)], {"onesided": 1, "inverse": 1}),
    framed(),
    framed(1, onesided=0),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_dtypes_and_gradients(case, tmp_path, compiles):
    check_values(case, tmp_path, compiles)
    check_dtypes(case, tmp_path)
    check_gradients(case, tmp_path)


@pytest.mark.parametrize("case", CASES[4::6], ids=str)
def test_compiled(case, tmp_path):
    agrees(case.model(), tmp_path, case.arrays(2, 6), case.arrays(3, 9), atol=1e-4)


def result(folder, kind, inputs, **options):
    model, given = one_node(kind, inputs, **options)
    return run(loaded(model, folder), given)


def test_the_batch_may_come_first(tmp_path, compiles):
    case = recurrent("LSTM", direction="bidirectional")
    inputs = case.arrays(3, 4)
    every, *last = result(tmp_path, "LSTM", inputs, **case.options)
    swapped = [x.swapaxes(0, 1) if at in (0, 5, 6) else x for at, x in enumerate(inputs)]
    expected = [every.transpose(2, 0, 1, 3), *(x.swapaxes(0, 1) for x in last)]
    assert_same(result(tmp_path, "LSTM", swapped, layout=1, **case.options), expected)


def test_no_steps(tmp_path):
    case = recurrent("GRU", complete=False)
    every, last = run(loaded(case.model(), tmp_path), case.arrays(2, 0))
    assert every.shape == (0, 1, 2, 5) and last.shape == (1, 2, 5) and not last.any()


def parts(numbers):
    return np.stack([numbers.real, numbers.imag], -1)


# With small factors, with one large prime factor, a prime, and with three rounds.
@pytest.mark.parametrize("length", [400, 2 * 263, 1009, 1 << 15])
def test_long_transforms(tmp_path, compiles, length):
    signal = floats(2, length - 3, 1).astype("float64")
    spectrum = parts(np.fft.rfft(signal[..., 0], length))
    assert_same(result(tmp_path, "DFT", [signal, ints(length)], fixed=[1], onesided=1), [spectrum], 0, 1e-10)
    (back,) = result(tmp_path, "DFT", [spectrum, ints(length)], fixed=[1], onesided=1, inverse=1)
    assert_same([back[:, :-3]], [signal], 0, 1e-12)
    assert max(x.size for graph in compiles for node in graph.nodes for x in node.results) < max(64 * length, 300_000)


def test_one_program_serves_long_transforms_up_to_a_power_of_two(tmp_path, compiles):
    block = loaded(one_node("DFT", [floats(1, 1, 2)], named={0: {1: "n"}})[0], tmp_path)
    for length in 600, 777, 1024:
        signal = floats(1, length, 2)
        assert_same(run(block, [signal]), [reals(parts(np.fft.fft(signal @ [1, 1j])))], 0, 1e-4)
    assert len(compiles) == 1


def test_the_first_and_the_last_bin_of_a_real_signal_are_real(tmp_path):
    (found,) = result(tmp_path, "STFT", [floats(1, 60), ints(5), None, ints(20)], fixed=[1, 3])
    assert not found[:, :, [0, -1], 1].any()


def test_mel_weights(tmp_path, compiles):
    model, inputs = one_node("MelWeightMatrix", [ints(80), ints(400), ints(16000), reals(20), reals(7600)])
    agrees(model, tmp_path, inputs)


@pytest.mark.parametrize(
    ("kind", "opset", "expected"),
    [("HannWindow", 17, np.hanning), ("BlackmanWindow", 17, np.blackman), ("HammingWindow", 29, np.hamming)],
)
def test_windows_are_exact_in_float64(tmp_path, compiles, kind, opset, expected):
    found = result(tmp_path, kind, [ints(33)], periodic=0, output_datatype=11, opset=opset)
    assert_same(found, [expected(33)], 0, 1e-14)


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        ([1], {"activations": ["Swish"]}, "no activation 'Swish'"),
        ([1], {"activations": ["ScaledTanh"]}, "needs activation_alpha"),
        ([1], {"direction": "bidirectional"}, "W must have the shape"),
        ([3], {}, "out of bounds"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, lengths, options, message):
    inputs = [floats(2, 1, 3), floats(1, 5, 3), floats(1, 5, 5), None, np.array(lengths, "int32")]
    with pytest.raises((MXNetError, IndexError), match=message):
        result(tmp_path, "RNN", inputs, **options)
