"""Rank sentences by how near they are in meaning to a query, with an encoder imported from ONNX."""

import argparse
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import gorg

MODEL = "Xenova/all-MiniLM-L6-v2"
FILES = ["onnx/model.onnx", "tokenizer.json"]
BATCH = 32
SENTENCES = [
    "The compiler fuses neighbouring loops into one kernel.",
    "Knead the dough, and leave it to rise for an hour.",
    "The last train to the coast leaves at midnight.",
    "Our cat sleeps on the radiator all winter.",
]


def fetch(name: str) -> Path:
    return Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=FILES))


def compile_encoder(path: Path, backend: str) -> gorg.Executable:
    """A unit vector for each row of tokens. One compile serves every batch size and length."""
    model = gorg.onnx.load(path)
    tokens, mask = gorg.input("tokens", "i64[batch, time]"), gorg.input("mask", "i64[batch, time]")
    states = model(input_ids=tokens, attention_mask=mask, token_type_ids=gorg.zeros_like(tokens))
    total = (states * mask[..., None].astype(states.dtype)).sum(axis=1)
    length = gorg.linalg.vector_norm(total, axis=-1, keepdims=True)
    return gorg.compile([tokens, mask], total / length, backend=backend)


def embed(encoder: gorg.Executable, tokenizer: Tokenizer, texts: list[str]) -> np.ndarray:
    """The tokenizer's file says to pad, and to cut, every text to one length."""
    vectors = []
    for start in range(0, len(texts), BATCH):
        rows = [tokenizer.encode(text) for text in texts[start : start + BATCH]]
        tokens, mask = np.array([x.ids for x in rows]), np.array([x.attention_mask for x in rows])
        longest = mask.sum(axis=1).max()
        vectors.append(encoder(tokens[:, :longest], mask[:, :longest]))
    return np.concatenate(vectors)


def run(args: argparse.Namespace) -> None:
    folder = fetch(args.model)
    tokenizer = Tokenizer.from_str((folder / FILES[1]).read_text(encoding="utf-8"))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # From 1.0.
    encoder = compile_encoder(folder / FILES[0], args.backend)
    query, *vectors = embed(encoder, tokenizer, [args.query, *args.sentences])
    for score, sentence in sorted(zip(vectors @ query, args.sentences, strict=True), reverse=True):
        print(f"{score:6.3f}  {sentence}")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default="How do I bake bread?")
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default=MODEL, help="a hub name or a folder")
    parser.add_argument("--backend", choices=["llvm", "opencl", "numpy"], default="llvm")
    try:
        run(parser.parse_args(argv))
    except (OSError, ValueError, gorg.GorgError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
