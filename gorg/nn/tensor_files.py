"""Safetensors files, with what the format lacks: a version, a checksum and an atomic write."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from gorg.backends.storage import Claim
from gorg.errors import BadValueError, FormatError
from gorg.graph.node import Variable
from gorg.types import dtypes

StrPath = str | os.PathLike[str]

VERSION = 1
"""Of the format that docs/training.md describes. Every earlier one must stay readable."""

_DTYPES = {name.upper(): dtype for name, dtype in dtypes.BY_NAME.items()}


def _checksum(arrays: Mapping[str, np.ndarray], contents: str) -> str:
    total = zlib.crc32(contents.encode())
    for name, array in sorted(arrays.items()):
        label = f"{name} {dtypes.NAMES[array.dtype]}{list(array.shape)}"
        total = zlib.crc32(array.reshape(-1).data, zlib.crc32(label.encode(), total))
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
    if unfit := [name for name in arrays if name.encode(errors="ignore").decode() != name]:
        raise BadValueError(f"cannot save {path}: safetensors needs UTF-8 names, not {unfit[0]!r}")
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(contents)
    metadata = {
        "gorg.version": str(VERSION),
        "gorg.contents": text,
        "gorg.crc32": _checksum(arrays, text),
    }

    folder = target.with_name(f".gorg-{secrets.token_hex(8)}.tmp")
    folder.mkdir()
    try:
        # The library makes its file private. It should have the old one's mode, or the umask's.
        (temporary := folder / target.name).touch()
        mode = (target if target.exists() else temporary).stat().st_mode
        safetensors.numpy.save_file(arrays, temporary, metadata)
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.chmod(mode)
        temporary.replace(target)
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot save {path}: {error}") from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_entries(
    path: StrPath, entries: Mapping[str, Variable | np.ndarray], contents: Mapping[str, Any]
) -> None:
    """A step on another thread waits, so the file is of one moment and nothing is copied."""
    storages = {name: x._storage for name, x in entries.items() if isinstance(x, Variable)}
    arrays = {name: x for name, x in entries.items() if isinstance(x, np.ndarray)}
    with Claim(frozenset(storages.values()), frozenset()):
        arrays |= {name: storage.on_host() for name, storage in storages.items()}
        write(path, arrays, contents)


def read(path: StrPath) -> tuple[dict[str, np.ndarray], dict[str, Any] | None]:
    """The arrays, with f16 and bf16 widened, and the contents if gorg wrote the file."""
    # Not mapped, since the library's NumPy reader has no bf16.
    data = Path(path).read_bytes()
    try:
        entries = safetensors.deserialize(data)  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        if data.startswith((b"PK\x03\x04", b"\x80\x02\x8a")):
            raise FormatError(
                f"{path} is not a safetensors file. If torch.save wrote it, use"
                " model.load_state_dict(torch.load(path))"
            ) from None
        raise FormatError(f"{path} is damaged, or is not a safetensors file: {error}") from None
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    metadata = header.get("__metadata__") or {}

    version = metadata.get("gorg.version", "")
    if version.isdecimal() and float(version) > VERSION:
        raise FormatError(
            f"{path} is in version {version} of gorg's format, and this release reads up to"
            f" version {VERSION}; upgrade gorg"
        )
    arrays = {name: _as_array(entry, f"{name!r} in {path}") for name, entry in sorted(entries)}
    if not any(key.startswith("gorg.") for key in metadata):
        return arrays, None
    text = metadata.get("gorg.contents", "")
    if version != str(VERSION) or metadata.get("gorg.crc32") != _checksum(arrays, text):
        raise FormatError(f"{path} is damaged: it is not what gorg wrote")
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(contents := json.loads(text), dict):
            return arrays, contents
    raise FormatError(f"{path} is damaged: its contents are not a JSON object")


def _as_array(entry: Mapping[str, Any], what: str) -> np.ndarray:
    match entry["dtype"]:
        case "BF16":  # The upper half of an f32.
            flat = (np.frombuffer(entry["data"], np.uint16).astype(np.uint32) << 16).view("f4")
        case "F16":
            flat = np.frombuffer(entry["data"], np.float16).astype(np.float32)
        case name if name in _DTYPES:
            flat = np.frombuffer(entry["data"], _DTYPES[name])
        case name:
            raise FormatError(f"{what} has the dtype {name}, which gorg cannot read")
    try:
        return flat.reshape(entry["shape"])
    except ValueError as error:
        raise FormatError(f"{what} has an impossible shape: {error}") from None
