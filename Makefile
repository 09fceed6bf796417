# Each target sets up what it needs in .venv. Choose the interpreter with PYTHON=python3.12.
PYTHON ?= python3
VENV := .venv
LOWEST := .venv-lowest
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)

# Python compiles the modules that get used, which is far quicker than pip compiling them all.
PIP_INSTALL := pip install --quiet --disable-pip-version-check --no-compile
INSTALL := $(VENV)/bin/$(PIP_INSTALL) --editable
unexport PYTHONDONTWRITEBYTECODE

# Idle BLAS threads would spin on the core that the other test process needs.
PYTEST := OPENBLAS_THREAD_TIMEOUT=4 $(VENV)/bin/python -m pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-slow test-bounds test-lowest lint validators

demo: $(VENV)/.installed
	$(VENV)/bin/hotdist run quickstart

test: $(VENV)/.extra-test
	$(PYTEST) $(PYTEST_ARGS)

test-slow: $(VENV)/.extra-test
	$(PYTEST) -m slow $(PYTEST_ARGS)

# Numba's cache does not tell checked code from unchecked, so this gets a cache of its own.
test-bounds: $(VENV)/.extra-test
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(CURDIR)/$(VENV)/numba-bounds \
		$(PYTEST) -m 'kernels and not slow' $(PYTEST_ARGS)

# The quickstart, installed as a user would, with the lowest versions that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -n '/^dependencies/,/^]/s/^ *"\(.*\)>=\([^,"]*\).*/\1==\2/p' pyproject.toml >$(LOWEST)/pins.txt
	$(LOWEST)/bin/$(PIP_INSTALL) --requirement $(LOWEST)/pins.txt .
	cd $(LOWEST) && bin/hotdist run quickstart --cache cache --set report=true

lint: $(VENV)/.extra-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy hotdist
	$(VENV)/bin/lint-imports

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
