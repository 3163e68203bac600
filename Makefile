PINNED_PYTHON := python$(shell cat .python-version)
# It is run, not just looked up, since a pyenv shim may exist without its interpreter.
PYTHON ?= $(shell $(PINNED_PYTHON) -c '' 2>/dev/null && echo $(PINNED_PYTHON) || echo python3)
# One more than two cores have, since many tests wait on a timer or a scheduler.
WORKERS ?= 3
BIN := .venv/bin
SNAKEFILES := Snakefile workflow/rules
INSTALL := $(BIN)/python -m pip install --quiet --progress-bar on --disable-pip-version-check

.PHONY: run test test-fast lint format benchmark

# $(value) keeps make from expanding a `$` in a path.
run: .venv/installed
	@$(BIN)/albumevents run --brief $(value ARGS)

test: lint
	$(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder --durations 12 $(value ARGS)

test-fast: .venv/installed-dev
	$(BIN)/pytest -q -n logical --maxprocesses 4 -m "not slow" $(value ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/snakefmt --check $(SNAKEFILES)

format: .venv/installed-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/snakefmt $(SNAKEFILES)

benchmark: .venv/installed-dev
	$(BIN)/python benchmarks/extraction.py $(value ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	@echo 'Installing albumevents[research] into .venv, once.'
	@$(INSTALL) --editable '.[research]'
	@$(BIN)/python -m compileall -q src
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	@echo 'Installing albumevents[dev] into .venv, once.'
	@$(INSTALL) --editable '.[dev]'
	@$(BIN)/python -m compileall -q src
	@touch .venv/installed $@
