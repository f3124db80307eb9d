PYTHON ?= python3
BIN := .venv/bin
# The tests start hundreds of interpreters, and each would compile the runner again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: example test test-quick test-all test-generated test-oldest-pytest lint

example: .venv/ready
	$(BIN)/python run_tests.py --config trunk --device cpu

test: .venv/ready
	$(BIN)/python -m pytest -n auto -m "not thorough"

test-quick: .venv/ready
	$(BIN)/python -m pytest -n auto -m quick

test-all: .venv/ready
	$(BIN)/python -m pytest -n auto

SUITES ?= 2000
test-generated: .venv/ready
	$(BIN)/python tests/generated.py $(SUITES) --together 6

ON_PYTEST_INTERNALS := pytest_internals awkward_names forking isolation pytorch_checkout
test-oldest-pytest: .venv/oldest/ready
	.venv/oldest/bin/python -m pytest -n auto -k "not cold" $(ON_PYTEST_INTERNALS:%=tests/*/test_%.py)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

.venv/ready: setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet torch==2.13.0 --editable ".[dev]"
	touch $@

# Has only pytest of its own, and takes all else from .venv.
.venv/oldest/ready: .venv/ready
	$(PYTHON) -m venv .venv/oldest
	.venv/oldest/bin/python -m pip install --quiet pytest==7.3.2 pytest-xdist==3.3.1
	$(BIN)/python -c "import site; print(*site.getsitepackages())" \
	    > "$$(.venv/oldest/bin/python -c 'import site; print(*site.getsitepackages())')/rest.pth"
	touch $@
