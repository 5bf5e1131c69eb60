import json
import struct
import zlib
from pathlib import Path

from hypothesis import given

from fuzzing import damaged, edited, json_values, result_or_refusal, seeded
from hybrid import checkpoint, gluon
from hybrid._array import trees
from hybrid.optimizer._builtin import _leaves
from training_helpers import batch, make_net, weights

SAMPLE = (Path(__file__).parents[1] / "training" / "format2.checkpoint").read_bytes()
END = 24 + struct.unpack_from("<Q", SAMPLE, 16)[0]
WORDS = ["dict", "tuple", "ndarray", "numpy", "scalar", "bytes", "update", "float32", "int32", "lr", "PolyScheduler"]


def with_index(index):
    """The checksum is made right, or nothing behind it would be reached."""
    text = json.dumps(index).encode()
    return SAMPLE[:12] + struct.pack("<IQ", zlib.crc32(text + SAMPLE[END:]), len(text)) + text + SAMPLE[END:]


@seeded(300)
@given(damaged(SAMPLE) | edited(json.loads(SAMPLE[24:END]), json_values(WORDS)).map(with_index))
def test_a_checkpoint_loads_whole_or_not_at_all(tmp_path, content):
    path, net, loaded = tmp_path / "fuzzed", make_net(noisy=True), None
    path.write_bytes(content)
    trainer = gluon.Trainer(net.collect_params(), "adam")
    net(batch(0)[0])
    before = weights(net)
    with result_or_refusal("fuzzed"):
        trees.contents(path)
        loaded = checkpoint.load(path, net, trainer)
    if loaded is None:
        assert (weights(net) == before).all() and trainer.optimizer.num_update == 0
    else:
        shapes = {parameter.shape for parameter in net.collect_params().values()}
        assert all(array.shape in shapes for array in _leaves(list(trainer._updaters[0].states.values())))
