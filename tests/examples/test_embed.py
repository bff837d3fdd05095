"""examples/embed.py and its model, beside ONNX Runtime."""

import numpy as np
import pytest

import embed
import gorg


@pytest.mark.peer
def test_one_compile_agrees_with_onnx_runtime_at_any_size():
    import onnxruntime

    path = embed.fetch(embed.MODEL) / "onnx/model.onnx"
    model, session = gorg.onnx.load(path), onnxruntime.InferenceSession(path)
    compiled = gorg.compile(model.inputs, model.outputs)
    rng = np.random.default_rng(0)
    for batch, length in [(1, 1), (1, 7), (3, 33), (8, 128), (2, 512)]:
        is_token = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
        feed = {
            "input_ids": rng.integers(0, 30522, (batch, length)),
            "attention_mask": is_token.astype(np.int64),
            "token_type_ids": rng.integers(0, 2, (batch, length)),
        }
        np.testing.assert_allclose(compiled(**feed), session.run(None, feed), rtol=0, atol=1e-4)
    with pytest.raises(gorg.TypeCheckError, match="512"):
        compiled(*[np.ones((1, 513), np.int64)] * 3)


@pytest.mark.peer
def test_the_encoder_can_be_fine_tuned():
    model = gorg.onnx.load(embed.fetch(embed.MODEL) / "onnx/model.onnx")
    labels = gorg.input("labels", "i64[batch_size]")
    loss = gorg.nn.cross_entropy(gorg.nn.Linear(384, 2)(model.outputs[0].mean(1)), labels)
    updates = gorg.optim.Adam(1e-4).minimize(loss)
    assert set(model.parameters()) <= updates.keys()
    step = gorg.compile([*model.inputs, labels], loss, updates=updates)
    tokens = np.random.default_rng(0).integers(1000, 30000, (4, 8))
    losses = [step(tokens, 0 * tokens + 1, 0 * tokens, [0, 1, 0, 1]) for _ in range(10)]
    assert losses[-1] < losses[0] / 2


@pytest.mark.peer
@pytest.mark.usefixtures("without_f64")
def test_it_finds_the_sentence_about_baking(capsys):
    embed.main([])
    assert "Knead the dough" in capsys.readouterr().out.splitlines()[0]


def test_a_folder_without_a_model(tmp_path):
    with pytest.raises(SystemExit, match="error: .*tokenizer.json"):
        embed.main(["--model", str(tmp_path)])
