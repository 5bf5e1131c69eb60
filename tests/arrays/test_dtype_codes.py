import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from hybrid._formats import dtype_codes
from hybrid_ir import DTYPES


@pytest.mark.parametrize("file_format", ["params", "symbol", "model", "safetensors", "idx"])
def test_no_code_stands_for_two_dtypes(file_format):
    codes = [code for row in dtype_codes.ENCODINGS if (code := getattr(row, file_format)) is not None]
    assert len(codes) == len(set(codes))


@pytest.mark.parametrize("file_format", ["params", "symbol", "model", "safetensors"])
def test_every_dtype_of_an_array_can_be_written(file_format):
    assert set(DTYPES) <= dtype_codes.writable(file_format).keys()


def test_the_codes_of_compiled_models_are_those_of_the_c_header():
    header = (Path(__file__).parents[2] / "cpp/include/hybrid/c_api.h").read_text()
    listed = re.findall(r"HYBRID_(\w+) = (\d+)", header.partition("enum hybrid_dtype")[2].partition("}")[0])
    assert {np.dtype(name.lower()): int(code) for name, code in listed} == dtype_codes.writable("model")


def test_the_codes_of_safetensors_are_those_of_its_library():
    for dtype, code in dtype_codes.writable("safetensors").items():
        ((_, tensor),) = safetensors.deserialize(safetensors.numpy.save({"x": np.zeros(1, dtype)}))
        assert tensor["dtype"] == code
