"""examples/gpt2.py, on a tiny random model and on distilgpt2."""

import json
from itertools import islice, pairwise

import numpy as np
import pytest
import safetensors.numpy
import tokenizers

import gpt2

CONFIG = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "vocab_size": 50,
    "eos_token_id": 49,
    "n_positions": 20,
    "n_embd": 12,
    "n_head": 3,
    "n_layer": 2,
    "layer_norm_epsilon": 1e-5,
}
IN_A_BLOCK = {
    "ln_1": (12,),
    "attn.c_attn": (12, 36),
    "attn.c_proj": (12, 12),
    "ln_2": (12,),
    "mlp.c_fc": (12, 48),
    "mlp.c_proj": (48, 12),
}


def random_weights():
    layers = {f"h.{k}.{name}": shape for k in range(2) for name, shape in IN_A_BLOCK.items()}
    shapes = {"wte.weight": (50, 12), "wpe.weight": (20, 12), "h.0.attn.bias": (1, 1, 20, 20)}
    for name, shape in (layers | {"ln_f": (12,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    return {name: rng.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()}


WEIGHTS = random_weights()


def reference(tokens):
    """The logits at every position, with no cache."""

    def layer(name, x):
        weight, bias = WEIGHTS[f"{name}.weight"], WEIGHTS[f"{name}.bias"]
        if weight.ndim == 2:
            return x @ weight + bias
        return (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5) * weight + bias

    x = np.float64(WEIGHTS["wte.weight"][tokens] + WEIGHTS["wpe.weight"][: len(tokens)])
    for h in ("h.0", "h.1"):
        parts = layer(f"{h}.attn.c_attn", layer(f"{h}.ln_1", x))
        q, k, v = parts.reshape(-1, 3, 3, 4).transpose(1, 2, 0, 3)
        odds = np.tril(np.exp(q @ k.mT / 2))
        x = x + layer(f"{h}.attn.c_proj", np.hstack(odds / odds.sum(2, keepdims=True) @ v))
        y = layer(f"{h}.mlp.c_fc", layer(f"{h}.ln_2", x))
        y = y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))
        x = x + layer(f"{h}.mlp.c_proj", y)
    return layer("ln_f", x) @ WEIGHTS["wte.weight"].T


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    safetensors.numpy.save_file(WEIGHTS, tmp_path / "model.safetensors")
    words = tokenizers.models.WordLevel({f"w{k}": k for k in range(50)}, unk_token="w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def test_one_executable_serves_every_length_and_updates_its_cache_in_place(
    folder, compiled_backend
):
    prefixed = {f"transformer.{name}": array for name, array in WEIGHTS.items()}
    safetensors.numpy.save_file(prefixed, folder / "model.safetensors")
    step = gpt2.compile_step(gpt2.load(str(folder))[0], compiled_backend)
    for seed, cuts in enumerate([[0, 5, 6, 7, 19, 20], [0, 1, 4]]):
        tokens = np.random.default_rng(seed).integers(50, size=20)
        for start, stop in pairwise(cuts):
            found = step(tokens[:start], tokens[start:stop])
            np.testing.assert_allclose(found, reference(tokens)[stop - 1], atol=2e-5)
    assert "f32[3, 20, 4]" not in step.explain(), "a temporary holds a copy of a cache"


@pytest.mark.usefixtures("without_f64")
def test_it_continues_a_prompt(folder, capsys):
    tokens = [3, 1, 4]
    for _ in range(17):
        tokens.append(int(reference(tokens)[-1].argmax()))
    gpt2.main(["w3 w1 w4", f"--model={folder}", "--tokens=17", "--temperature=0"])
    assert capsys.readouterr().out.split() == [f"w{token}" for token in tokens]


def test_samples_follow_the_odds_of_the_likeliest_tokens():
    logits = np.log([0.01] * 60 + [0.02] * 38 + [2, 3])
    draws = list(islice(gpt2.generate(lambda *_: logits, [0], 0.5, seed=0), 1000))
    assert min(draws) >= 60
    assert draws.count(99) / 1000 == pytest.approx(9 / 13, abs=0.05)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("config.json", CONFIG | {"model_type": "bert"}, "is not a GPT-2"),
        ("config.json", CONFIG | {"n_layer": 3}, "does not fit config.json"),
        ("model.safetensors", "a pointer", "is not a safetensors file"),
        ("config.json", CONFIG, "takes 20 tokens, not 1 and 50 more"),
    ],
)
def test_it_explains_bad_input(name, content, message, folder):
    (folder / name).unlink()
    if content:
        (folder / name).write_text(json.dumps(content))
    with pytest.raises(SystemExit, match=f"error: .*{message}"):
        gpt2.main(["w1", f"--model={folder}"])


@pytest.mark.peer
def test_distilgpt2_gives_pytorchs_logits_and_text(torch):
    import transformers

    name = "distilbert/distilgpt2"
    model, tokenizer = gpt2.load(name)
    step = gpt2.compile_step(model, "llvm")
    prompt = tokenizer.encode("A compiler for typed graphs, built in Zürich, can").ids
    tokens = [*prompt, *islice(gpt2.generate(step, prompt, temperature=0, seed=0), 20)]
    with torch.no_grad():
        # In f32, PyTorch's own logits are now and then 2e-3 from those in f64.
        peer = transformers.GPT2LMHeadModel.from_pretrained(name).double()
        expected = peer(torch.tensor([tokens])).logits[0, len(prompt) - 1 :].numpy()

    assert tokens[len(prompt) :] == expected[:-1].argmax(-1).tolist()
    found = [
        step([], prompt),
        *(step(tokens[:k], [tokens[k]]) for k in range(len(prompt), len(tokens))),
    ]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3)
