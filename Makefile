PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Third-party programs for the tests and benchmarks.
TOOLS := .tools
# uv compiles no bytecode, so without a cache every process would compile the SDKs again.
unexport PYTHONDONTWRITEBYTECODE
# Otherwise uv looks for the interpreter in .python-version, which may not be installed.
export UV_PYTHON := $(abspath $(VENV))
PYTEST := $(BIN)/pytest -q -n 2 --dist worksteal
INSTALL := $(BIN)/uv pip install -q --constraints requirements.txt

# A pyenv shim fails if the version in .python-version is not installed. Outside the checkout it runs its default.
PRINT_EXECUTABLE := $(PYTHON) -c 'import os, sys; print(os.path.realpath(sys.executable))'
INTERPRETER := $(shell $(PRINT_EXECUTABLE) 2>/dev/null || (cd / && $(PRINT_EXECUTABLE)))
# The name identifies the interpreter, so a virtual environment from another one is rebuilt.
VENV_STAMP := $(VENV)/interpreter-$(firstword $(shell (echo "$(INTERPRETER)"; "$(INTERPRETER)" -VV) 2>&1 | cksum))

.PHONY: demo install-dev test test-all lint api-docs benchmark pins clean

demo: $(VENV)/installed
	$(BIN)/toolplait -c examples/support/toolplait.yaml bench $(BENCH_OPTIONS)

install-dev: $(VENV)/installed-dev

test: install-dev
	@tests/install-git || echo "The tests that use mcp-server-git will be skipped." >&2
	$(PYTEST) -m "not full"

# The tests that `make test` leaves out.
test-all: install-dev $(TOOLS)/installed
	tests/install-git
	tests/install-system-packages
	$(PYTEST) -m full

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

api-docs: install-dev
	$(BIN)/python docs/generate_api.py

benchmark: $(TOOLS)/peers/installed
	$(TOOLS)/peers/bin/python -m benchmarks $(ONLY)

pins: $(VENV_STAMP)
	$(BIN)/uv pip compile -q --upgrade --universal --python-version 3.14 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml -o requirements.txt

clean:
	rm -rf $(VENV) $(TOOLS)

$(VENV_STAMP):
	@"$(INTERPRETER)" -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null || \
		{ echo "PYTHON=$(PYTHON) is not Python 3.14 or newer: try make PYTHON=python3.14" >&2; exit 1; }
	@test -f $(VENV)/pyvenv.cfg || test -z "$$(ls -A $(VENV) 2>/dev/null)" || \
		{ echo "VENV=$(VENV) is neither empty nor a virtual environment: choose another directory" >&2; exit 1; }
	"$(INTERPRETER)" -m venv --clear $(VENV)
	$(BIN)/pip install -q --disable-pip-version-check --constraint requirements.txt uv
	@touch $@

$(VENV)/installed: pyproject.toml requirements.txt $(VENV_STAMP)
	$(INSTALL) -e .
	@touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(INSTALL) -e '.[all]' --group dev
	@touch $@

# schemathesis has its own environment because it pins an older jsonschema-rs.
$(TOOLS)/installed: tests/node-packages.txt $(VENV_STAMP)
	@test "$$(node -p 'String(parseInt(process.versions.node) >= 26)' 2>/dev/null)" = true || \
		{ echo "make test-all needs Node.js 26 or newer on PATH." >&2; exit 1; }
	mkdir -p $(TOOLS)
	npm install --silent --no-save --no-package-lock --prefix $(TOOLS) $$(cat tests/node-packages.txt)
	$(BIN)/uv venv -q --clear $(TOOLS)/schemathesis
	$(BIN)/uv pip install -q -p $(TOOLS)/schemathesis schemathesis==4.32.5
	@touch $@

# agent-framework-core caps msgspec below the version that toolplait requires.
$(TOOLS)/peers/installed: pyproject.toml requirements.txt benchmarks/peers.txt $(VENV_STAMP)
	$(BIN)/uv venv -q --clear $(TOOLS)/peers
	grep '^msgspec==' requirements.txt > $(TOOLS)/peers/overrides.txt
	$(BIN)/uv pip install -q -p $(TOOLS)/peers --overrides $(TOOLS)/peers/overrides.txt -r benchmarks/peers.txt -e '.[all]'
	@touch $@
