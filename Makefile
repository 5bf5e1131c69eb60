# `make demo` and `make test` set up .venv by themselves. To use an environment of your own: make BIN=path/to/bin test
PYTHON ?= python3
BIN ?= .venv/bin
NATIVE_SOURCES := cpp/CMakeLists.txt $(wildcard cpp/src/* cpp/python/* cpp/include/hybrid/*)

.PHONY: setup demo test fuzz lint bench

setup: $(if $(filter .venv/bin,$(BIN)),.venv/installed)

.venv/installed: pyproject.toml $(NATIVE_SOURCES)
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --editable '.[dev]'
	.venv/bin/python -m compileall -q hybrid ir codegen tools  # as an install that is not editable does
	touch $@

demo: setup
	$(BIN)/python examples/train_lenet.py

test: setup
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

FIRST ?= 0
SEEDS ?= 1000
fuzz: setup
	PYTHONPATH=tests $(BIN)/python -m random_programs --first $(FIRST) --seeds $(SEEDS) $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

PEERS ?= $(BIN)/python
bench: setup
	$(BIN)/python benchmarks/real_models.py --python $(PEERS)
	$(BIN)/python benchmarks/compare.py --python $(PEERS) $(ARGS)
	$(BIN)/python benchmarks/varying.py

include cpp/rules.mk
