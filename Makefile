PYTHON ?= $(shell command -v python3 || command -v python)
RUN ?= runs/demo
BIN := .conda/bin
# The tests' oracle, pycocoevalcap, looks for `java` on the PATH.
WITH_ENV := PATH="$(CURDIR)/$(BIN):$$PATH"

.PHONY: demo test lint env

demo: env
	$(BIN)/python -m ciic demo --out "$(RUN)"

test: env
	$(WITH_ENV) OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

env:
	@"$(PYTHON)" tools/make_env.py
