"""What `mx.np` needs beyond NumPy: the operators of networks, contexts, files and the mode. Also known as `npx`."""

from hybrid._array.creation import waitall
from hybrid._base.publishing import publish
from hybrid._numpy.namespace import populate
from hybrid._numpy.saving import load, save
from hybrid.context import Context, cpu, cpu_pinned, current_context, gpu, num_gpus
from hybrid.numpy_extension import image, random
from hybrid.numpy_extension._functions import arange_like, constraint_check, gelu, nonzero, reshape, rotary_embedding
from hybrid.numpy_extension.random import seed
from hybrid.util import is_np_array, is_np_shape, reset_np, set_np

_SAME_NAMES = "batch_dot broadcast_like gather_nd one_hot pick reshape_like shape_array slice topk"
_TWINS = "activation erf erfinv gamma gammaln leaky_relu log_softmax relu sigmoid smooth_l1 softmax"
_OPERATORS = {
    **{name: name for name in _SAME_NAMES.split()},
    **{name: f"_npx_{name}" for name in _TWINS.split()},
    "attention": "_contrib_attention",
    "batch_flatten": "Flatten",
    "batch_norm": "BatchNorm",
    "cast": "Cast",
    "convolution": "Convolution",
    "deconvolution": "Deconvolution",
    "dropout": "Dropout",
    "embedding": "Embedding",
    "fully_connected": "FullyConnected",
    "gelu_tanh": "_contrib_gelu_tanh",
    "group_norm": "_contrib_GroupNormPerChannel",  # as in MXNet 2.0
    "instance_norm": "InstanceNorm",
    "layer_norm": "LayerNorm",
    "multibox_detection": "_contrib_MultiBoxDetection",
    "multibox_prior": "_contrib_MultiBoxPrior",
    "multibox_target": "_contrib_MultiBoxTarget",
    "pooling": "Pooling",
    "rms_norm": "_contrib_RMSNorm",
    "rnn": "RNN",
    "roi_pooling": "ROIPooling",
    "sequence_mask": "SequenceMask",
}

__all__ = [
    "Context",
    "arange_like",
    "constraint_check",
    "cpu",
    "cpu_pinned",
    "current_context",
    "gelu",
    "gpu",
    "image",
    "is_np_array",
    "is_np_shape",
    "load",
    "nonzero",
    "num_gpus",
    "random",
    "reset_np",
    "reshape",
    "rotary_embedding",
    "save",
    "seed",
    "set_np",
]
publish(globals())
__all__ += ["waitall"]  # whose home is `nd`
__all__[:], __getattr__, __dir__ = populate(globals(), _OPERATORS)
