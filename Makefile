PYTHON ?= $(shell command -v python3 || command -v python)
RUN ?= runs/demo
DEVICE ?= cuda
COCO ?= datasets/coco
BIN := .conda/bin
# The tests' oracle, pycocoevalcap, looks for `java` on the PATH.
WITH_ENV := PATH="$(CURDIR)/$(BIN):$$PATH"
# The tests start many processes. Huge pages and rarer garbage collection shorten each start.
QUICK_START := GLIBC_TUNABLES=glibc.malloc.hugetlb=1 PYTHONPATH="$(CURDIR)/tests/startup$${PYTHONPATH:+:$$PYTHONPATH}"

.PHONY: demo test lint env starter gpu-check

demo: env
	$(BIN)/python -m ciic demo --out "$(RUN)"

test: env
	$(WITH_ENV) $(QUICK_START) OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gpu-check: env
	$(BIN)/python -m ciic gpu-check --device "$(DEVICE)"

# COCO is where `ciic download coco` puts it.
starter: env
	$(BIN)/python tools/coco_subset.py configs/starter "$(COCO)" runs/starter-data
	$(BIN)/python -m ciic fit --preset siglip --config starter --out runs/starter \
	    --captions runs/starter-data/karpathy.json --images "$(COCO)" \
	    data.instances=runs/starter-data/instances.json
	$(BIN)/python -m ciic export --model runs/starter --half --with-hashes --overwrite \
	    --out ciic/starter/starter.safetensors

env:
	@"$(PYTHON)" tools/make_env.py
