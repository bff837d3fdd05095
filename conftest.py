"""Set-up for every test, with the doctests, which are in gorg/, README.md and docs/."""

import os

import numpy as np
import pytest

import gorg

# Every compile checks its program after each pass, in the processes that tests start too.
os.environ["GORG_VERIFY_IR"] = "1"

gorg.random.seed(0)  # For layers that are made while tests are collected.

# Importing it starts MPI, so tests/distributed runs its doctests in processes of their own.
collect_ignore = ["gorg/distributed", "tests/distributed/ranks.py"]


@pytest.fixture(autouse=True, scope="session")
def _doctest_names(doctest_namespace):
    doctest_namespace.update(gorg=gorg, np=np)


@pytest.fixture(autouse=True, scope="session")
def _own_disk_cache(tmp_path_factory):
    """All tests share it, which tries its keys. One that patches a pass needs another."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GORG_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="module")
def _seeded_module():
    """For fixtures that a module's tests share, which are made before the next one runs."""
    gorg.random.seed(0)


@pytest.fixture(autouse=True)
def _seeded_test():
    """Weights and dropout would otherwise differ from run to run."""
    gorg.random.seed(0)


def pytest_itemcollected(item):
    """End an example's expected output at a Markdown fence. Doctest would read on past it."""
    if isinstance(item, pytest.DoctestItem) and item.path.suffix == ".md":
        for example in item.dtest.examples:
            example.want = example.want.partition("```")[0]
            if example.exc_msg is not None:
                example.exc_msg = example.exc_msg.partition("```")[0]
