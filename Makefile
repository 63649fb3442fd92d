PYTHON ?= python3
BIN := .venv/bin
# Bytecode is kept, or each process that a test starts would compile the package again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest
# A process for each core, on one thread each. A file stays in one process, where its tests share their fits.
PARALLEL_PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 \
	$(PYTEST) --numprocesses auto --maxprocesses 6 --dist loadfile

.PHONY: install demo demo-full test test-core test-engine test-quick lint wheel-check ends-check floors

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/diwift demo

demo-full: install
	$(BIN)/diwift demo --full

test: test-core test-engine

test-core: install
	$(PARALLEL_PYTEST) -m "not engine"

test-engine: install
	$(PYTEST) -m engine

test-quick: install
	$(PARALLEL_PYTEST) -m "not slow and not engine"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check: install
	bash .ci/check-install

ends-check: install
	bash .ci/check-ends

floors:
	PYTHON=$(PYTHON) bash .ci/check-floors
