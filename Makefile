PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint docs bench install

demo: install
	$(BIN)/mfjax train dmomd four_rooms --seeds 4

test: install
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

test-all: install
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: install
	$(BIN)/zensical build --clean --strict

bench: install
	$(BIN)/pip install -q -e ".[peers]"
	$(BIN)/pip install -q --no-deps --ignore-requires-python mfglib==0.3.0
	$(BIN)/python -m bench.released dmomd dafp safe
	$(BIN)/python -m bench.peers
	$(BIN)/python -m bench.interfaces
	$(BIN)/python -m bench.scaling compilation grids particles cities seeds
	$(BIN)/python -m bench.sweep overhead memory seeds cores

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
