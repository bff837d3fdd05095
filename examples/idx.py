"""Read MNIST, or a data set in its format such as Fashion-MNIST, from a folder of IDX files."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np

Split = tuple[np.ndarray, np.ndarray]
"""Images and their labels."""

GZIP_MAGIC = b"\x1f\x8b"
UNSIGNED_BYTE = 0x08


class DataError(Exception):
    """A file is missing, damaged or of another kind. The message is one line, and names it."""


def read_array(path: Path, rank: int) -> np.ndarray:
    """The array of bytes in an IDX file. Its content, not its name, says whether it is gzipped."""
    try:
        data = path.read_bytes()
        if data.startswith(GZIP_MAGIC):
            data = gzip.decompress(data)
    except EOFError as error:
        raise DataError(f"{path} is cut off: its gzip stream ends early") from error
    except (OSError, zlib.error) as error:
        raise DataError(f"{path} cannot be read: {error}") from error

    magic = bytes([0, 0, UNSIGNED_BYTE, rank])
    if not magic.startswith(data[:4]):
        raise DataError(f"{path} is not an IDX file of unsigned bytes with rank {rank}")
    header = struct.Struct(f">4x{rank}I")
    if len(data) < header.size:
        raise DataError(f"{path} is cut off inside its header")

    shape = header.unpack_from(data)
    expected, found = math.prod(shape), len(data) - header.size
    if found != expected:
        fault = "cut off" if found < expected else "too long"
        raise DataError(f"{path} is {fault}: shape {shape} takes {expected} bytes, not {found}")
    if expected == 0:
        raise DataError(f"{path} holds no data: its shape is {shape}")
    return np.frombuffer(data, np.uint8, offset=header.size).reshape(shape)


def find_file(folder: Path, stem: str, rank: int) -> Path:
    """The file `STEM-idxRANK-ubyte`, under any of the names that it is distributed with."""
    paths = [folder / f"{stem}{mark}idx{rank}-ubyte{end}" for mark in "-." for end in ("", ".gz")]
    for path in paths:
        if path.is_file():
            return path
    raise DataError(f"{paths[0]} is missing, with or without .gz")


def read_split(folder: Path, prefix: str, image_shape: tuple[int, ...] | None = None) -> Split:
    images_path = find_file(folder, f"{prefix}-images", 3)
    labels_path = find_file(folder, f"{prefix}-labels", 1)
    images, labels = read_array(images_path, 3), read_array(labels_path, 1)
    if len(labels) != len(images):
        raise DataError(f"{labels_path} has {len(labels)} labels for {len(images)} images")
    if image_shape not in (None, images.shape[1:]):
        raise DataError(f"{images_path} has images of shape {images.shape[1:]}, not {image_shape}")
    return images, labels


def read_mnist(folder: Path) -> tuple[Split, Split]:
    """The training and test sets, each as `u8[n, height, width]` images and `u8[n]` labels."""
    train = read_split(folder, "train")
    return train, read_split(folder, "t10k", image_shape=train[0].shape[1:])
