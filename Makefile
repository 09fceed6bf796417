# Each target sets up what it needs in .venv. Choose the interpreter with PYTHON=python3.12.
PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

# Python compiles the modules that get used, which is far quicker than pip compiling them all.
INSTALL := $(VENV)/bin/pip install --quiet --disable-pip-version-check --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint validators

demo: $(VENV)/.installed
	$(VENV)/bin/hotdist run quickstart

# Idle BLAS threads would spin on the core that the other test process needs.
test: export OPENBLAS_THREAD_TIMEOUT := 4
test: $(VENV)/.extra-test
	$(VENV)/bin/python -m pytest --numprocesses 2 --dist worksteal $(PYTEST_ARGS)

lint: $(VENV)/.extra-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy hotdist

# The tools and schemas that check deploy/. Without them, those tests skip.
validators: $(VENV)/.extra-validators

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit("hotdist needs Python 3.11 or later: make PYTHON=python3.11 ..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/pip
	$(INSTALL) .
	@touch $@

$(VENV)/.extra-%: pyproject.toml | $(VENV)/bin/pip
	$(INSTALL) '.[$*]'
	@touch $@ $(VENV)/.installed
