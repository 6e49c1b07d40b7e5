PYTHON ?= python3
BIN := .venv/bin
export PIP_CONSTRAINT := $(CURDIR)/constraints.txt

.PHONY: demo test test-all test-newest test-oldest test-windows test-arm lint bench docs

demo: .venv/.core
	$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

test-all: lint
	$(BIN)/pytest -q -n 2 --dist loadfile -m "" $(ARGS)

# A plain install on a later Python takes newer JAX and Gymnasium than constraints.txt pins.
# These tests cover what another version is likeliest to break.
VERSION_TESTS := tests/algorithms/test_targets.py tests/cli tests/learning/datasets tests/envs tests/tools/exporting \
	tests/kit tests/native/lowering tests/runs/test_stored_formats.py \
	tests/training/test_train.py \
	tests/learning/compute/test_engines.py::test_acting_and_learning_agree_with_jax

test-newest: | .venv-newest/bin/python
	PIP_CONSTRAINT= .venv-newest/bin/python -m pip install -q --upgrade --upgrade-strategy eager \
		-e ".[atari,mujoco,onnx,pettingzoo,tables]" hypothesis mpe2 pytest pytest-xdist
	.venv-newest/bin/python -m pip list | grep -iE '^(jax|gymnasium|numpy) '
	.venv-newest/bin/pytest -q -n 2 --dist loadfile $(VERSION_TESTS) $(ARGS)

# The oldest version of each dependency that pyproject.toml allows.
test-oldest: .venv/.all
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install -q --python .venv-oldest --resolution lowest-direct -e ".[all]"
	$(BIN)/uv pip install -q --python .venv-oldest hypothesis mpe2 pytest pytest-xdist
	.venv-oldest/bin/pytest -q -n 2 --dist loadfile $(VERSION_TESTS) $(ARGS)

# The tests marked `platform`, under emulation. See docs/platforms.md.
test-windows test-arm: .venv/.all
	PATH="$(CURDIR)/$(BIN):$$PATH" .ci/$@ $(ARGS)

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.all .venv-peers/.ready
	$(BIN)/python -m benchmarks.speed --peers .venv-peers/bin/python --reuse-winners $(ARGS)

docs: .venv/.core
	$(BIN)/python docs/generate.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv-newest/bin/python:
	.ci/python3.13 -m venv .venv-newest

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/.all: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[all,dev]"
	touch $@ .venv/.core

# The CPU build of PyTorch goes in first, or its dependants would fetch gigabytes of CUDA.
.venv-peers/.ready: benchmarks/speed/peers.txt
	$(PYTHON) -m venv .venv-peers
	PIP_CONSTRAINT= .venv-peers/bin/python -m pip install -q $$(grep '^torch==' $<)
	PIP_CONSTRAINT= .venv-peers/bin/python -m pip install -q -r $<
	touch $@
