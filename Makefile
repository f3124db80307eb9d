PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of interpreters, and each would compile the runner again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: example test test-rest test-quick test-all test-generated test-oldest-pytest test-plugins \
    test-queue lint

# One more than there are cores, since many tests wait for a timeout or for another process.
WORKERS := $(shell $(PYTHON) -c "import os; print(os.cpu_count() + 1)")
PYTEST := -m pytest -n $(WORKERS) --dist worksteal

example: .venv/ready
	$(BIN)/python run_tests.py --config trunk --device cpu

REST := tests/worker tests/pytorch tests/devices tests/daily tests/manual \
    $(addprefix tests/diagnosis/, test_bisect.py test_proof.py test_undo.py)
test: .venv/ready
	$(BIN)/python $(PYTEST) -m "not thorough" \
	    $(addprefix --ignore ,$(REST) tests/plugins tests/fleet/server)

test-rest: .venv/ready
	$(BIN)/python $(PYTEST) -m "not thorough" $(REST)

test-quick: .venv/ready
	$(BIN)/python -m pytest -n auto -m quick

test-all: .venv/ready
	$(BIN)/python $(PYTEST)

SUITES ?= 2000
test-generated: .venv/ready
	$(BIN)/python tests/generated.py $(SUITES)

ON_PYTEST_INTERNALS := pytest_internals awkward_names forking isolation pytorch_checkout \
    session habits
test-oldest-pytest: .venv/oldest/ready
	.venv/oldest/bin/python $(PYTEST) -k "not cold" $(ON_PYTEST_INTERNALS:%=tests/*/test_%.py)

test-plugins: .venv/plugins/ready
	PYTHON_WITH_PLUGINS=$(CURDIR)/.venv/plugins/bin/python $(BIN)/python $(PYTEST) tests/plugins

test-queue: .venv/ready
	$(BIN)/python -m pytest -n 4 --dist worksteal tests/fleet/server

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv/ready: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet torch==2.13.0 --editable ".[dev]"
	touch $@

# These have only pytest and plugins of their own, and take all else from .venv.
.venv/oldest/ready: PACKAGES := pytest==7.3.2 pytest-xdist==3.3.1
.venv/plugins/ready: PACKAGES := django hypothesis syrupy $(addprefix pytest-, \
    asyncio benchmark cov django html mock order randomly rerunfailures split timeout xdist)
.venv/%/ready: .venv/ready
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(PACKAGES)
	$(BIN)/python -c "import site; print(*site.getsitepackages())" \
	    > "$$($(@D)/bin/python -c 'import site; print(*site.getsitepackages())')/rest.pth"
	touch $@
