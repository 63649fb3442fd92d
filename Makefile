PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo demo-full test test-core test-engine test-quick lint wheel-check floors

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
	$(BIN)/pytest -m "not engine"

test-engine: install
	$(BIN)/pytest -m engine

test-quick: install
	$(BIN)/pytest -m "not slow and not engine"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check: install
	bash .ci/check-install

floors:
	PYTHON=$(PYTHON) bash .ci/check-floors
