"""gorg's side of the benchmarks, and the harness. The peers run only in `make benchmark`."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks import agreement, dtypes, profile, routines, scale, workloads
from benchmarks.results import Results, Row, duration
from benchmarks.step import Target
from tests.nn.widths import doubles

ROOT = Path(__file__).parents[2]


def command(module, *arguments):
    line = [sys.executable, "-m", module, "--rounds=1", "--seconds=0.01", *map(str, arguments)]
    return subprocess.run(line, cwd=ROOT, capture_output=True, text=True)


def test_every_workload_is_listed():
    files = (ROOT / "benchmarks" / "workloads").glob("[!_]*.py")
    assert sorted(file.stem for file in files) == sorted(workloads.NAMES)


@pytest.mark.sample(name=["mlp", "lstm"])
@pytest.mark.parametrize("name", workloads.TRAINING)
def test_a_training_step_lowers_its_loss(name):
    step = workloads.make(name, "gorg", Target(batch_size=3))
    assert step.run(0) > step.executable()(*step.arguments) > 0


@pytest.mark.sample(name=["matmul", "logistic"])
@pytest.mark.parametrize("name", [x for x in workloads.NAMES if x not in workloads.TRAINING])
def test_a_call_gives_what_its_executable_does(name):
    step = workloads.make(name, "gorg", Target())
    result = np.array(step.run(0))
    assert np.isfinite(result).all() and result.any()
    assert np.array_equal(result, step.executable()(*step.arguments))


def test_a_run_writes_its_results_and_chart(tmp_path):
    run = command("benchmarks", "--workload=matmul", "--peers=numpy", "--output", tmp_path)
    assert run.returncode == 0, run.stderr
    results = Results.load(tmp_path / "results.json")
    assert [row.best_peer for row in results.rows] == ["numpy"]
    assert str(results) in run.stdout
    assert ElementTree.parse(tmp_path / "chart.svg").getroot().tag.endswith("svg")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_property_is_measured():
    run = command("benchmarks.properties", "--measure=growth", "--workload=regression")
    assert "| Growth of memory over 10,000 calls | regression |" in run.stdout, run.stderr


def test_a_profile_is_printed(capsys):
    profile.main(["logistic", "--explain"])
    assert "time (µs)" in capsys.readouterr().out


def test_the_cost_of_compiling_is_printed(capsys, monkeypatch):
    monkeypatch.setenv("GORG_CACHE_DIR", "")  # So that it is put back.
    scale.main(["--graph", "chain", "--nodes", "30", "--compiles", "1"])
    large, many = capsys.readouterr().out.splitlines()
    assert large.startswith("chain: 33 nodes in ")
    assert many.endswith(" MiB after 1")


def test_ratios_are_to_the_best_peers_median():
    rows = [
        Row("a", "A", {"gorg": [1, 1, 9], "jax": [1, 16, 16], "torch": [8, 8, 8]}, {}),
        Row("b", "B", {"gorg": [2], "jax": [1]}, {}),
        Row("c", "C", {"gorg": [2]}, {}),
    ]
    results = Results("", {}, rows)
    assert [(row.best_peer, row.ratio) for row in results.compared] == [("torch", 8), ("jax", 0.5)]
    assert results.mean_ratio == pytest.approx(2)
    assert [*map(duration, (4e-7, 9.996e-4, 0.1234))] == ["0.400 µs", "1.00 ms", "123 ms"]


@pytest.mark.parametrize("name", ["results", "weight"])
@pytest.mark.parametrize("wrong", [0, np.nan, np.inf])
def test_one_wrong_element_is_a_disagreement(name, wrong):
    ours = {"results": np.ones((4, 100), np.float32), "weight": np.ones(100, np.float32)}
    theirs = {key: value * np.float32(1 + 1e-6) for key, value in ours.items()}
    assert agreement.differences(ours, theirs) == []
    theirs[name].flat[-1] = wrong
    assert [found.partition(":")[0] for found in agreement.differences(ours, theirs)] == [name]


def test_routines_are_compared_with_numpys(capsys, monkeypatch):
    monkeypatch.setattr(routines, "median_time", lambda _: 1.0)
    routines.main(["lstsq", "fftn", "lexsort", "Gaussian", "--peers", "NumPy"])
    groups = [line for line in capsys.readouterr().out.splitlines() if "geometric" in line]
    assert [line.partition(":")[0] for line in groups] == ["large", "fourier", "sorting"]


def test_a_complex_product_is_compared_with_numpys(capsys, monkeypatch):
    monkeypatch.setattr(dtypes, "median_time", lambda call: 1.0)
    dtypes.main(["c64 product"])
    errors = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(errors) == 2 and max(errors) < 1e-5


@pytest.mark.sample(name=["mlp"])
@pytest.mark.parametrize("name", [*workloads.TRAINING, "black_scholes", "norm_softmax", "matmul"])
def test_an_f32_workload_has_no_f64(name):
    assert doubles(workloads.make(name, "gorg", Target()).executable()._frozen) == []
