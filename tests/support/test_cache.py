"""The folder and its entries. What is kept in it is tested in backends/llvm/test_caching.py."""

import os
import pwd
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gorg.support import cache
from tests.backends.training import ROOT, run_python


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GORG_CACHE_DIR", str(tmp_path / "new" / "cache"))
    return tmp_path / "new" / "cache"


def written(content, *parts):
    cache.write(name := cache.key(*parts), content)
    return name, Path(cache._path(name))


def test_an_entry_is_read_back_and_is_private(folder):
    name, path = written(b"code", "a", "b")
    assert cache.read(name) == b"code"
    assert cache.read(cache.key("ab")) is None
    assert list(folder.iterdir()) == [path]
    assert [stat.S_IMODE(x.stat().st_mode) for x in (folder, path)] == [0o700, 0o600]


def test_the_default_is_the_users_cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GORG_CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    _, path = written(b"code")
    assert list((tmp_path / "gorg").iterdir()) == [path]


def test_a_user_with_no_home_has_no_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("GORG_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    name, _ = written(b"code")
    assert cache.read(name) is None
    assert not list(tmp_path.iterdir())


def test_any_damage_is_a_miss(folder):
    name, path = written(b"code")
    whole = path.read_bytes()
    flipped = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in range(len(whole))]
    another = written(b"else", "another")[1].read_bytes()
    for damaged in [*(whole[:n] for n in range(len(whole))), *flipped, whole + b"\0", another]:
        path.write_bytes(damaged)
        assert cache.read(name) is None
    cache.write(name, b"code")
    assert cache.read(name) == b"code"


def test_what_another_user_could_have_written_is_a_miss(folder, monkeypatch):
    name, path = written(b"code")
    for mode, expected in [(0o620, None), (0o602, None), (0o400, b"code")]:
        path.chmod(mode)
        assert cache.read(name) == expected
    monkeypatch.setattr(os, "geteuid", lambda: path.stat().st_uid + 1)
    assert cache.read(name) is None


@pytest.mark.parametrize("refused", ["makedirs", "replace", "utime", "listdir"])
def test_a_folder_that_refuses_changes_is_still_read(refused, folder, monkeypatch):
    """Modes would not stop root, whom tests may run as."""

    def refuse(*_, **__):
        raise PermissionError

    name, _ = written(b"code")
    monkeypatch.setattr(os, refused, refuse)
    other, _ = written(b"more", "other")
    assert cache.read(name) == b"code"
    is_kept = refused in ("utime", "listdir")
    assert cache.read(other) == (b"more" if is_kept else None)
    assert len(list(os.scandir(folder))) == 1 + is_kept


@pytest.mark.parametrize(("bound", "value"), [("_MAX_ENTRIES", 3), ("_MAX_BYTES", 3 * 132)])
def test_the_least_recently_used_entries_go_and_nothing_else(bound, value, folder, monkeypatch):
    monkeypatch.setattr(cache, bound, value)
    for age, name in enumerate(["a3", "a2", "a1"]):
        cache.write(name, bytes(100))
        os.utime(cache._path(name), (10 - age, 10 - age))
    (folder / "a letter.txt").write_bytes(bytes(1000))
    assert cache.read("a1")
    cache.write("a4", bytes(100))
    assert sorted(path.stem for path in folder.iterdir()) == ["a letter", "a1", "a3", "a4"]


PROGRAM = """
import gorg
x = gorg.input("x", "f64[n]")
print(gorg.compile([x], gorg.gradients((x * x).sum(), x))([1, 2]))
"""


@pytest.mark.sweep
def test_eight_processes_fill_one_cache(folder):
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda _: run_python("-c", PROGRAM), range(8)))
    entries = set(folder.iterdir())
    assert len(entries) == 3  # The program, its object file, and the bridge.
    forbid = "from gorg.backends.llvm import linker, module; linker.generate = module.generate = 0"
    runs.append(run_python("-c", forbid + PROGRAM))
    assert {(run.returncode, run.stderr, run.stdout) for run in runs} == {(0, "", "[2. 4.]\n")}
    assert set(folder.iterdir()) == entries


def test_keys_follow_the_source(tmp_path):
    """`cache.py` needs nothing else of the package, so a copy of it stands for all of that."""
    (support := tmp_path / "support").mkdir()
    shutil.copy(ROOT / "gorg" / "support" / "cache.py", support)
    (tmp_path / "deep").mkdir()
    (source := tmp_path / "deep" / "pool.ll").write_text("one")

    def key(before=""):
        program = f"import cache, pathlib, time\n{before}\nprint(cache.key())"
        run = run_python("-S", "-c", program, PYTHONPATH=str(support))
        assert run.returncode == 0, run.stderr
        return run.stdout.strip()

    first = key()
    assert len(first) == 64
    assert key() == first
    # File times come from a clock that can be a tick behind.
    assert key(f"time.sleep(0.02); pathlib.Path({str(source)!r}).write_text('two')") == "None"
    assert key() not in (first, "None")
