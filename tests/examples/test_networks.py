"""examples/cnn.py and examples/char_lstm.py."""

import numpy as np
import pytest
import safetensors.numpy

import char_lstm
import cnn
import gorg
from tests.examples.test_mlp import accuracy_in, encode

FRENCH = "Où est passé l'été ? À la fenêtre, le garçon rêve déjà de la forêt et de Noël.\n" * 5
RUSSIAN = "Вечером мы долго гуляли по городу и говорили про погоду, книги и музыку.\n" * 5
JAPANESE = "今日は天気が良いので、公園へ散歩に行きました。明日は図書館で本を読みます。\n" * 5


@pytest.fixture(autouse=True)
def _restore_the_seed():
    yield
    gorg.random.seed(0)


@pytest.fixture
def stripes(tmp_path):
    """Noisy 8 x 12 images whose label says which rows are bright."""
    for prefix, count in (("train", 250), ("t10k", 30)):
        labels = np.arange(count) % 4
        images = np.random.default_rng(count).integers(0, 50, (count, 8, 12))
        images[np.arange(count), 2 * labels] += 200
        (tmp_path / f"{prefix}-images-idx3-ubyte").write_bytes(encode(images))
        (tmp_path / f"{prefix}-labels-idx1-ubyte").write_bytes(encode(labels))
    return tmp_path


@pytest.mark.usefixtures("without_f64")
def test_the_cnn_learns_and_resumes_exactly(stripes, capsys):
    for name, epochs in (("whole", 4), ("halves", 2), ("halves", 4)):
        cnn.main([str(stripes), f"--epochs={epochs}", f"--checkpoint={stripes / name}"])
        output = capsys.readouterr().out
    assert "is at epoch 2\nepoch 3: " in output
    assert accuracy_in(output) == 100
    np.testing.assert_equal(
        *(safetensors.numpy.load_file(stripes / x) for x in ("whole", "halves"))
    )


def test_the_cnn_names_a_missing_file(tmp_path):
    with pytest.raises(SystemExit, match=r"error: .*train-images-idx3-ubyte is missing"):
        cnn.main([str(tmp_path)])


@pytest.mark.usefixtures("without_f64")
def test_the_lstm_learns_a_text_by_heart(tmp_path, capsys):
    (path := tmp_path / "text").write_text(FRENCH, "utf-16")
    options = ["--steps=150", "--width=48", "--temperature=0.1", "--length=120", "--prompt=Où est"]
    char_lstm.main([str(path), *options])
    assert capsys.readouterr().out == FRENCH[:126] + "\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((FRENCH, name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")),
        ("Plain words, and no mark of their byte order.\n", "utf-16-le"),
        ("Plain for a long time.\n" * 10_000 + "Then a café.", "utf-8"),
        (RUSSIAN, "cp1251"),
        (JAPANESE, "shift-jis"),
    ],
    ids=lambda value: value[:9],
)
def test_the_encoding_is_detected(text, encoding, tmp_path):
    (path := tmp_path / "text").write_text(text, encoding, newline="\r\n")
    assert char_lstm.read_text(path, None) == char_lstm.read_text(path, encoding) == text


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (None, [], "No such file"),
        (b"", [], "too short"),
        (np.random.default_rng(0).bytes(2000), [], "does not look like text"),
        (b"caf\xe9", ["--encoding=utf-8"], "can't decode"),
        (b"abc", ["--encoding=klingon"], "unknown encoding"),
        (b"abc", ["--prompt=cad"], r"lacks: \['d'\]"),
    ],
    ids=range(6),
)
def test_the_lstm_explains_bad_input(data, options, message, tmp_path):
    if data is not None:
        (tmp_path / "text").write_bytes(data)
    with pytest.raises(SystemExit, match=f"error: .*{message}"):
        char_lstm.main([str(tmp_path / "text"), *options])
