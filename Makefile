PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo install test lint test-cluster bench bench-gpu fingerprints pin graph

demo: install
	$(BIN)/speechrepro run demo

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile rules

# Needs root, micromamba, and Debian's slurm-wlm, slurmdbd, mariadb-server and munge.
# It keeps conda, the envs (16 GB) and its downloads in /var/cache/speechrepro-tests, or in CLUSTER_TEST_CACHE.
test-cluster: install
	$(BIN)/pytest -m cluster tests/cluster

bench: install
	$(BIN)/python benchmarks/run.py

# It needs torch, transformers, filelock, threadpoolctl and soxr. `make bench-gpu BENCH_PYTHON=python3` installs nothing.
BENCH_PYTHON ?= $(BIN)/python
bench-gpu: $(if $(filter $(BIN)/%,$(BENCH_PYTHON)),install)
	PYTHONPATH=src:$$PYTHONPATH $(BENCH_PYTHON) benchmarks/gpu.py

# After an edit to a stage's code. It stops if a stage's output has moved and its version has not.
fingerprints: install
	UPDATE_GOLDEN=1 $(BIN)/pytest --exitfirst tests/*/test_stages.py tests/test_fingerprints.py

# Record the versions in .venv as those that `make install` takes.
pin:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

graph: install
	$(BIN)/snakemake --configfile config/demo.yaml --config downloads=none --rulegraph | tred | dot -Tsvg -Grankdir=LR > docs/images/workflow.svg
