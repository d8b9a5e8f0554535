PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/.dev
	$(BIN)/somatlas demo --force

test: .venv/.dev
	$(BIN)/pytest -q

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# For example: make bench ARGS="large predict"
bench: .venv/.peers
	$(BIN)/python -m benchmarks $(ARGS)

.venv/.dev: requirements-dev.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	touch $@

# somoclu builds against the installed NumPy, and for the CPU only if it finds no nvcc.
.venv/.peers: benchmarks/requirements.txt .venv/.dev
	env PATH="$(CURDIR)/$(BIN):/usr/bin:/bin" pip install --quiet --no-build-isolation -r $<
	touch $@
