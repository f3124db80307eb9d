PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of interpreters, and each would compile the runner again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: example test test-quick test-extra lint

# One more than there are cores, since many tests wait for a timeout or for another process.
WORKERS := $(shell $(PYTHON) -c "import os; print(os.cpu_count() + 1)")
PYTEST := -m pytest -n $(WORKERS) --dist worksteal

NEEDS_MORE := needs_actionlint or needs_browser or needs_compiler or needs_plugins or needs_server
ON_PYTEST_INTERNALS := pytest_internals awkward_names forking isolation pytorch_checkout \
    session habits

example: .venv/ready
	$(BIN)/python run_tests.py --config trunk --device cpu

test: .venv/ready
	$(BIN)/python $(PYTEST) -m "not ($(NEEDS_MORE))"

test-quick: .venv/ready
	$(BIN)/python -m pytest -n auto -m quick

# The tests that need a further program or environment, and some again under the oldest pytest.
test-extra: .venv/plugins/ready .venv/oldest/ready
	PYTHON_WITH_PLUGINS=$(CURDIR)/.venv/plugins/bin/python $(BIN)/python $(PYTEST) -m "$(NEEDS_MORE)"
	.venv/oldest/bin/python $(PYTEST) -k "not cold" $(ON_PYTEST_INTERNALS:%=tests/*/test_%.py)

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
