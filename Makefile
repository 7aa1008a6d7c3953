PYTHON ?= python3
BIN := .venv/bin
# Or every process that a test or a benchmark starts compiles toolrig anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test lint demo bench

test: .venv/.installed
	$(BIN)/pytest -n auto -rs --ignore tests/outside --toolrig-requirements-gate

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/.installed
	@echo "A probe of a server with three planted faults. Its failures are what should happen:"; echo
	$(BIN)/toolrig probe -e TRACKER_TOKEN=made-up -- $(BIN)/python examples/tracker/careless.py; test $$? -eq 1
	@echo; echo "Now a sound server, tested from its toolrig.toml:"; echo
	$(BIN)/toolrig test examples/atlas
	@echo; echo "Now a server with a planted fault. Its failure is what should happen:"; echo
	$(BIN)/toolrig test examples/double_write/faulty.toml -k fault:place_order:timeout_after_commit; test $$? -eq 1

bench: .venv/.installed
	$(BIN)/python -m benchmarks

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
