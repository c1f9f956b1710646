PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
READY := $(VENV)/.ready

.PHONY: setup demo lab test test-real test-gpu lint data notebooks

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/trtlab demo

lab: $(READY)
	$(BIN)/trtlab lab

test: $(READY)
	$(BIN)/python -m pytest -n 2

test-real: $(READY)
	$(BIN)/python -m pytest -m "real and not gpu"

test-gpu: $(READY)
	$(BIN)/python -m pytest -m gpu

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

data: $(READY)
	$(BIN)/python tools/make_data.py
	$(BIN)/python tools/make_rule_table.py

notebooks: $(READY)
	$(BIN)/python tools/refresh_notebooks.py
