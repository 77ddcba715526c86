PYTHON ?= python$(file < .python-version)
BIN := .venv/bin

.PHONY: install demo test test-all lint stubs

install: .venv/.installed

.venv/.installed: pyproject.toml .python-version
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "Bellmesh needs Python 3.14: set PYTHON=...")'
	$(BIN)/python -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null || $(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/bellmesh train gym:FrozenLake8x8-v1 --agent q-learning --steps 20000000 --workers 2 --backend ray --env-servers 1

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-all: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m ''

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python scripts/stubs.py --check

stubs: install
	$(BIN)/python scripts/stubs.py
