"""Rewrites mxnet_facts.json. Run it with a Python that has MXNet 1.9.1."""

import json
import sys
from pathlib import Path

import mxnet

sys.path.insert(0, str(Path(__file__).parents[1]))
import layer_cases

facts = {
    "zoo": {name: layer_cases.architecture(mxnet, name) for name in mxnet.gluon.model_zoo.model_store._model_sha1},
    "logits": {name: layer_cases.logits(mxnet, name) for name in layer_cases.SMALL_MODELS},
    "blocks": {text: layer_cases.describe(mxnet, text) for text in layer_cases.BLOCKS},
}
rows = (
    f' "{section}": {{\n' + ",\n".join(f"  {json.dumps(key)}: {json.dumps(row)}" for key, row in table.items()) + "\n }"
    for section, table in facts.items()
)
Path(__file__).with_name("mxnet_facts.json").write_text("{\n" + ",\n".join(rows) + "\n}\n", encoding="utf-8")
