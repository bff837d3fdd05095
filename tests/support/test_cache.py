"""The folder and its entries. What is kept in it is tested in backends/llvm/test_caching.py."""

import os
import pwd
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gorg.support import cache, fingerprints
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


def test_any_damage_is_a_miss(folder, monkeypatch):
    monkeypatch.setattr(fingerprints, "_loaded", lambda: {"a.py": b"a"})  # For a short entry.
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


@pytest.mark.parametrize(("bound", "value"), [("_MAX_ENTRIES", 3), ("_MAX_BYTES", 3 * 133)])
def test_the_least_recently_used_entries_go_and_nothing_else(bound, value, folder, monkeypatch):
    monkeypatch.setattr(cache, bound, value)
    monkeypatch.setattr(fingerprints, "of_loaded", lambda: b"")
    monkeypatch.setattr(fingerprints, "is_current", lambda _: True)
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
    forbid = "from gorg.backends.llvm import codegen as c, module as m; c.generate = m.generate = 0"
    runs.append(run_python("-c", forbid + PROGRAM))
    assert {(run.returncode, run.stderr, run.stdout) for run in runs} == {(0, "", "[2. 4.]\n")}
    assert set(folder.iterdir()) == entries


@pytest.fixture
def in_copy(tmp_path, folder):
    """Runs a program with a package that has only the cache, an `early` module and a `late` one."""
    package = tmp_path / "gorg"
    (package / "support").mkdir(parents=True)
    for name in ("cache.py", "fingerprints.py"):
        shutil.copy(ROOT / "gorg" / "support" / name, package / "support")
    for name in ("__init__", "early", "late"):
        (package / f"{name}.py").write_text("x = 1")
    start = f"""
import importlib, pathlib, sys, time
sys.path.insert(0, {str(tmp_path)!r})
from gorg.support import cache
from gorg import early
def edit(name, x=2):
    time.sleep(0.02)  # File times come from a clock that can be a tick behind.
    pathlib.Path({str(package)!r}, name + ".py").write_text(f"x = {{x}}")
def write(): cache.write(cache.key(), b"code")
def read(): print(cache.read(cache.key()) is not None)
"""

    def run(program):
        done = run_python("-S", "-B", "-c", start + program)
        assert done.returncode == 0, done.stderr
        return [word == "True" for word in done.stdout.split()]

    return run


@pytest.mark.parametrize("edited", ["__init__", "early", "late"])
def test_an_entry_is_served_only_to_the_source_that_made_it(edited, in_copy):
    in_copy("read(); import gorg.late; write()")
    assert in_copy(f"read(); edit({edited!r})") == [True]
    assert in_copy(f"read(); edit({edited!r}, 1)") == [False]
    assert in_copy("read()") == [True]


def test_a_module_that_was_not_loaded_does_not_count(in_copy):
    assert in_copy("edit('late'); write(); read()") == [True]
    assert in_copy("import gorg.late; read()") == [True]


@pytest.mark.parametrize(
    "program",
    [
        "edit('early'); write()",
        "edit('late'); import gorg.late; write()",
        "write(); edit('early'); write()",
        "write(); edit('early'); importlib.reload(early); assert not cache.read(cache.key())",
    ],
)
def test_an_edit_under_a_running_process_leaves_no_entry_for_the_new_source(program, in_copy):
    in_copy(program)
    assert in_copy("read()") == [False]


def test_a_later_write_reads_no_source(folder, monkeypatch):
    written(b"code")
    monkeypatch.setattr(fingerprints, "_digest", None)
    assert cache.read(written(b"more", "other")[0]) == b"more"
