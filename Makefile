PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of interpreters, and each would compile the runner again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: example test test-quick test-all test-generated test-oldest-pytest test-plugins test-queue \
    test-bisect test-devices test-daily test-pytorch test-worker test-manual lint

example: .venv/ready
	$(BIN)/python run_tests.py --config trunk --device cpu

OF_BISECT := tests/diagnosis/test_bisect.py tests/diagnosis/test_proof.py \
    tests/diagnosis/test_undo.py
test: .venv/ready
	$(BIN)/python -m pytest -n auto --dist worksteal -m "not thorough" --ignore tests/plugins \
	    --ignore tests/fleet/server --ignore tests/devices --ignore tests/daily \
	    --ignore tests/pytorch --ignore tests/worker --ignore tests/manual $(OF_BISECT:%=--ignore %)

test-quick: .venv/ready
	$(BIN)/python -m pytest -n auto -m quick

test-all: .venv/ready
	$(BIN)/python -m pytest -n auto

SUITES ?= 2000
test-generated: .venv/ready
	$(BIN)/python tests/generated.py $(SUITES)

ON_PYTEST_INTERNALS := pytest_internals awkward_names forking isolation pytorch_checkout \
    session habits
test-oldest-pytest: .venv/oldest/ready
	.venv/oldest/bin/python -m pytest -n auto -k "not cold" $(ON_PYTEST_INTERNALS:%=tests/*/test_%.py)

test-plugins: .venv/plugins/ready
	PYTHON_WITH_PLUGINS=$(CURDIR)/.venv/plugins/bin/python $(BIN)/python -m pytest -n auto tests/plugins

test-bisect: .venv/ready
	$(BIN)/python -m pytest -n auto --dist worksteal $(OF_BISECT)

test-devices: .venv/ready
	$(BIN)/python -m pytest -n auto --dist worksteal tests/devices

test-daily: .venv/ready
	$(BIN)/python -m pytest -n auto --dist worksteal tests/daily

test-pytorch: .venv/ready
	$(BIN)/python -m pytest -n auto --dist worksteal -m "not thorough" tests/pytorch

test-worker: .venv/ready
	$(BIN)/python -m pytest -n auto --dist worksteal -m "not thorough" tests/worker

test-manual: .venv/ready
	$(BIN)/python -m pytest -n auto --dist worksteal tests/manual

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
