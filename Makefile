PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-cuda-offline lint docs bench stubs

demo: .venv/installed-demo
	$(BIN)/python -m tensorlite demo $(ARGS)

test: .venv/installed-test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 $(ARGS)

test-cuda-offline: .venv/installed-test-cuda-offline
	PYTHONPATH=tests/gpu $(BIN)/python -m pytest -q -n auto --maxprocesses 4 -p stand_in $(or $(ARGS),tests/gpu)

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-docs
	$(BIN)/python docs/run_examples.py
	$(BIN)/sphinx-build -q -E -W --keep-going docs build/docs

bench: .venv/installed-test
	$(BIN)/python benchmarks/compare.py $(ARGS)

stubs: .venv/installed-lint
	$(BIN)/python -m tensorlite._commands.stubs > .venv/api.pyi && mv .venv/api.pyi tensorlite/_api.pyi

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
