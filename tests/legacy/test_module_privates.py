"""What MXNet's examples reach for inside a Module, under the alias."""

import subprocess
import sys
from pathlib import Path

SCRIPT = """
import hybrid.compat, pytest
hybrid.compat.install()
from module_helpers import *
from mxnet.module.base_module import BaseModule
from mxnet.module.module import Module

module = Module(classifier())
module._arg_params, module._aux_params, module.params_initialized = start(), {}, True
module.bind(batches().provide_data, batches().provide_label)
module.init_optimizer(optimizer_params=SETTINGS)
module._optimizer.rescale_grad *= 2
for batch in batches():
    module.forward_backward(batch)
    for (grad,) in module._exec_group.grad_arrays:
        grad /= 2
    module.update()
assert_params(module._arg_params, descended(EPOCH))

seen = []
def peek(event):
    seen.append(event.locals["self"]._exec_group.grad_arrays[0][0].asnumpy().any())
with pytest.warns(UserWarning, match="stored no gradients"):
    assert_params(fitted(Module(classifier()), num_epoch=1, batch_end_callback=peek), descended(EPOCH))
assert seen == [False, True, True]
"""


def test_a_script_changes_the_gradients_and_the_optimizer():
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
