"""ImageNet classifiers, under the parameter names of MXNet's published weights.

The weights expect RGB in [0, 1], less the mean (0.485, 0.456, 0.406), over the deviation (0.229, 0.224, 0.225).
"""

from typing import Any

from hybrid.gluon.model_zoo.model_store import _model_sha1
from hybrid.gluon.model_zoo.vision import densenet, inception, mobilenet, resnet, squeezenet, vgg
from hybrid.gluon.model_zoo.vision._parts import Classifier, look_up
from hybrid.gluon.model_zoo.vision.alexnet import AlexNet, alexnet
from hybrid.gluon.model_zoo.vision.densenet import *  # noqa: F403
from hybrid.gluon.model_zoo.vision.inception import *  # noqa: F403
from hybrid.gluon.model_zoo.vision.mobilenet import *  # noqa: F403
from hybrid.gluon.model_zoo.vision.resnet import *  # noqa: F403
from hybrid.gluon.model_zoo.vision.squeezenet import *  # noqa: F403
from hybrid.gluon.model_zoo.vision.vgg import *  # noqa: F403

__all__ = ["AlexNet", "alexnet", "get_model"]
__all__ += densenet.__all__
__all__ += inception.__all__
__all__ += mobilenet.__all__
__all__ += resnet.__all__
__all__ += squeezenet.__all__
__all__ += vgg.__all__

# A model's function is its published name as an identifier: `mobilenetv2_0.5` is built by `mobilenet_v2_0_5`.
_MODELS = {
    name: globals()[name.replace(".", "_").replace("netv2", "net_v2").replace("v3", "_v3")] for name in _model_sha1
}


def get_model(name: str, **kwargs: Any) -> Classifier:
    """The model with a published name such as `resnet50_v1` or `mobilenet0.25`, built with these arguments."""
    net: Classifier = look_up(_MODELS, "name", name.lower())(**kwargs)
    return net
