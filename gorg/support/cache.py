"""Bytes kept on disk between processes, each under a hash of all that they were made from.

An entry is one file: a checksum, a line that says which source made it, then the bytes. It appears
whole, by a rename, so no lock is needed. Whatever goes wrong with the folder or a file is a miss,
and costs only time.
"""

from __future__ import annotations

import contextlib
import functools
import os
import stat
import sys
from hashlib import sha256

from gorg.support import fingerprints

_SUFFIX = ".gorg-cache"
# These bound each sixteenth of the cache, so that a write need not look at every entry.
_MAX_ENTRIES = 256
_MAX_BYTES = 32 * 2**20


def key(*parts: object) -> str:
    """A name for what gorg makes from `parts`, whose `repr` must say all there is to them."""
    # Installations that share a folder would otherwise keep replacing each other's entries.
    setting = fingerprints.PACKAGE, sys.version, os.geteuid()
    return sha256(repr((setting, parts)).encode()).hexdigest()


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
        source, _, made = content.partition(b"\n")
        if is_own and checksum == _checksum(name, content) and fingerprints.is_current(source):
            with contextlib.suppress(OSError):
                os.utime(file.fileno())  # The least recently used go first.
            return made
    return None


def write(name: str | None, made: bytes) -> None:
    if name is None:
        return
    path = _path(name)
    partial = _path(f"{name}.{os.urandom(8).hex()}")
    folder = os.path.dirname(path)
    with contextlib.suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        source = fingerprints.of_loaded()
        if source is None:
            return
        content = source + b"\n" + made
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
