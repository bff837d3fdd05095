"""Train an LSTM to predict the next character of a text file, and write new text with it."""

import argparse
import sys
from pathlib import Path

import chardet
import numpy as np
from tqdm import trange

import gorg
from gorg import nn

BATCH_SIZE = 32
WINDOW = 64


class CharLSTM(nn.Module):
    def __init__(self, characters: int, width: int) -> None:
        self.embedding = nn.Embedding(characters, 32)
        self.lstm = nn.LSTM(32, width)
        self.head = nn.Linear(width, characters)

    def forward(self, tokens: gorg.Node, state: tuple | None = None) -> tuple[gorg.Node, tuple]:
        hidden, state = self.lstm(self.embedding(tokens), state)
        return self.head(hidden), state


def fit(model: CharLSTM, tokens: np.ndarray, steps: int, backend: str, seed: int) -> None:
    optimizer = gorg.optim.Adam(gorg.optim.schedules.OneCycleLR(1e-2, steps), clip_norm=1.0)

    @gorg.jit(backend=backend)
    def step(windows: gorg.Node) -> gorg.Node:
        logits, _ = model(windows[:-1], train=True)
        return optimizer.step(nn.cross_entropy(logits, windows[1:]))

    rng = np.random.default_rng(seed)
    every = np.lib.stride_tricks.sliding_window_view(tokens, min(WINDOW + 1, len(tokens)))
    for _ in (progress := trange(steps, desc="training")):
        loss = step(every[rng.integers(len(every), size=BATCH_SIZE)].T)
        progress.set_postfix(bits_per_character=f"{loss / np.log(2):.2f}", refresh=False)


def sample(
    model: CharLSTM, prompt: np.ndarray, length: int, temperature: float, backend: str, seed: int
) -> np.ndarray:
    """The tokens that follow the prompt. The whole loop is one compiled call."""
    rng = gorg.random.Generator(seed)

    @gorg.jit(backend=backend)
    def write(prompt: np.ndarray) -> np.ndarray:
        logits, state = model(prompt)
        scores, tokens = logits[-1], np.empty(length, int)
        for k in range(length):
            token = rng.categorical(scores / temperature) if temperature else np.argmax(scores)
            logits, state = model(token[None], state)
            scores, tokens[k] = logits[-1], token
        return tokens

    return write(prompt)


def read_text(path: Path, encoding: str | None) -> str:
    if encoding is None:
        data = path.read_bytes()
        encoding = chardet.detect(data, max_bytes=len(data) + 1, prefer_superset=True)["encoding"]
        if encoding is None:
            raise ValueError(f"{path} does not look like text; if it is, give --encoding")
        print(f"reading {path} as {encoding}; --encoding overrides that", file=sys.stderr)
    text = path.read_text(encoding).removeprefix("\N{BYTE ORDER MARK}")
    if len(text) < 2:
        raise ValueError(f"{path} is too short to learn from")
    return text


def run(args: argparse.Namespace) -> str:
    text = read_text(args.file, args.encoding)
    alphabet, prompt = sorted(set(text)), args.prompt or text[0]
    if unknown := set(prompt).difference(alphabet):
        raise ValueError(f"the prompt has characters that {args.file} lacks: {sorted(unknown)}")
    number = {character: position for position, character in enumerate(alphabet)}
    tokens, start = (np.array([number[character] for character in part]) for part in (text, prompt))

    gorg.random.seed(args.seed)
    model = CharLSTM(len(alphabet), args.width)
    fit(model, tokens, args.steps, args.backend, args.seed)
    written = sample(model, start, args.length, args.temperature, args.backend, args.seed)
    return prompt + "".join(alphabet[token] for token in written)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--encoding", help="such as cp1252; default: detected")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--width", type=int, default=256, help="of the LSTM's state")
    parser.add_argument("--prompt", help="how the new text starts")
    parser.add_argument("--length", type=int, default=500, help="characters to write")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 takes the likeliest")
    parser.add_argument("--backend", choices=["llvm", "opencl", "numpy"], default="llvm")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    if min(args.steps, args.width, args.length) < 1 or not args.temperature >= 0:
        parser.error("--steps, --width and --length start at 1, and --temperature at 0")

    sys.stdout.reconfigure(errors="replace")  # The terminal may lack some of the characters.
    try:
        print(run(args))
    except (OSError, LookupError, ValueError, gorg.DeviceError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
