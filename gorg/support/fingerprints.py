"""Telling whether gorg's source is that which made something, without searching the package.

Only modules that are loaded can have shaped a result. A *fingerprint* lists their files, after one
digest of them all. Each loaded module's file is read once in a process.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable
from hashlib import sha256

# The package imports this module first, so any file that is older than this is the one it loads.
_IMPORTED = time.time_ns()
PACKAGE = os.path.dirname(os.path.dirname(__file__))
_PREFIX = __name__.partition(".")[0] + "."

# For each file, the spec that it was loaded by and its digest. A reload makes a new spec.
_seen: dict[str, tuple[object, bytes | None]] = {}


def of_loaded() -> bytes | None:
    """One line. It is None if the code that is running cannot be identified."""
    loaded = _loaded()
    return _fingerprint(loaded, loaded)


def is_current(fingerprint: bytes) -> bool:
    """Whether each of its files is the same here: as it was loaded, or else as it would be."""
    _, *files = os.fsdecode(fingerprint).split(" ")
    return _fingerprint(files, _loaded()) == fingerprint


def _fingerprint(files: Iterable[str], loaded: dict[str, bytes | None]) -> bytes | None:
    ordered = sorted(files)
    total = sha256()
    for file in ordered:
        digest = loaded[file] if file in loaded else _digest(file)
        if digest is None:
            return None
        total.update(digest)
    return os.fsencode(" ".join([total.hexdigest(), *ordered]))


def _loaded() -> dict[str, bytes | None]:
    """The digest of each module, by its path within the package."""
    for name, module in sys.modules.copy().items():
        path = getattr(module, "__file__", None) if f"{name}.".startswith(_PREFIX) else None
        if path is None:
            continue
        file = path.removeprefix(PACKAGE + os.sep)
        if file not in _seen or _seen[file][0] is not module.__spec__:
            _seen[file] = module.__spec__, _digest(file)
    return {file: digest for file, (_, digest) in _seen.copy().items()}


def _digest(file: str) -> bytes | None:
    """None after an edit or an upgrade under a running process, or in an archive."""
    try:
        with open(os.path.join(PACKAGE, file), "rb", buffering=0) as source:
            content = source.read()
            changed = os.fstat(source.fileno()).st_ctime_ns
    except OSError:
        return None
    return sha256(content).digest() if changed < _IMPORTED else None
