PYTHON ?= python3
BIN := .venv/bin
FOLDERS := core proto envs agents server

.PHONY: install demo test test-all lint stubs

install: .venv/.installed

.venv/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Bellmesh needs Python 3.11 or later: set PYTHON=...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/bellmesh train gym:FrozenLake8x8-v1 --agent q-learning --steps 20000000 --workers 2 --backend ray --env-servers 1

test: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-all: install
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m ''

# mypy does not follow the package mapping in pyproject.toml, so it reads a tree of links laid out as installed.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/bellmesh
	for path in bellmesh/*.py bellmesh/cli bellmesh/reports $(FOLDERS); do ln -s ../../../$$path build/typed/bellmesh/; done
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache bellmesh
	$(BIN)/python scripts/check_imports.py
	$(BIN)/python scripts/stubs.py --check

stubs: install
	$(BIN)/python scripts/stubs.py
