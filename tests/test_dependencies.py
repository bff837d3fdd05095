"""What gorg says to install, and the lowest versions that CI tries."""

import configparser
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SETUP = (ROOT / "setup.cfg").read_text("utf-8")
constraints = runpy.run_path(str(ROOT / "tools/lowest.py"))["constraints"]


def texts():
    folders = "benchmarks", "docs", "examples", "gorg", "tools"
    paths = [ROOT / "README.md", *(path for name in folders for path in (ROOT / name).rglob("*"))]
    return {path: path.read_text("utf-8") for path in paths if path.suffix in (".md", ".py")}


def test_no_hint_installs_gorg_by_its_name():
    """On PyPI that name finds nothing, or somebody else's package."""
    by_name = re.compile(r"""\binstall\s+(-\S+\s+)*\\?["']?gorg\b|["']gorg\[""")
    assert [path for path, text in texts().items() if by_name.search(text)] == []


def test_each_extra_in_a_hint_exists():
    config = configparser.ConfigParser()
    config.read_string(SETUP)
    named = set(re.findall(r'pip install "\.\[(.*?)\]"', "".join(texts().values())))
    assert {"distributed", "examples", "onnx"} <= named <= set(config["options.extras_require"])


def test_constraints_follow_the_floors():
    found = constraints(re.sub(r"attrs>=\S+", "attrs>=99.1", SETUP))
    assert "attrs==99.1" in found
    assert {"llvmlite", "mpi4py", "onnx", "pytest", "scipy"} <= {x.split("==")[0] for x in found}


def test_a_dependency_with_no_floor_is_an_error():
    with pytest.raises(SystemExit, match="no lowest version of attrs"):
        constraints(re.sub(r"attrs>=\S+", "attrs", SETUP))
