"""MXNet's interface for training and running symbols. Also known as `mod`."""

from hybrid._base.publishing import publish
from hybrid.module._base import BaseModule
from hybrid.module._bucketing import BucketingModule
from hybrid.module._module import Module
from hybrid.module._python import PythonLossModule, PythonModule
from hybrid.module._sequential import SequentialModule

__all__ = ["BaseModule", "BucketingModule", "Module", "PythonLossModule", "PythonModule", "SequentialModule"]
publish(globals())
