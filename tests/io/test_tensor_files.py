"""Each dtype in a safetensors file."""

import json

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import gorg
from gorg.io import tensor_files
from gorg.types import dtypes


def any_bits(dtype, *shape):
    raw = np.random.default_rng(0).bytes(int(np.prod(shape)) * dtype.itemsize)
    return np.frombuffer(raw, dtype).reshape(shape)


@pytest.mark.parametrize("name", ["f16", "bf16", "c64", "c128"])
def test_arrays_keep_their_dtypes_and_bits(name, tmp_path):
    dtype = dtypes.BY_NAME[name]
    arrays = {"scalar": any_bits(dtype), "empty": any_bits(dtype, 0, 2)}
    arrays |= {"strided": any_bits(dtype, 5, 2).T, "pairs": np.ones((3, 2))}
    tensor_files.write(tmp_path / "file", arrays, {})
    found, _ = tensor_files.read(tmp_path / "file")
    for key, array in arrays.items():
        assert (found[key].dtype, found[key].shape) == (array.dtype, array.shape)
        assert found[key].tobytes() == array.tobytes()


def test_other_readers_see_native_dtypes_and_pairs_of_f64(tmp_path):
    arrays = {name: np.ones(3, dtypes.BY_NAME[name]) for name in ("f16", "bf16", "c64", "c128")}
    tensor_files.write(tmp_path / "file", arrays, {})
    with safetensors.safe_open(tmp_path / "file", "numpy") as file:
        assert [file.get_slice(x).get_dtype() for x in arrays] == ["F16", "BF16", "C64", "F64"]
        assert file.get_tensor("c128").tolist() == [[1, 0]] * 3


@pytest.mark.parametrize("names", ["[]", '["odd"]', '["real"]', '["lost"]', "[[]]", "3", "["])
def test_a_wrong_list_of_c128_arrays_is_damage(names, tmp_path):
    path = tmp_path / "file"
    tensor_files.write(path, {"z": np.ones(3, complex), "odd": np.ones(3), "real": np.eye(2)}, {})
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    assert json.loads(metadata["gorg.c128"]) == ["z"]
    arrays = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(arrays, path, metadata | {"gorg.c128": names})
    with pytest.raises(gorg.FormatError, match="damaged"):
        tensor_files.read(path)
