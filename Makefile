PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-quick lint wheel-check

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/diwift demo

test: install
	$(BIN)/pytest

test-quick: install
	$(BIN)/pytest -m "not slow and not engine"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel-check: install
	bash .ci/check-install
