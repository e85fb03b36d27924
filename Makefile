PYTHON ?= python3
SEED ?= random
PROGRAMS ?= 1500
BIN := .venv/bin
INSTALLED := .venv/installed
DEMO := .venv/demo
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile --editable

# Bytecode is written on first import, since most installed modules are never imported.
unexport PYTHONDONTWRITEBYTECODE
# Test processes share the cores, so their idle threads must not spin.
PYTEST := OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2

.PHONY: test quick lint demo installs notebooks bench matrix
.PHONY: fuzz fuzz-steps fuzz-programs fuzz-numba

test: lint
	NUMBA_OPT=0 $(PYTEST) --dist worksteal -m unoptimized
	$(PYTEST) --dist worksteal -m "not unoptimized"

quick: $(INSTALLED)
	$(PYTEST) --dist worksteal -m quick

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

demo: $(DEMO)
	$(BIN)/python examples/demo.py

installs: $(DEMO)
	.ci/installs $(BIN)/python

notebooks: $(INSTALLED)
	$(BIN)/python notebooks/execute.py

fuzz: fuzz-steps fuzz-programs fuzz-numba

fuzz-steps: $(INSTALLED)
	AST_TOOLS_FUZZ=3000 $(PYTEST) --dist worksteal tests/fuzzing/test_fuzz.py \
		tests/fuzzing/test_fuzz_iterations.py tests/fuzzing/test_fuzz_series.py \
		tests/compiler tests/ops tests/programs \
		tests/report/test_notebooks.py tests/runtime/test_vector_spans.py

# Each program that fails is written to build/fuzz as a script.
fuzz-programs: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python -m fuzzing.programs $(SEED) $(PROGRAMS) --jobs 2

fuzz-numba: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python -m fuzzing.numba_suite --jobs 2

matrix:
	.ci/matrix

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED): setup.cfg pyproject.toml | $(BIN)/python
	$(INSTALL) ".[test,plot,dask]"
	touch $@ $(DEMO)

$(DEMO): setup.cfg pyproject.toml | $(BIN)/python
	$(INSTALL) ".[plot]"
	touch $@
