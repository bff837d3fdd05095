"""examples/mlp.py, and its reader of IDX files."""

import gzip
import re
import struct
import subprocess
import sys

import numpy as np
import pytest

import idx
import mlp

IMAGES = "train-images-idx3-ubyte"


def encode(array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def stripes(count):
    """Noisy 3 x 5 images whose label is the number of their one bright row."""
    labels = np.arange(count) % 3
    images = np.random.default_rng(count).integers(0, 50, (count, 3, 5))
    images[np.arange(count), labels] += 200
    return images, labels


TRAIN, TEST = stripes(300), stripes(30)
FILES = {
    IMAGES: encode(TRAIN[0]),
    "train-labels-idx1-ubyte": encode(TRAIN[1]),
    "t10k-images-idx3-ubyte": encode(TEST[0]),
    "t10k-labels-idx1-ubyte": encode(TEST[1]),
}
GZIPPED = gzip.compress(FILES[IMAGES])


@pytest.fixture
def folder(tmp_path):
    for name, data in FILES.items():
        (tmp_path / name).write_bytes(data)
    return tmp_path


def run_script(*args):
    command = [sys.executable, mlp.__file__, *args]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


def accuracy_in(output):
    return float(re.search(r"accuracy: ([\d.]+)%", output)[1])


def test_learns_the_digits():
    result = run_script()
    assert result.returncode == 0, result.stderr
    assert "f32[batch, 64] -> i64[batch]" in result.stdout
    assert "40/40" in result.stderr
    assert accuracy_in(result.stdout) >= 96


@pytest.mark.sweep
def test_learns_the_digits_as_well_on_opencl_as_on_the_cpu(opencl, capsys):
    def accuracy(backend):
        mlp.main(["--backend", backend])
        return accuracy_in(capsys.readouterr().out)

    on_device = accuracy(opencl)
    assert on_device >= 96
    # Sums are taken in another order, which may tip an image or two of the 360.
    assert on_device == pytest.approx(accuracy("llvm"), abs=0.6)


@pytest.mark.usefixtures("without_f64")
def test_learns_from_idx_files(folder, backend, capsys):
    mlp.main(["--data", str(folder), "--backend", backend])
    output = capsys.readouterr().out
    assert "f32[batch, 15]" in output
    assert accuracy_in(output) == 100


@pytest.mark.parametrize("mark", ["-", "."])
@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzipped"])
def test_reads_every_spelling(tmp_path, mark, suffix, pack):
    for name, data in FILES.items():
        (tmp_path / (name.replace("-idx", f"{mark}idx") + suffix)).write_bytes(pack(data))
    np.testing.assert_equal(idx.read_mnist(tmp_path), (TRAIN, TEST))


BAD_FILES = {
    "empty": (IMAGES, b"", "cut off"),
    "cut header": (IMAGES, FILES[IMAGES][:10], "cut off"),
    "cut data": (IMAGES, FILES[IMAGES][:-1], "cut off"),
    "cut gzip": (IMAGES, GZIPPED[:-20], "cut off"),
    "cut, then gzipped": (IMAGES, gzip.compress(FILES[IMAGES][:-1]), "cut off"),
    "huge shape": (IMAGES, b"\0\0\x08\x03" + b"\xff" * 12, "cut off"),
    "trailing data": (IMAGES, FILES[IMAGES] + b"\0", "too long"),
    "damaged gzip": (IMAGES, GZIPPED[:10] + b"\xff" * 50, "cannot be read"),
    "wrong checksum": (IMAGES, GZIPPED[:-8] + bytes(8), "cannot be read"),
    "web page": (IMAGES, b"<html>404 Not Found</html>", "not an IDX file"),
    "floats": (IMAGES, b"\0\0\x0d" + FILES[IMAGES][3:], "not an IDX file"),
    "labels as images": (IMAGES, encode(TRAIN[1]), "not an IDX file"),
    "no images": (IMAGES, encode(np.zeros((0, 3, 5))), "no data"),
    "too few labels": ("train-labels-idx1-ubyte", encode(TEST[1]), "30 labels for 300 images"),
    "other size": ("t10k-images-idx3-ubyte", encode(np.zeros((30, 4, 4))), "(4, 4), not (3, 5)"),
}


@pytest.mark.parametrize(("name", "data", "fault"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_is_named_in_one_line(folder, name, data, fault):
    (folder / name).write_bytes(data)
    with pytest.raises(SystemExit) as stopped:
        mlp.main(["--data", str(folder)])
    [message] = stopped.value.code.splitlines()
    assert str(folder / name) in message
    assert fault in message


def test_a_missing_file_is_named_without_a_traceback(folder):
    missing = folder / "t10k-labels-idx1-ubyte"
    missing.unlink()
    result = run_script("--data", folder)
    assert result.returncode == 1
    assert result.stderr == f"error: {missing} is missing, with or without .gz\n"
