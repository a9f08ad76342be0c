PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
SHAPIQ := .bench/shapiq
BENCHMARKS := estimator calibration forward integrated_gradients against_peers against_captum workbench settle
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
NO_TORCH := --ignore tests/models/huggingface --ignore tests/auditing/training

# Many tests start a process, and without cached bytecode each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-wheels wheels lint bench

demo: $(INSTALLED)
	$(BIN)/chunkwise explain --file examples/review.txt --html demo.html
	@echo "To explore it live, run $(BIN)/chunkwise serve and open the link that it prints."

test: $(INSTALLED)
	$(PYTEST)

test-quick: $(INSTALLED)
	$(PYTEST) $(NO_TORCH) -m 'not (torch or network or browser or shared or slow)'

wheels: $(INSTALLED)
	rm -rf dist
	$(BIN)/python -m build --outdir dist . >/dev/null
	$(BIN)/python -m build --outdir dist slim >/dev/null

test-wheels: wheels
	PYTHON=$(PYTHON) .ci/wheels

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED) $(SHAPIQ)/.installed
	set -e; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py; done

$(SHAPIQ)/.installed: benchmarks/peers/requirements.txt
	@if [ -x $(SHAPIQ)/bin/python ]; then true; \
	elif python3.12 -c '' 2>/dev/null; then python3.12 -m venv $(SHAPIQ); \
	elif command -v micromamba >/dev/null; then \
		micromamba create --quiet --yes --prefix ./$(SHAPIQ) --channel conda-forge python=3.12 pip; \
	else echo "shapiq needs Python 3.12: install python3.12 or micromamba." >&2; false; fi
	$(SHAPIQ)/bin/python -m pip install --quiet --requirement $<
	touch $@

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "chunkwise needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@
