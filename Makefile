PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/has-core
	$(BIN)/pbppl demo

test: .venv/has-test
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@ .venv/has-core
