# Each target sets up the virtual environment it needs. ARGS goes to the program that it runs:
#   make demo ARGS="--backend opencl"
#   make test ARGS="-x tests/types"

PYTHON ?= python3

# With a process of tests on each core, threads of NumPy's would only take turns with them.
IN_PARALLEL = OPENBLAS_NUM_THREADS=1 $(1)/bin/python -m pytest --numprocesses=auto --dist=worksteal

# The newest for which the dependencies have wheels.
NEWEST_PYTHON = 3.15

# What test-lowest and test-newest run: about a minute's tests that lean on Python or a dependency.
QUICK = \
	README.md \
	docs/python.md \
	docs/start.md \
	docs/types.md \
	tests/backends/llvm/test_linker.py \
	tests/backends/test_signals.py \
	tests/backends/opencl/test_errors.py \
	tests/backends/opencl/test_traffic.py \
	tests/io/saved/test_pickling.py \
	tests/io/test_dtypes.py \
	tests/compiler/test_executable.py \
	tests/examples/test_embed.py \
	tests/examples/test_science.py::test_the_fitted_noise_is_where_the_gradient_vanishes \
	tests/diagnostics/test_messages.py \
	tests/frontend/numpy/test_dispatch.py \
	tests/frontend/python/test_lists.py \
	tests/frontend/python/test_source.py \
	tests/frontend/python/test_unwinding.py \
	tests/nn/state/test_checkpoints.py \
	tests/onnx/test_external.py \
	tests/semantics/test_interrupts.py \
	tests/semantics/test_names.py \
	tests/test_start_up.py

.PHONY: demo test test-sweeps test-peers test-lowest test-newest test-open-mpi lint benchmark \
	benchmark-properties benchmark-wide bytecode micromamba

demo: .venv/.has-examples
	.venv/bin/python examples/mlp.py $(ARGS)

test: .venv/.has-test bytecode
	$(call IN_PARALLEL,.venv) $(ARGS)

# The rest of each long sweep, of which `test` runs a sample.
test-sweeps: .venv/.has-test bytecode
	$(call IN_PARALLEL,.venv) -m "sweep and not peer" $(ARGS)

# Tests start dozens of processes. Under PYTHONDONTWRITEBYTECODE each would compile gorg again.
bytecode: | .venv/bin/pip
	@.venv/bin/python -m compileall -q gorg

# In an environment of its own, so that the other tests cannot come to need PyTorch.
test-peers: .venv-peers/.has-test-peers
	.venv-peers/bin/python -m pytest -m peer $(ARGS)

test-lowest test-newest: test-%: .venv-%/.has-test
	$(call IN_PARALLEL,.venv-$*) -m "not peer" $(QUICK) $(ARGS)

# test-peers has MPICH. These settings let any user start two ranks, which talk through memory.
test-open-mpi: .venv-lowest/.has-test .venv-open-mpi/bin/mpiexec
	GORG_TEST_MPIEXEC="$(CURDIR)/.venv-open-mpi/bin/mpiexec" \
	MPI4PY_LIBMPI="$(CURDIR)/.venv-open-mpi/lib/libmpi.so" \
	OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
	OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe \
	.venv-lowest/bin/python -m pytest -m any_mpi tests/distributed $(ARGS)

lint: .venv/.has-lint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy --strict gorg
	.venv/bin/lint-imports

benchmark: .venv-peers/.has-peers .venv-pytensor/.has-pytensor
	.venv-peers/bin/python -m benchmarks $(ARGS)

benchmark-properties: .venv-peers/.has-peers
	.venv-peers/bin/python -m benchmarks.properties $(ARGS)

benchmark-wide: .venv-peers/.has-peers
	.venv-peers/bin/python -m benchmarks.wide $(ARGS)

.venv/bin/pip .venv-lowest/bin/pip .venv-peers/bin/pip .venv-pytensor/bin/pip:
	$(PYTHON) -m venv $(@:/bin/pip=)

micromamba:
	@command -v micromamba >/dev/null || { \
	    echo "micromamba is not on PATH. Install it: test-newest and test-open-mpi take" \
	        "Python $(NEWEST_PYTHON) and Open MPI from conda-forge with it." >&2; exit 1; }

.venv-newest/bin/python$(NEWEST_PYTHON): | micromamba
	rm -rf .venv-newest
	micromamba create --quiet --yes --prefix ./.venv-newest --channel conda-forge \
	    python=$(NEWEST_PYTHON) pip

.venv-open-mpi/bin/mpiexec: | micromamba
	micromamba create --quiet --yes --prefix ./.venv-open-mpi --channel conda-forge openmpi=5

# A .has-EXTRA file records that gorg is installed with that extra from setup.cfg. An install can
# take minutes, so pip shows its progress. PIP_QUIET=1 in the environment silences it.
.venv/.has-%: setup.cfg | .venv/bin/pip
	.venv/bin/pip install --editable ".[$*]"
	@touch $@

.venv-peers/.has-%: setup.cfg | .venv-peers/bin/pip
	.venv-peers/bin/pip install --editable ".[$*]"
	@touch $@

.venv-lowest/.has-test: setup.cfg tools/lowest.py | .venv-lowest/bin/pip
	$(PYTHON) tools/lowest.py > .venv-lowest/constraints.txt
	.venv-lowest/bin/pip install --constraint .venv-lowest/constraints.txt \
	    --editable ".[test,distributed]"
	@touch $@

.venv-newest/.has-test: setup.cfg | .venv-newest/bin/python$(NEWEST_PYTHON)
	.venv-newest/bin/python -m pip install --editable ".[test]"
	@touch $@

# Apart from gorg, since Numba needs another release of llvmlite.
.venv-pytensor/.has-pytensor: | .venv-pytensor/bin/pip
	.venv-pytensor/bin/pip install "pytensor~=3.0.7" numba
	@touch $@
