"""What MXNet's modules happen to export, since they import it for their own use."""

import logging
import multiprocessing.pool  # noqa: F401 (old code imports only `multiprocessing`)
import os

import numpy as np

from hybrid.contrib import quantization


def install() -> None:
    names = {"logging": logging, "np": np, "os": os}
    vars(quantization).update(names, __all__=[*quantization.__all__, *names])
