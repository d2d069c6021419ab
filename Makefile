# Every target sets up what it needs. docs/contributing.md describes them.
PYTHON ?= python3
IMAGE ?= localhost/trainwarden:dev
BASE ?=
ONLY ?= *
SEED ?= 1
FAULTS ?= 200

IMAGE_PYTHON := $(shell sed -n 's/^ARG BASE=python:\([0-9.]*\)-.*/\1/p' Dockerfile)
BIN := .venv/bin
VENV := .venv/.installed
SHORT_TESTS := $(BIN)/pytest -m "not long and not examples" --durations=10
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate

.PHONY: check test test-long test-gpu examples bench chaos generate image demo picture lock

check: $(VENV)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m dev.generate --check
	$(BIN)/pytest -m "not long" tests/unit

# These parts mostly wait, so they run side by side, the longest first.
# A cluster with real pods has the machine to itself.
test: preflight
	$(MAKE) --no-print-directory --jobs=3 --output-sync=target \
	  test-pod tools test-stalls test-integration check test-others
	$(SHORT_TESTS) tests/e2e

.PHONY: test-pod test-stalls test-integration test-others
test-pod: $(VENV)
	$(SHORT_TESTS) tests/pod --ignore=tests/pod/test_stalls.py

test-stalls: $(VENV)
	$(SHORT_TESTS) tests/pod/test_stalls.py

test-integration: $(VENV)
	$(SHORT_TESTS) tests/integration

test-others: $(VENV)
	$(SHORT_TESTS) $(addprefix --ignore=tests/,unit pod e2e integration)

test-long: preflight
	$(BIN)/pytest -m long

# Needs no .venv and downloads nothing: only a C compiler, and a Python that has PyTorch.
test-gpu:
	PYTHONPATH=$(CURDIR)/operator $(PYTHON) -m dev.stall_lab

examples: $(VENV)
	$(BIN)/pytest -m examples --verbose --durations=0 --durations-min=5

bench: $(VENV)
	@set -e; for file in bench/measure_$(ONLY).py; do $(BIN)/python -m bench.$$(basename $$file .py); done

chaos: $(VENV)
	$(BIN)/python -m dev.chaos --seed=$(SEED) --faults=$(FAULTS)

generate: $(VENV)
	$(BIN)/python -m dev.generate
	$(BIN)/python -m dev manifest

.PHONY: record
record: $(VENV)
	@$(BIN)/python -m dev.compatibility.record

# Also builds the tracer's image, whose repository is that of IMAGE with -tracer added.
image: $(VENV)
	@$(BIN)/python -m dev image $(IMAGE) $(BASE)

demo: $(VENV)
	@$(BIN)/python -m dev demo

picture: $(VENV)
	@COLUMNS=110 $(BIN)/python -m dev demo | $(BIN)/python -m dev.demo.picture

.PHONY: preflight tools
preflight: $(VENV)
	@$(BIN)/python -m dev preflight

tools: $(VENV)
	@$(BIN)/python -m dev tools

lock: $(VENV)
	$(LOCK) pyproject.toml --all-extras --group dev --output-file requirements/dev.txt
	rm -f requirements/runtime.txt requirements/build.txt requirements/tracer.txt
	$(LOCK) pyproject.toml --all-extras --constraints requirements/dev.txt --output-file requirements/runtime.txt
	$(LOCK) --group build --constraints requirements/dev.txt --output-file requirements/build.txt
	$(LOCK) --group tracer --constraints requirements/dev.txt --output-file requirements/tracer.txt

# A .venv with another version of Python, or whose interpreter is gone, is replaced.
ifeq ($(realpath $(BIN)/python$(IMAGE_PYTHON)),)
.PHONY: $(BIN)/uv
endif

# PYTHON only makes a temporary environment, which fetches the image's version from conda-forge.
$(BIN)/uv:
	@$(PYTHON) -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || \
	  { echo "Python 3.11 or later with venv is missing: install it, or set PYTHON" >&2; exit 1; }
	@echo "Making .venv with Python $(IMAGE_PYTHON)" >&2
	@set -e; temporary=$$(mktemp -d); trap 'rm -rf "$$temporary"' EXIT; \
	  $(PYTHON) -m venv "$$temporary"; PATH="$$temporary/bin:$$PATH"; \
	  pip install --quiet --disable-pip-version-check --constraint requirements/dev.txt uv py-rattler; \
	  prefix=$$(python -c 'from dev.toolchain import tools; print(tools.environment("python$(IMAGE_PYTHON)"))'); \
	  uv venv --quiet --clear --python "$$prefix/bin/python" .venv; \
	  uv pip install --quiet --python .venv --constraints requirements/dev.txt uv

$(VENV): pyproject.toml requirements/dev.txt $(BIN)/uv
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode --requirements requirements/dev.txt
	$(BIN)/uv pip install --quiet --python .venv --no-deps --no-build-isolation --editable .
	@touch $@
