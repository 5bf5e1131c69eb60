"""Damaged shards and indexes load, or are refused by name."""

import json

import numpy as np
import safetensors.numpy
from hypothesis import given

from fuzzing import damaged, edited, json_values, result_or_refusal, seeded
from hybrid.gluon import nn, weights

SHARD = safetensors.numpy.save({"weight": np.ones((2, 3), "float16"), "bias": np.ones(2, "float32")})
INDEX = {"metadata": {"total_size": 20}, "weight_map": {"weight": "a.safetensors", "bias": "a.safetensors"}}


def load(folder, index, shard):
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "a.safetensors").write_bytes(shard)
    with result_or_refusal(folder.name):
        weights.load(nn.Dense(2), folder)


@seeded(60)
@given(shard=damaged(SHARD))
def test_a_damaged_shard(tmp_path, shard):
    load(tmp_path, INDEX, shard)


@seeded(60)
@given(
    index=edited(INDEX, json_values(["weight", "weight_map", "a.safetensors", ".", "", "a.safetensors/b", "x" * 300]))
)
def test_an_edited_index(tmp_path, index):
    load(tmp_path, index, SHARD)
