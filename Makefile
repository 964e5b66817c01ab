PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start pgwake hundreds of times, and each start would otherwise compile it again.
unexport PYTHONDONTWRITEBYTECODE

# The tests that install or start pgwake again and again, or start servers of their own.
SLOW := tests/faults tests/install tests/importing tests/databases tests/cli tests/client tests/web \
        $(wildcard tests/sql/test_pg_cron*.py) tests/sql/batches tests/sql/long_work

.PHONY: demo test test-slow test-all browser lint faults bench

demo: $(VENV)/.has-embedded $(VENV)/.has-web
	@exec $(BIN)/pgwake dev

# Four workers suit even two cores, since many tests wait for a real runner.
test: $(VENV)/.has-test
	$(BIN)/pytest -n 4 $(addprefix --ignore=,$(SLOW)) $(ARGS)

test-slow: $(VENV)/.has-test
	$(BIN)/pytest -n 4 $(SLOW) $(ARGS)

test-all: $(VENV)/.has-test
	$(BIN)/pytest -n 4 $(ARGS)

# It needs Chromium, Firefox, nginx and openssl.
browser: $(VENV)/.has-browser
	$(BIN)/pytest -n 2 $(wildcard tests/checks/check_browser*.py) $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

faults: $(VENV)/.has-test
	PGWAKE_FAULTS=long $(BIN)/pytest -s tests/faults $(ARGS)

bench: $(VENV)/.has-test $(VENV)/peers
	PYTHONPATH=tests $(BIN)/python -m bench $(ARGS)

# Kept apart from our own dependencies. A peer that fails to install is reported as missing.
$(VENV)/peers: | $(BIN)/python
	$(PYTHON) -m venv $@
	-$@/bin/python -m pip install --quiet 'pgqueuer>=1.6,<2' asyncpg uvloop
	-npm install --silent --prefix $@ graphile-worker@0.17

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra in pyproject.toml.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
