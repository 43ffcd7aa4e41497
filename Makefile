PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-cluster lint install

demo: install
	$(BIN)/dgscale demo

test: install
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup

# Needs root, and Debian's iproute2, slurmctld, slurmd, slurm-client and munge.
test-cluster: install
	PATH="$$PATH:/usr/sbin" $(BIN)/pytest -m cluster

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "dgscale needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e '.[dev]'
	touch $@
