"""Real MPI jobs on this machine. The tests' own process never starts MPI."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RANKS = Path(__file__).with_name("ranks.py")
MPIEXEC = os.environ.get("GORG_TEST_MPIEXEC") or Path(sys.executable).with_name("mpiexec")


def run(*words, ranks=None, seconds=190):
    """With a time limit, which the launcher applies to all ranks."""
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks else []
    path = os.pathsep.join([str(ROOT), str(ROOT / "examples")])
    settings = {"PYTHONPATH": path, "GORG_NUM_THREADS": "1", "MPIEXEC_TIMEOUT": str(seconds + 10)}
    return subprocess.run(
        [*launcher, sys.executable, *words],
        env=os.environ | settings,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        check=False,
        timeout=seconds,
    )


def passes(*words):
    result = run(RANKS, *words, ranks=2)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("is done") == 2


def test_gorg_does_without_the_extra_and_says_what_to_install():
    script = """if True:
        import sys
        from gorg import *
        assert "mpi4py" not in sys.modules
        sys.modules["mpi4py"] = None
        import gorg.distributed
    """
    last = run("-c", script).stderr.splitlines()[-1]
    assert last.startswith("ImportError: gorg.distributed needs")
    assert 'pip install ".[distributed]" in a clone' in last


def test_a_process_that_is_no_rank_keeps_its_hooks():
    script = """if True:
        import os, sys
        before = sys.excepthook, sys.exit, dict(os.environ)
        import gorg
        assert before == (sys.excepthook, sys.exit, dict(os.environ))
    """
    result = run("-c", script)
    assert result.returncode == 0, result.stderr


@pytest.mark.peer
@pytest.mark.parametrize("case", ["sums", "order", "training"])
def test_on_each_backend(case, backend):
    passes(case, backend)


@pytest.mark.peer
@pytest.mark.any_mpi
def test_integer_sums_wrap():
    passes("wrapping")


@pytest.mark.peer
@pytest.mark.any_mpi
def test_16_bit_and_complex_weights():
    passes("dtypes")


@pytest.mark.peer
def test_the_optimisers_state_and_settings():
    passes("settings")


@pytest.mark.peer
def test_the_mlp_gets_the_weights_of_one_process():
    passes("example")


@pytest.mark.peer
def test_the_mlp_from_the_command_line():
    result = run(ROOT / "examples/mlp.py", "--mpi", "--epochs", "10", ranks=2)
    assert result.returncode == 0, result.stderr
    (accuracy,) = re.findall(r"accuracy: ([\d.]+)%", result.stdout)
    assert float(accuracy) > 90


@pytest.mark.peer
@pytest.mark.any_mpi
@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", "rank 1 failed:.*BoundsError: .*7"),
        ("exit", "no more data"),
        ("return", "rank 0 is at the all_reduce at ranks.py.*rank 1 is at the end of its program"),
        ("kill", "Killed"),
    ],
)
def test_one_ranks_failure_ends_the_job(how, message):
    result = run(RANKS, "failure", how, ranks=2)
    assert result.returncode != 0
    assert re.search(message, result.stdout + result.stderr, re.DOTALL)


IS_SECOND = 'import os, sys; is_second = (os.getenv("PMI_RANK") or os.getenv("PMIX_RANK")) == "1"'
IMPORTS = {
    "before": "from mpi4py import MPI; import gorg",
    "after": "import gorg; from mpi4py import MPI",
    "never": "import gorg; assert 'mpi4py' not in sys.modules",
}
MEETING = "gorg.evaluate(gorg.distributed.all_reduce(1))"


def run_lines(*lines):
    """Open MPI's launcher now and then fails an assertion of its own as it ends a job that is still
    starting. Its status then says nothing of the ranks', so the job is run again."""
    for _ in range(3):
        result = run("-c", "\n".join([IS_SECOND, *lines]), ranks=2, seconds=60)
        if not re.search(r"^prterun: .*Assertion", result.stderr, re.MULTILINE):
            break
    return result


@pytest.mark.peer
@pytest.mark.any_mpi
@pytest.mark.parametrize("imports", IMPORTS.values(), ids=IMPORTS)
@pytest.mark.parametrize(
    ("failure", "status", "message"),
    [
        ("1 / 0", 1, "rank 1 failed:.*ZeroDivisionError"),
        ("sys.exit(3)", 3, ""),
        ("sys.excepthook = lambda *_: print('own hook', file=sys.stderr); 1 / 0", 1, "own hook"),
    ],
)
def test_a_failure_before_gorg_distributed_ends_the_job(imports, failure, status, message):
    result = run_lines(imports, f"if is_second: {failure}", MEETING)
    assert result.returncode == status
    assert re.search(message, result.stderr, re.DOTALL)


@pytest.mark.peer
@pytest.mark.any_mpi
@pytest.mark.parametrize("imports", [IMPORTS["before"], IMPORTS["never"]], ids=["before", "never"])
def test_a_childs_failure_and_a_caught_exit_do_not_end_the_job(imports):
    result = run_lines(
        imports,
        "assert os.system(f'{sys.executable} -c \"import gorg; 1 / 0\"')",
        "try: sys.exit(3)",
        "except SystemExit as caught: assert caught.code == 3",
        "if is_second: sys.exit()",
        "import time; time.sleep(2); print('the first is done')",
    )
    assert (result.returncode, result.stdout) == (0, "the first is done\n"), result.stderr


@pytest.mark.peer
def test_a_program_that_finalizes_mpi_itself():
    passes("finalizing", "return")
    result = run(RANKS, "finalizing", "raise", ranks=2)
    assert result.returncode != 0
    assert re.search("rank 1 failed:.*BoundsError: .*7", result.stderr, re.DOTALL)


@pytest.mark.peer
def test_the_manuals_example(tmp_path):
    page = (ROOT / "docs/training.md").read_text("utf-8").partition("## Several machines")[2]
    python, console = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    (tmp_path / "mean.py").write_text(python)
    result = run(tmp_path / "mean.py", ranks=2)
    assert (result.returncode, result.stdout) == (0, console.partition("\n")[2]), result.stderr


@pytest.mark.peer
def test_the_doctests_with_no_launcher():
    script = """if True:
        import doctest, gorg, numpy as np
        for module in gorg.distributed.reduction, gorg.distributed.data_parallel:
            failed, tried = doctest.testmod(module, extraglobs={"gorg": gorg, "np": np})
            assert tried and not failed
    """
    result = run("-c", script)
    assert result.returncode == 0, result.stdout + result.stderr
