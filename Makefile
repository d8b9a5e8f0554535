PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-gpu lint docs bench bench-gpu

demo: .venv/.dev
	$(BIN)/somatlas demo --force

# For the coverage: make test ARGS=--cov
test: .venv/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

# Fails without CUDA. The torch in .venv must be a CUDA build, as PyPI's is on Linux.
test-gpu: .venv/.dev
	SOMATLAS_REQUIRE_GPU=1 $(BIN)/pytest -q

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# Any warning fails it, and so does a link to a page or a heading that is not there.
docs: .venv/.docs
	rm -rf build/site
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env -d build/doctrees docs build/site

# For example: make bench ARGS="large predict"
bench: .venv/.peers
	$(BIN)/python -m benchmarks $(ARGS)

bench-gpu: .venv/.peers
	$(BIN)/python -m benchmarks gpu_fits gpu_predict gpu_paper gpu_auto $(ARGS)

.venv/.dev: requirements-dev.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	touch $@

.venv/.docs: requirements-docs.txt .venv/.dev
	$(BIN)/pip install --quiet -r $<
	touch $@

# somoclu builds against the installed NumPy, and for the CPU only if it finds no nvcc.
.venv/.peers: benchmarks/requirements.txt .venv/.dev
	env PATH="$(CURDIR)/$(BIN):/usr/bin:/bin" pip install --quiet --no-build-isolation -r $<
	$(BIN)/pip install --quiet --no-deps --ignore-requires-python fastersom==0.6.0
	touch $@
