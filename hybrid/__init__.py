"""Gluon on a compiler. Use it as MXNet: `import hybrid as mx`."""

from hybrid_ir import collector as _collector

with _collector.paused():
    from hybrid import (
        attribute,
        autograd,
        base,
        callback,
        checkpoint,
        context,
        contrib,
        deploy,
        engine,
        executor,
        gluon,
        image,
        initializer,
        io,
        kvstore,
        log,
        lr_scheduler,
        metric,
        model,
        module,
        monitor,
        name,
        ndarray,
        numpy,
        numpy_extension,
        onnx,
        operator,
        optimizer,
        pickles,
        profiler,
        random,
        recordio,
        registry,
        rnn,
        runtime,
        symbol,
        test_utils,
        util,
        visualization,
    )
    from hybrid import image as img
    from hybrid import initializer as init
    from hybrid import kvstore as kv
    from hybrid import module as mod
    from hybrid import monitor as mon
    from hybrid import ndarray as nd
    from hybrid import numpy as np
    from hybrid import numpy_extension as npx
    from hybrid import random as rnd
    from hybrid import symbol as sym
    from hybrid import visualization as viz
    from hybrid._base.publishing import publish as _publish
    from hybrid._inspect.introspect import explain, profile
    from hybrid._inspect.verify import verify
    from hybrid.attribute import AttrScope
    from hybrid.base import MXNetError
    from hybrid.context import Context, cpu, cpu_pinned, current_context, gpu
    from hybrid.gluon._optimize import optimize
    from hybrid.util import (
        is_np_array,
        is_np_shape,
        np_array,
        np_shape,
        set_np_shape,
        use_np,
        use_np_array,
        use_np_shape,
    )

__version__ = "0.1.0"

__all__ = [
    "AttrScope",
    "Context",
    "MXNetError",
    "attribute",
    "autograd",
    "base",
    "callback",
    "checkpoint",
    "context",
    "contrib",
    "cpu",
    "cpu_pinned",
    "current_context",
    "deploy",
    "engine",
    "executor",
    "explain",
    "gluon",
    "gpu",
    "image",
    "img",
    "init",
    "initializer",
    "io",
    "is_np_array",
    "is_np_shape",
    "kv",
    "kvstore",
    "log",
    "lr_scheduler",
    "metric",
    "mod",
    "model",
    "module",
    "mon",
    "monitor",
    "name",
    "nd",
    "ndarray",
    "np",
    "np_array",
    "np_shape",
    "npx",
    "numpy",
    "numpy_extension",
    "onnx",
    "operator",
    "optimize",
    "optimizer",
    "pickles",
    "profile",
    "profiler",
    "random",
    "recordio",
    "registry",
    "rnd",
    "rnn",
    "runtime",
    "set_np_shape",
    "sym",
    "symbol",
    "test_utils",
    "use_np",
    "use_np_array",
    "use_np_shape",
    "util",
    "verify",
    "visualization",
    "viz",
]
_publish(globals())
