PYTHON ?= python3
BIN := .venv/bin
IN ?= demo/clean.mkv
METRIC ?= vqattack.pipeline.demo:sharpness

.PHONY: demo test lint pytest

demo: .venv/installed
	mkdir -p demo
	$(BIN)/python -m vqattack.pipeline.demo demo/clean.mkv
	$(BIN)/vqattack "$(IN)" -o demo/attacked.mkv -y --preset instant --metric $(METRIC) $(ARGS)
	$(BIN)/vqattack audit "$(IN)" -o demo/audit --metric $(METRIC) \
		--attack noise,sharpen,instant,white-box
	@echo "Open demo/audit/report.html"

test: .venv/installed
	$(MAKE) --jobs 2 lint pytest

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

pytest: .venv/installed
	$(BIN)/python -m compileall -q vqattack tests
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
