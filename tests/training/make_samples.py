"""Writes a checkpoint and a trainer's states in the present format. Run it once for each new format, from tests/."""

from pathlib import Path

import hybrid as mx
from hybrid._formats import archive
from training_helpers import batch, make_net, train

if __name__ == "__main__":
    stem = Path(__file__).with_name(f"format{archive.VERSION}")
    if stem.with_suffix(".checkpoint").exists():
        raise SystemExit(f"{stem}.checkpoint stands for files that users hold, and must not change")
    net = make_net(noisy=True)
    schedule = mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.001)
    trainer = mx.gluon.Trainer(net.collect_params(), "adam", {"lr_scheduler": schedule})
    train(net, trainer, range(3))
    net.hybridize()
    for size in 6, 11:
        net(batch(0, size)[0])
    trainer.save_states(stem.with_suffix(".states"))
    outputs = net(batch(0)[0]).asnumpy()
    # The weights after one more step, which need all of the saved state, the random one included.
    mx.checkpoint.save(stem.with_suffix(".checkpoint"), net, trainer)
    resumed = train(net, trainer, [3])
    mx.checkpoint.load(stem.with_suffix(".checkpoint"), net, trainer)
    mx.checkpoint.save(stem.with_suffix(".checkpoint"), net, trainer, epoch=3, outputs=outputs, resumed=resumed)
