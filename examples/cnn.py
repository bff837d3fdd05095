"""Train a convolutional network on Fashion-MNIST, or on any data set in MNIST's format."""

import argparse
import sys
from pathlib import Path

import numpy as np
from tqdm import tqdm

import gorg
from gorg import nn
from idx import DataError, read_mnist

BATCH_SIZE = 100


def network(classes: int) -> nn.Sequential:
    return nn.Sequential(
        lambda images: images[:, None].astype(gorg.float32) / 255,
        nn.Conv2d(1, 32, kernel_size=5, padding=2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, kernel_size=5, padding=2),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(None, 1024),  # Its input size is inferred from the images.
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.Linear(1024, classes),
    )


def fit(folder: Path, epochs: int, checkpoint: Path | None, backend: str, seed: int) -> None:
    (images, labels), test = read_mnist(folder)
    gorg.random.seed(seed)
    model, optimizer = network(int(labels.max()) + 1), gorg.optim.Adam(1e-3)

    x = gorg.input("x", dtype=gorg.uint8, shape=("batch", *images.shape[1:]))
    y = gorg.input("y", "i64[batch]")
    loss = nn.cross_entropy(model(x, train=True), y)
    step = gorg.compile([x, y], loss, updates=optimizer.minimize(loss), backend=backend)

    done = 0
    if checkpoint and checkpoint.exists():
        done = nn.load_checkpoint(checkpoint, model, optimizer)["epoch"]
        print(f"{checkpoint} is at epoch {done}")
    for epoch in range(done + 1, epochs + 1):
        order = np.random.default_rng([seed, epoch]).permutation(len(images))
        batches = np.split(order, range(BATCH_SIZE, len(order), BATCH_SIZE))
        losses = [step(images[rows], labels[rows]) for rows in tqdm(batches, leave=False)]
        print(f"epoch {epoch}: loss {np.mean(losses):.4f}")
        if checkpoint:
            nn.save_checkpoint(checkpoint, model, optimizer, epoch=epoch)

    accuracy = nn.accuracy(model, *test, BATCH_SIZE, backend=backend)
    print(f"accuracy: {accuracy:.2%} of {len(test[1])} held-out images")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="FOLDER", help="IDX files, gzipped or not")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--checkpoint", type=Path, metavar="FILE", help="to save, and resume from")
    parser.add_argument("--backend", choices=["llvm", "opencl", "numpy"], default="llvm")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(argv)
    if args.epochs < 0:
        parser.error("--epochs cannot be negative")
    if args.checkpoint and not args.checkpoint.parent.is_dir():
        parser.error(f"--checkpoint must be in a folder that exists, not {args.checkpoint.parent}")

    try:
        fit(args.data, args.epochs, args.checkpoint, args.backend, args.seed)
    except (DataError, OSError, gorg.GorgError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
