PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
TYPED ?= build/typed
PARALLEL ?= --numprocesses auto --maxprocesses 4 --dist loadgroup --no-loadscope-reorder

.PHONY: demo test quick broker faults lint types

demo: $(VENV)/.installed
	$(BIN)/toprecs demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest $(PARALLEL)

quick: $(VENV)/.installed-dev
	$(BIN)/pytest $(PARALLEL) -m "not system"

broker: $(VENV)/.installed-broker
	$(BIN)/python tests/support/broker.py

faults: $(VENV)/.installed-dev
	LONG_FAULTS=200 $(BIN)/python -m pytest tests/system/test_faults.py --junitxml build/faults.xml
	$(BIN)/python -m benchmarks.faults build/faults.xml

lint: $(VENV)/.installed-dev types
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	PYTHONPATH=$(TYPED) $(BIN)/lint-imports --no-cache

# Checkers cannot follow setuptools' folder mapping, so they get the package as it installs.
types:
	rm -rf $(TYPED)/toprecs && mkdir -p $(TYPED) && cp -Rp app $(TYPED)/toprecs
	cp -Rp consumers ranking state stream topk $(TYPED)/toprecs
	MYPYPATH=$(TYPED) $(BIN)/mypy --cache-dir $(TYPED)/cache -p toprecs

$(VENV)/.installed: pyproject.toml
	@echo "Installing toprecs into $(VENV); this takes a minute."
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -e .
	@touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	@echo "Installing the $* tools."
	$(BIN)/pip install --quiet -e ".[$*]"
	@touch $@
