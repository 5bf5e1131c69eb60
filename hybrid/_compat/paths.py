"""MXNet's modules that are no files of ours, by their paths below `mxnet`."""

# Each has its names in one of our modules, which takes its place.
_FILES = {
    "contrib.amp": "amp",
    "gluon.contrib.data": "sampler",
    "image": "detection det",
    "io": "io",
    "optimizer": "optimizer",
}

HOMES = {f"{home}.{file}": home for home, files in _FILES.items() for file in files.split()}
