"""MXNet's modules that are no files of ours, by their paths below `mxnet`."""

# Files of MXNet's packages whose names we keep in the package itself, which takes their place.
_FILES = {
    "contrib.amp": "amp",
    "gluon.contrib.data": "sampler",
    "image": "detection det",
    "io": "io",
    "module": "base_module bucketing_module module python_module sequential_module",
    "numpy": "multiarray",
    "numpy_extension": "utils",
    "optimizer": "optimizer",
}

# For each path, the module that takes its place. A package comes before its files.
HOMES = {f"{home}.{file}": home for home, files in _FILES.items() for file in files.split()} | {
    "ndarray.numpy": "numpy",
    "ndarray.numpy.linalg": "numpy.linalg",
    "ndarray.numpy.random": "numpy.random",
    "ndarray.numpy_extension": "numpy_extension",
    "np_symbol": "symbol.numpy",
}
