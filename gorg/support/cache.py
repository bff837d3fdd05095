"""Bytes kept on disk between processes, each under a hash of all that they were made from.

An entry is one file: a checksum, then the bytes. It appears whole, by a rename, so no lock is
needed. Whatever goes wrong with the folder or a file is a miss, and costs only time.
"""

from __future__ import annotations

import contextlib
import functools
import os
import stat
import sys
import time
from collections.abc import Iterator
from hashlib import sha256

# The package imports this module first, so any file that is older than this is the one it loads.
_IMPORTED = time.time_ns()
_PACKAGE = os.path.dirname(os.path.dirname(__file__))

_SUFFIX = ".gorg-cache"
# These bound each sixteenth of the cache, so that a write need not look at every entry.
_MAX_ENTRIES = 256
_MAX_BYTES = 32 * 2**20


def key(*parts: object) -> str | None:
    """A name for what gorg makes from `parts`, whose `repr` must say all there is to them.

    It is None if the code that is running cannot be identified, and then nothing is kept.
    """
    source = _source_hash()
    if source is None:
        return None
    return sha256(repr((source, sys.version, os.geteuid(), parts)).encode()).hexdigest()


def read(name: str | None) -> bytes | None:
    if name is None:
        return None
    with contextlib.suppress(OSError), open(_path(name), "rb") as file:
        status = os.fstat(file.fileno())
        checksum = file.read(sha256().digest_size)
        content = file.read()
        # Entries hold machine code, so one that another user could have written is not trusted.
        is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        is_own = status.st_uid == os.geteuid() and not is_shared
        if is_own and checksum == _checksum(name, content):
            with contextlib.suppress(OSError):
                os.utime(file.fileno())  # The least recently used go first.
            return content
    return None


def write(name: str | None, content: bytes) -> None:
    # Some modules are imported late, perhaps from files that have changed since the key was made.
    if name is None or not _is_source_as_imported():
        return
    path = _path(name)
    partial = _path(f"{name}.{os.urandom(8).hex()}")
    folder = os.path.dirname(path)
    with contextlib.suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        try:
            with open(partial, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
                file.write(_checksum(name, content) + content)
            os.replace(partial, path)
        except OSError:
            os.unlink(partial)
        _trim(folder, name[0])


def _path(name: str) -> str:
    return os.path.join(os.environ.get("GORG_CACHE_DIR") or _default_folder(), name + _SUFFIX)


def _default_folder() -> str:
    import platformdirs

    # For a user with no home, as in some containers, it raises or leaves the `~` in place.
    with contextlib.suppress(RuntimeError):
        folder = platformdirs.user_cache_dir("gorg")
        if os.path.isabs(folder):
            return folder
    return os.devnull


def _checksum(name: str, content: bytes) -> bytes:
    """It covers the name, so that a sound entry under another's name is refused too."""
    return sha256(name.encode() + content).digest()


def _trim(folder: str, digit: str) -> None:
    """Of the entries whose names start with `digit`, delete those beyond the bounds."""
    found = []
    for name in os.listdir(folder):
        if name.startswith(digit) and name.endswith(_SUFFIX):
            path = os.path.join(folder, name)
            with contextlib.suppress(OSError):  # Other processes are trimming too.
                status = os.stat(path)
                found.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for newer, (_, size, path) in enumerate(sorted(found, reverse=True)):
        total += size
        if newer >= _MAX_ENTRIES or total > _MAX_BYTES:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _source_files() -> Iterator[str]:
    for folder, _, names in os.walk(_PACKAGE):
        yield from (os.path.join(folder, name) for name in names if name.endswith((".py", ".ll")))


def _is_source_as_imported() -> bool:
    """It is not after an edit or an upgrade under a running process, or in an archive."""
    try:
        changed = {path: os.stat(path).st_ctime_ns for path in _source_files()}
    except OSError:
        return False
    return __file__ in changed and max(changed.values()) < _IMPORTED


@functools.cache
def _source_hash() -> str | None:
    contents = sha256()
    try:
        for path in sorted(_source_files()):
            with open(path, "rb") as file:
                contents.update(os.fsencode(path[len(_PACKAGE) :]) + sha256(file.read()).digest())
    except OSError:
        return None
    return contents.hexdigest() if _is_source_as_imported() else None
