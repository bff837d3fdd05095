# Each target sets up the virtual environment it needs. ARGS goes to the program that it runs:
#   make demo ARGS="--backend opencl"
#   make test ARGS="-x tests/types"

PYTHON ?= python3

.PHONY: demo test test-peers lint benchmark benchmark-properties

demo: .venv/.has-examples
	.venv/bin/python examples/mlp.py $(ARGS)

test: .venv/.has-test
	.venv/bin/python -m pytest --numprocesses=auto --dist=worksteal $(ARGS)

# In an environment of its own, so that the other tests cannot come to need PyTorch.
test-peers: .venv-peers/.has-test-peers
	.venv-peers/bin/python -m pytest -m peer $(ARGS)

lint: .venv/.has-lint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --strict gorg
	.venv/bin/lint-imports

benchmark: .venv-peers/.has-peers .venv-pytensor/.has-pytensor
	.venv-peers/bin/python -m benchmarks $(ARGS)

benchmark-properties: .venv-peers/.has-peers
	.venv-peers/bin/python -m benchmarks.properties $(ARGS)

.venv/bin/pip .venv-peers/bin/pip .venv-pytensor/bin/pip:
	$(PYTHON) -m venv $(@:/bin/pip=)

# A .has-EXTRA file records that gorg is installed with that extra from setup.cfg.
.venv/.has-%: setup.cfg | .venv/bin/pip
	.venv/bin/pip install --quiet --editable ".[$*]"
	@touch $@

.venv-peers/.has-%: setup.cfg | .venv-peers/bin/pip
	.venv-peers/bin/pip install --quiet --editable ".[$*]"
	@touch $@

# Apart from gorg, since Numba needs another release of llvmlite.
.venv-pytensor/.has-pytensor: | .venv-pytensor/bin/pip
	.venv-pytensor/bin/pip install --quiet "pytensor~=3.0.7" numba
	@touch $@
