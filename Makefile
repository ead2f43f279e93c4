PYTHON ?= python3
BIN := .venv/bin
LIBRARIES := build/libraries

.PHONY: demo test test-cuda-offline test-libraries lint docs bench stubs

demo: .venv/installed-demo
	$(BIN)/python -m tensorlite demo $(ARGS)

test: .venv/installed-test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 $(ARGS)

test-cuda-offline: .venv/installed-test-cuda-offline
	PYTHONPATH=tests/gpu $(BIN)/python -m pytest -q -n auto --maxprocesses 4 -p stand_in $(or $(ARGS),tests/gpu)

test-libraries: $(LIBRARIES)/installed
	$(LIBRARIES)/bin/python -m pytest -q -n auto --maxprocesses 2 --dist loadfile tests/libraries $(ARGS)
	PYTHONPATH=$(abspath $(LIBRARIES))/transformers-4 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
		$(LIBRARIES)/bin/python -m pytest -q tests/libraries/test_transformers.py

lint: .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed-docs
	$(BIN)/python docs/run_examples.py
	$(BIN)/sphinx-build -q -E -W --keep-going docs build/docs

bench: .venv/installed-bench
	$(BIN)/python benchmarks/compare.py $(ARGS)

stubs: .venv/installed-lint
	$(BIN)/python -m tensorlite._commands.stubs > .venv/api.pyi && mv .venv/api.pyi tensorlite/_api.pyi

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@

# An environment without PyTorch, made as a user makes one. The older transformers is in a folder of its own.
$(LIBRARIES)/installed: PIP = $(LIBRARIES)/bin/python -m pip install --quiet --disable-pip-version-check
$(LIBRARIES)/installed: pyproject.toml tests/libraries/requirements.txt $(wildcard tensorlite/_commands/run/path/torch.*)
	$(PYTHON) -m venv --clear $(LIBRARIES)
	$(PIP) --editable ".[test-libraries]"
	$(LIBRARIES)/bin/python -m tensorlite install-as-torch
	$(PIP) --requirement tests/libraries/requirements.txt
	$(PIP) --no-deps --target $(LIBRARIES)/transformers-4 transformers==4.57.6 huggingface_hub==0.36.2 tokenizers==0.22.2
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
