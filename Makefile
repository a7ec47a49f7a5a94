PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test docs tutorial gpu

demo: .venv/installed
	$(BIN)/libfs demo

test: .venv/installed docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 --dist loadfile

docs: .venv/installed
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . site

tutorial: .venv/installed
	LIBFS_WRITE_TUTORIAL=1 $(BIN)/pytest tests/test_tutorial.py

gpu: .venv/installed
	$(BIN)/pytest -k "gpu or cuda"
	$(BIN)/python -m benchmarks.speed.gpu

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
