"""gorg as a user installs it: in a clean environment, outside the checkout, with no extras."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.peer  # pip downloads the dependencies.


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readme_runs_with_no_extras_and_no_opencl_driver(source, tmp_path):
    settings = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    settings["OCL_ICD_VENDORS"] = str(tmp_path / "no drivers")

    def run(*command, check=True):
        done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout + done.stderr

    # A repository of the working tree, so that uncommitted changes count and old builds do not.
    copy, python = tmp_path / "copy", tmp_path / "environment/bin/python"
    run("git", "init", copy)
    git = ["git", f"--git-dir={copy / '.git'}", "-c", "user.name=test", "-c", "user.email=test"]
    run(*git, f"--work-tree={ROOT}", "add", "--all")
    run(*git, "commit", "--no-gpg-sign", "--message=Copy")
    run(sys.executable, "-m", "venv", python.parents[1])
    package = f"git+{copy.as_uri()}"
    if source == "wheel":
        run(python, "-m", "pip", "wheel", "--no-deps", package)
        (package,) = tmp_path.glob("gorg-*.whl")
    run(python, "-m", "pip", "install", "--no-compile", package)

    readme = (ROOT / "README.md").read_text("utf-8")
    (tmp_path / "first.txt").write_text(readme.split("```")[1], "utf-8")
    assert "Test passed" in run(python, "-m", "doctest", "-v", "first.txt")
    assert list(python.parents[1].glob("lib/*/site-packages/gorg/py.typed"))
    assert "there is no OpenCL device" in run(python, "-m", "gorg")
    for extra in ("onnx", "distributed"):
        hint = f'pip install ".[{extra}]" in a clone'
        assert hint in run(python, "-c", f"import gorg.{extra}", check=False)
