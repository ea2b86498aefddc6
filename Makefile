PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
TYPED ?= build/typed

.PHONY: demo test lint types

demo: $(VENV)/.installed
	$(BIN)/toprecs demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest

lint: $(VENV)/.installed-dev types
	$(BIN)/ruff check
	$(BIN)/ruff format --check

# Checkers cannot follow setuptools' folder mapping, so they get the package as it installs.
types:
	rm -rf $(TYPED)/toprecs && mkdir -p $(TYPED) && cp -Rp app $(TYPED)/toprecs
	cp -Rp consumers ranking state stream topk $(TYPED)/toprecs
	MYPYPATH=$(TYPED) $(BIN)/mypy --cache-dir $(TYPED)/cache -p toprecs

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet -e ".[dev]"
	touch $@
