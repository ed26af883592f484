# Each target sets up what it needs in .venv. Pass options as `make serve ARGS="--port 9000"`.
PYTHON ?= $(firstword $(foreach name,python3 python3.11 python3.12 python3.13 python3.14,\
	$(shell $(name) -c 'import sys; assert sys.version_info >= (3, 11)' 2>/dev/null && echo $(name))))
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps
PIN = $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
	--extra postgres pyproject.toml

# The tests start hundreds of Python processes, and each would compile what it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: serve test test-install lint bench openapi pin

serve: $(VENV)/.serve
	exec $(BIN)/priorfit serve $(ARGS)

# A file's tests share a service, so they stay together and in order.
test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

test-install: $(VENV)/.dev
	$(BIN)/pytest -m install tests/test_install.py $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

openapi: $(VENV)/.serve
	$(BIN)/python openapi/generate.py

# After a change to the dependencies in pyproject.toml. ARGS=--upgrade moves every pin.
pin: $(VENV)/.dev
	$(PIN) --output-file requirements/serve.txt $(ARGS)
	$(PIN) --output-file requirements/dev.txt --group dev --constraints requirements/serve.txt $(ARGS)

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later is needed: set PYTHON to its path." >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.serve: requirements/serve.txt pyproject.toml | $(BIN)/pip
	$(INSTALL) --requirement $< --editable .
	touch $@

# Most modules of these tools are never imported, and compiling them is most of the wait.
$(VENV)/.dev: requirements/dev.txt $(VENV)/.serve
	$(INSTALL) --no-compile --requirement $<
	touch $@
