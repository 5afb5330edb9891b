# Each goal sets up what it needs. `make test PYTHON=python3.15` picks the Python of a new .venv.
PYTHON ?= python3
PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
VENVS ?= .venvs
MELTANO := .venvs/meltano
AIRFLOW := $(VENVS)/airflow
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode
PIN := $(BIN)/uv pip compile --quiet --upgrade --universal --python-version $(PYTHON_VERSION) --no-header --no-annotate

# Without bytecode, each of the many processes that tests start takes twice as long to begin.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test endurance scale airflow demo builder bench lint generate constraints setup meltano

test: setup
	$(BIN)/pytest --quiet --numprocesses auto --dist worksteal $(ARGS)

# The long versions of the fault and fuzz tests.
endurance: setup
	FAULT_SEEDS=60 FUZZ_EXAMPLES=5000 $(BIN)/pytest --quiet tests/fault_injection $(ARGS)
	AIRBYTE_TEMPLATE_COUNT=6000 AIRBYTE_MUTATION_COUNT=5000 $(BIN)/pytest --quiet tests/unit/tap_rest/cli/airbyte
	DELETE_SEEDS=200 $(BIN)/pytest --quiet tests/integration/tap/test_deletes_model.py
	ITERATOR_SEED_COUNT=100 $(BIN)/pytest --quiet tests/integration/tap/test_iterators.py

# The figures in docs/scaling.md.
scale: setup
	$(BIN)/python -m benchmarks.scale $(ARGS)

airflow: setup $(AIRFLOW)/ready
	$(BIN)/python -m examples.airflow.verify $(AIRFLOW)/bin/airflow

demo: setup meltano
	@$(BIN)/python -m examples.demo --meltano $(MELTANO)/bin/meltano

builder: setup
	@$(BIN)/python -m examples.builder $(ARGS)

# Rewrites the figures in docs/performance.md. It wants an idle machine.
bench: setup meltano
	$(BIN)/python -m benchmarks $(ARGS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/mypy scripts examples
	$(BIN)/lint-imports

# After a change to a config model: the JSON Schemas, Meltano's settings and docs/reference.md.
generate: setup
	$(BIN)/python -m scripts.generate

# Pins the newest versions that pyproject.toml allows.
constraints: $(BIN)/uv
	echo uv | $(PIN) - pyproject.toml --extra all --group dev --output-file constraints.txt
	echo meltano | $(PIN) - --output-file constraints-meltano.txt

setup: .venv/ready
meltano: $(MELTANO)/ready

$(BIN)/uv: .python-version
	@$(PYTHON) scripts/check_python_version.py $(PYTHON_VERSION)
	@echo "Setting up .venv"
	@$(PYTHON) -m venv --clear .venv
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	@touch $@

.venv/ready: pyproject.toml constraints.txt | $(BIN)/uv
	@$(INSTALL) --python $(BIN)/python --constraint constraints.txt --group dev --editable '.[all]'
	@$(BIN)/python -m compileall -q rest_core tap_rest target_rest
	@touch $@

# Meltano's pins are not ours, so it has an environment of its own.
$(MELTANO)/ready: constraints-meltano.txt .python-version | $(BIN)/uv
	@echo "Setting up Meltano in $(MELTANO)"
	@$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(MELTANO)
	@$(INSTALL) --python $(MELTANO)/bin/python --constraint constraints-meltano.txt meltano
	@touch $@

$(AIRFLOW)/ready: | $(BIN)/uv
	@echo "Setting up Airflow in $(AIRFLOW)"
	@$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(AIRFLOW)
	@$(INSTALL) --python $(AIRFLOW)/bin/python 'apache-airflow~=3.4.1'
	@touch $@
