"""Safetensors files, with what the format lacks: a version, a checksum and an atomic write."""

from __future__ import annotations

import contextlib
import io
import json
import math
import os
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import safetensors
import safetensors.numpy

from gorg.backends.claims import Claim
from gorg.errors import BadValueError, FormatError
from gorg.graph.node import Variable
from gorg.types import dtypes

StrPath = str | os.PathLike[str]

VERSION = 1
"""Of the format that docs/files.md describes. Every earlier one must stay readable."""

_DTYPES = {name.upper(): dtype for name, dtype in dtypes.BY_NAME.items()}
# Elements to read at a time, where they do not go straight to their place.
_PIECE = 2**18
# The format has no c128. Such an array is stored as f64, with one more axis for the two parts, and
# this item of the metadata lists the names.
_PAIRS = "gorg.c128"


def _checksum(arrays: Mapping[str, np.ndarray | Entry], contents: str) -> str:
    total = zlib.crc32(contents.encode())
    for name, entry in sorted(arrays.items()):
        label = f"{name} {dtypes.NAMES[entry.dtype]}{list(entry.shape)}"
        total = zlib.crc32(label.encode(), total)
        for piece in entry.pieces() if isinstance(entry, Entry) else [entry.reshape(-1)]:
            total = zlib.crc32(piece.view(np.uint8).data, total)
    return f"{total:08x}"


def write(path: StrPath, arrays: Mapping[str, np.ndarray], contents: Mapping[str, Any]) -> None:
    """Whenever the process or the machine stops, `path` is the old file or the new one."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise BadValueError(f"cannot save {path}: it exists, and is not a file")
    if "__metadata__" in arrays:
        raise BadValueError("safetensors reserves the name '__metadata__'")
    unfit = [name for name in arrays if name.encode(errors="ignore").decode() != name]
    if unfit:
        raise BadValueError(f"cannot save {path}: safetensors needs UTF-8 names, not {unfit[0]!r}")
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(contents)
    metadata = {
        "gorg.version": str(VERSION),
        "gorg.contents": text,
        "gorg.crc32": _checksum(arrays, text),
    }
    pairs = {x: y[..., None].view(dtypes.F64) for x, y in arrays.items() if y.dtype == dtypes.C128}
    if pairs:
        metadata[_PAIRS] = json.dumps(sorted(pairs))

    folder = target.with_name(f".gorg-{secrets.token_hex(8)}.tmp")
    folder.mkdir()
    try:
        # The library makes its file private. It should have the old one's mode, or the umask's.
        temporary = folder / target.name
        temporary.touch()
        mode = (target if target.exists() else temporary).stat().st_mode
        safetensors.numpy.save_file({**arrays, **pairs}, temporary, metadata)
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.chmod(mode)
        temporary.replace(target)
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot save {path}: {error}") from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def arrays_of(
    entries: Callable[[], Mapping[str, Variable | np.ndarray]],
) -> Iterator[dict[str, np.ndarray]]:
    """The values of one moment, without copies: until the block ends, any update of them waits."""
    listed = entries()
    while True:
        claimed = frozenset(x._storage for x in listed.values() if isinstance(x, Variable))
        with Claim(claimed, frozenset()):
            # A load that came first may have set a rate, or made an optimiser's state.
            listed = entries()
            if all(x._storage in claimed for x in listed.values() if isinstance(x, Variable)):
                yield {
                    name: x._storage.on_host() if isinstance(x, Variable) else x
                    for name, x in listed.items()
                }
                return


def write_entries(
    path: StrPath, entries: Mapping[str, Variable | np.ndarray], contents: Mapping[str, Any]
) -> None:
    with arrays_of(lambda: entries) as arrays:
        write(path, arrays, contents)


@contextlib.contextmanager
def assigned(values: Mapping[Variable, np.ndarray | Entry]) -> Iterator[None]:
    """Give the variables values that fit them. With the block, that is one update."""
    storages = frozenset(variable._storage for variable in values)
    with Claim(storages, storages):
        for file in {value.file for value in values.values() if isinstance(value, Entry)}:
            file.require_unchanged()
        for variable, value in values.items():
            storage = variable._storage
            if isinstance(value, Entry):
                value.read_into(storage.host)
            else:
                storage.host[...] = value
            storage.changed_on_host()
        yield


class _File:
    """It stays open, so a save that replaces the path meanwhile does not affect it."""

    def __init__(self, path: StrPath, stream: io.BufferedReader) -> None:
        self.path = path
        self.stream = stream
        self._first = self._status()

    def _status(self) -> tuple[int, int]:
        status = os.fstat(self.stream.fileno())
        return status.st_size, status.st_mtime_ns

    def require_unchanged(self) -> None:
        if self._status() != self._first:
            raise FormatError(f"{self.path} was written to while it was being read")

    def read_into(self, array: np.ndarray, offset: int) -> None:
        self.stream.seek(offset)
        if self.stream.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
            raise FormatError(f"{self.path} was cut short while it was being read")


@attrs.frozen(eq=False)
class Entry:
    """An array that is still in its file, so that a load needs no room for a copy."""

    file: _File
    offset: int
    dtype: dtypes.DType
    shape: tuple[int, ...]

    def read(self) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        self.read_into(array)
        return array

    def read_into(self, target: np.ndarray) -> None:
        if self.dtype == target.dtype:
            return self.file.read_into(target, self.offset)
        for number, piece in enumerate(self.pieces()):
            target.reshape(-1)[number * _PIECE :][:_PIECE] = piece

    def pieces(self) -> Iterator[np.ndarray]:
        """Its elements in order, as short vectors."""
        count = math.prod(self.shape)
        for start in range(0, count, _PIECE):
            piece = np.empty(min(count - start, _PIECE), self.dtype)
            self.file.read_into(piece, self.offset + start * piece.itemsize)
            yield piece


def read(path: StrPath) -> tuple[dict[str, np.ndarray], dict[str, Any] | None]:
    """The arrays, and the contents if gorg wrote the file."""
    with opened(path) as (entries, contents):
        return {name: entry.read() for name, entry in entries.items()}, contents


@contextlib.contextmanager
def opened(path: StrPath) -> Iterator[tuple[dict[str, Entry], dict[str, Any] | None]]:
    """`read`, but each array is left in the file, which has been checked from end to end."""
    with open(path, "rb") as stream:
        file = _File(path, stream)
        header = _header(file)
        metadata = header.pop("__metadata__", None) or {}
        start = stream.tell()
        version = metadata.get("gorg.version", "")
        if version.isdecimal() and float(version) > VERSION:
            raise FormatError(
                f"{path} is in version {version} of gorg's format, and this release reads up to"
                f" version {VERSION}; upgrade gorg"
            )
        entries = {name: _entry(file, start, name, header[name]) for name in sorted(header)}
        entries |= _joined_pairs(path, entries, metadata.get(_PAIRS, "[]"))
        yield entries, _contents(path, entries, metadata)


def _header(file: _File) -> dict[str, Any]:
    """The library checks it. Its reader for NumPy has no bf16, and maps the whole file."""
    path = file.path
    first = file.stream.read(8)
    try:
        with safetensors.safe_open(path, "numpy"):
            header: dict[str, Any] = json.loads(file.stream.read(int.from_bytes(first, "little")))
    except safetensors.SafetensorError as error:
        if first.startswith((b"PK\x03\x04", b"\x80\x02\x8a")):  # A zip file, or an older pickle.
            raise FormatError(
                f"{path} is not a safetensors file. If torch.save wrote it, use"
                " model.load_state_dict(torch.load(path))"
            ) from None
        raise FormatError(f"{path} is damaged, or is not a safetensors file: {error}") from None
    return header


def _entry(file: _File, start: int, name: str, described: Mapping[str, Any]) -> Entry:
    what = f"{name!r} in {file.path}"
    format = described["dtype"]
    if format not in _DTYPES:
        raise FormatError(f"{what} has the dtype {format}, which gorg cannot read")
    offset = start + described["data_offsets"][0]
    entry = Entry(file, offset, _DTYPES[format], tuple(described["shape"]))
    try:
        np.broadcast_to(np.zeros((), entry.dtype), entry.shape)
    except ValueError as error:
        raise FormatError(f"{what} has an impossible shape: {error}") from None
    return entry


def _joined_pairs(path: StrPath, entries: Mapping[str, Entry], names: str) -> dict[str, Entry]:
    with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
        pairs = {name: entries[name] for name in json.loads(names)}
        if all(x.dtype == dtypes.F64 and x.shape[-1:] == (2,) for x in pairs.values()):
            return {
                name: attrs.evolve(entry, dtype=dtypes.C128, shape=entry.shape[:-1])
                for name, entry in pairs.items()
            }
    raise FormatError(f"{path} is damaged: its list of c128 arrays is wrong")


def _contents(
    path: StrPath, entries: Mapping[str, Entry], metadata: Mapping[str, str]
) -> dict[str, Any] | None:
    if not any(key.startswith("gorg.") for key in metadata):
        # There is no checksum, but a disk that fails must do so before any variable is changed.
        for entry in entries.values():
            for _ in entry.pieces():
                pass
        return None
    text = metadata.get("gorg.contents", "")
    is_current = metadata.get("gorg.version") == str(VERSION)
    if not is_current or metadata.get("gorg.crc32") != _checksum(entries, text):
        raise FormatError(f"{path} is damaged: it is not what gorg wrote")
    with contextlib.suppress(ValueError, RecursionError):
        contents = json.loads(text)
        if isinstance(contents, dict):
            return contents
    raise FormatError(f"{path} is damaged: its contents are not a JSON object")
