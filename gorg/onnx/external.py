"""Reading the tensors that a model keeps in other files.

A model may be a stranger's, and it chooses the names of those files. So it must not be able to make
weights of any file that the user can read.
"""

from __future__ import annotations

import os
import stat
from pathlib import Path

from onnx import TensorProto
from onnx.external_data_helper import ExternalDataInfo

import gorg


def read_into(tensor: TensorProto, model: Path) -> None:
    """Give the tensor its bytes, from the file that it names beside `model`."""
    info = ExternalDataInfo(tensor)
    location = os.fsdecode(info.location)
    try:
        with _resolved(Path(location), model).open("rb") as file:
            start = info.offset or 0
            size = os.fstat(file.fileno()).st_size
            end = max(start, size) if info.length is None else start + info.length
            if end > size:
                raise ValueError(f"{location!r} has {size} bytes, and {tensor.name!r} needs {end}")
            file.seek(start)
            tensor.raw_data = file.read(end - start)
    except OSError as error:
        raise gorg.FormatError(
            f"{model} keeps {tensor.name!r} in {location!r}, which is not read: "
            f"{error.strerror or error}"
        ) from error
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]


def _resolved(location: Path, model: Path) -> Path:
    """The file itself, if it is below the model's folder or is a link into its real folder.

    The two differ where the model is a link too, as in the Hugging Face cache.
    """
    if location.is_absolute():
        raise PermissionError("the path is absolute, and must be relative to the model's folder")
    if ".." in location.parts:
        raise PermissionError("the path has '..', which could lead outside the model's folder")
    for folder in location.parents[:-1]:
        if (model.parent / folder).is_symlink():
            raise PermissionError(f"the folder {str(folder)!r} is a link, and only a file may be")
    path = model.parent / location
    target = Path(os.path.realpath(path))
    real_folder = model.resolve().parent
    if path.is_symlink() and not target.is_relative_to(real_folder):
        raise PermissionError(
            f"it is a link to {target}, outside {real_folder}, which holds the model's file;"
            " if you trust the model, put a copy in place of the link"
        )
    status = target.stat()
    if not stat.S_ISREG(status.st_mode):
        raise PermissionError("it is not a regular file")
    if status.st_nlink > 1:
        raise PermissionError(
            "it is a hard link, perhaps to a file outside the model's folder;"
            " if you trust the model, put a copy in its place"
        )
    return target
