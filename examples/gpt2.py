"""Continue a text with a pretrained GPT-2, from the Hugging Face hub or from a folder."""

import argparse
import json
import sys
from collections.abc import Iterator
from itertools import islice, takewhile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import gorg
from gorg import nn

FILES = ["config.json", "model.safetensors", "tokenizer.json"]
TOP_K = 40


class Dense(nn.Module):
    """GPT-2's files hold these weights the other way round from `nn.Linear`."""

    def __init__(self, inputs: int, outputs: int) -> None:
        self.weight = nn.Parameter(np.zeros((inputs, outputs), np.float32))
        self.bias = nn.Parameter(np.zeros(outputs, np.float32))

    def forward(self, x: gorg.Node) -> gorg.Node:
        return x @ self.weight + self.bias


class Attention(nn.Module):
    def __init__(self, config: SimpleNamespace) -> None:
        width, self.heads = config.n_embd, config.n_head
        self.c_attn, self.c_proj = Dense(width, 3 * width), Dense(width, width)
        empty = np.zeros((self.heads, config.n_positions, width // self.heads), np.float32)
        self.keys, self.values = (nn.Buffer(empty, persistent=False) for _ in range(2))

    def forward(self, x: gorg.Node, span: slice) -> gorg.Node:
        parts = self.c_attn(x).reshape(x.shape[0], 3, self.heads, x.shape[1] // self.heads)
        query, key, value = (gorg.permute_dims(parts[:, k], (1, 0, 2)) for k in range(3))
        keys, values = self.keys.at[:, span].set(key), self.values.at[:, span].set(value)
        y = nn.attention(query, keys[:, : span.stop], values[:, : span.stop], causal=True)
        y = self.c_proj(gorg.permute_dims(y, (1, 0, 2)).reshape(x.shape))
        # Any executable that computes `y` now writes the new rows into the cache, in place.
        return gorg.with_updates(y, {self.keys: keys, self.values: values})


class Block(nn.Module):
    def __init__(self, config: SimpleNamespace) -> None:
        width, inner = config.n_embd, config.n_inner or 4 * config.n_embd
        self.ln_1, self.ln_2 = (nn.LayerNorm(width, config.layer_norm_epsilon) for _ in range(2))
        self.attn = Attention(config)
        self.mlp = nn.Sequential(
            {"c_fc": Dense(width, inner), "act": nn.GELU("tanh"), "c_proj": Dense(inner, width)}
        )

    def forward(self, x: gorg.Node, span: slice) -> gorg.Node:
        x = x + self.attn(self.ln_1(x), span)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Module):
    def __init__(self, config: SimpleNamespace) -> None:
        self.config = config
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd)
        self.h = [Block(config) for _ in range(config.n_layer)]
        self.ln_f = nn.LayerNorm(config.n_embd, config.layer_norm_epsilon)

    def forward(self, seen: gorg.Node, new: gorg.Node) -> gorg.Node:
        """The logits of the token after `new`. `seen` is cached, so only its size is used."""
        span = slice(seen.shape[0], seen.shape[0] + new.shape[0])
        x = self.wte(new) + self.wpe.weight[span]
        for block in self.h:
            x = block(x, span)
        return self.wte.weight @ self.ln_f(x[-1])


def load(name: str) -> tuple[GPT2, Tokenizer]:
    if not (folder := Path(name)).is_dir():
        try:
            folder = Path(snapshot_download(name, allow_patterns=FILES))
        except (OSError, ValueError) as error:
            raise ValueError(f"{name} is no folder, and cannot be downloaded: {error}") from error
    if absent := [file for file in FILES if not (folder / file).is_file()]:
        raise ValueError(f"{name} has no {' or '.join(absent)}")
    config = {"n_inner": None} | json.loads((folder / "config.json").read_bytes())
    if (config.get("model_type"), config.get("activation_function")) != ("gpt2", "gelu_new"):
        raise ValueError(f"{name} is not a GPT-2 with the activation gelu_new")

    # Some files have "transformer." before each name, and some hold masks that are not needed.
    model, weights = GPT2(SimpleNamespace(**config)), folder / "model.safetensors"
    for holder in (nn.Sequential({"transformer": model}), model):
        if not (missing := holder.load(weights, strict=False).missing_keys):
            break
    else:
        raise ValueError(f"{weights} does not fit config.json: {len(missing)} weights differ")

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return model, tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # From 1.0.


def compile_step(model: GPT2, backend: str) -> gorg.Executable:
    """Both sizes are symbolic, so this serves every length of prompt and of text."""
    seen, new = gorg.input("seen", "i64[past]"), gorg.input("new", "i64[n]")
    return gorg.compile([seen, new], model(seen, new), backend=backend)


def generate(
    step: gorg.Executable, prompt: list[int], temperature: float, seed: int
) -> Iterator[int]:
    """The first call takes the whole prompt, and each later one a single token."""
    seen, new, rng = [], prompt, np.random.default_rng(seed)
    while True:
        logits = step(seen, new)
        best = np.argpartition(logits, -min(TOP_K, len(logits)))[-TOP_K:]
        token = int(best[np.argmax(logits[best] + temperature * rng.gumbel(size=len(best)))])
        yield token
        seen, new = seen + new, [token]


def run(args: argparse.Namespace) -> str:
    model, tokenizer = load(args.model)
    end, limit = model.config.eos_token_id, model.config.n_positions
    prompt = list(tokenizer.encode(args.prompt).ids) or [end]
    if len(prompt) + args.tokens > limit:
        raise ValueError(
            f"the model takes {limit} tokens, not {len(prompt)} and {args.tokens} more"
        )
    tokens = generate(compile_step(model, args.backend), prompt, args.temperature, args.seed)
    added = takewhile(lambda token: token != end, islice(tokens, args.tokens))
    return tokenizer.decode([*prompt, *added])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--tokens", type=int, default=50, help="the most to add")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest")
    parser.add_argument("--backend", choices=["llvm", "opencl", "numpy"], default="llvm")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    if args.tokens < 0 or args.seed < 0 or not args.temperature >= 0:
        parser.error("--tokens, --seed and --temperature cannot be negative")

    sys.stdout.reconfigure(errors="replace")  # The terminal may lack some of the characters.
    try:
        print(run(args))
    except (OSError, ValueError, gorg.FormatError, gorg.DeviceError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
