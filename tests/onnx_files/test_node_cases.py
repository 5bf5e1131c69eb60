"""ONNX's own cases for its operators. Each passes, or is refused by name when it is loaded.

They are interpreted, since compiling them all takes minutes. A sample is compiled too.
"""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from hybrid import MXNetError
from onnx_helpers import assert_same, loaded, run

# Their expected values are one generator's random numbers.
RANDOM = "bernoulli|random|training_dropout(?!_zero)"
# These expect the rounding of NumPy's own steps.
TOO_EXACT = "dft_inverse|attention_4d_causal_fp16_expanded"


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in load_model_tests(kind="node") if not re.search(f"{RANDOM}|{TOO_EXACT}", case.name)]


def passes(case, folder):
    """False if it is refused."""
    try:
        block = loaded(case.model, folder)
    except MXNetError as error:
        assert "not supported" in str(error), case.name
        return False
    inputs, outputs = (
        [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in side]
        for side in case.data_sets[0]
    )
    try:
        assert_same(run(block, inputs), outputs, case.rtol, case.atol)
    except Exception as error:
        error.add_note(case.name)
        raise
    return True


def test_onnxs_cases_pass_or_are_refused(cases, compiles, tmp_path, monkeypatch):
    # An expanded case spells out the body that the plain case runs through, or one that is not used.
    plain = [case for case in cases if "_expanded" not in case.name]
    assert sum(passes(case, tmp_path) for case in plain) >= 1250
    monkeypatch.undo()
    assert sum(passes(case, tmp_path) for case in cases[::40]) >= 40
