PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint docs benchmark battery

demo: $(VENV)/runnable
	$(BIN)/python examples/crp_demonstration.py
	$(BIN)/python examples/em_against_dp.py

test: $(VENV)/installed
	$(BIN)/python -m pytest -n 2 --dist worksteal

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed
	$(BIN)/python tools/reference.py
	$(BIN)/python tools/pages.py

benchmark: $(VENV)/installed benchmarks/.peers
	$(BIN)/python benchmarks/run.py $(JOBS)

battery: $(VENV)/installed benchmarks/.peers
	$(BIN)/python benchmarks/battery.py

# uv does what pip would, in a fifth of the time.
$(VENV)/runnable: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable .
	$(BIN)/python -m compileall -q src
	touch $@

# The demo does not wait for the tools that only tests and checks need.
$(VENV)/installed: $(VENV)/runnable
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[dev]"
	touch $@

benchmarks/.peers: | $(VENV)/installed
	$(BIN)/uv venv --quiet --python $(BIN)/python $@
	$(BIN)/uv pip install --quiet --python $@ tweetopic enstop tomotopy
	$(BIN)/uv pip install --quiet --python $(BIN)/python stepmix
