PYTHON ?= python3
BIN := .venv/bin
# Two processes, whose matrix products must not fight over the cores.
IN_PARALLEL := OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 PYTEST_ADDOPTS="-n 2 --dist loadfile"

.PHONY: demo docs test test-lowest lint

demo: .venv/viewer.installed
	$(BIN)/neurotopo demo --out out/demo

docs: .venv/docs.installed
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

test: .venv/dev.installed
	$(IN_PARALLEL) $(BIN)/pytest

# The core, with each of its dependencies at the lowest version that pyproject.toml allows.
LOWEST := .venv/lowest
test-lowest: | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct pyproject.toml \
		--output-file $(LOWEST)/pins.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/pins.txt --editable ".[test]"
	$(IN_PARALLEL) $(LOWEST)/bin/pytest

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

.venv/dev.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[viewer,models,s3,cluster,test,dev]"
	touch $@
