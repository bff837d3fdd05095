"""Train a multilayer perceptron on scikit-learn's digits, or on MNIST's files."""

import argparse
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
from tqdm import trange

import gorg
from idx import DataError, Split, read_mnist

HIDDEN_WIDTHS = [256, 128]
BATCH_SIZE = 128


def dense(x: gorg.Node, fan_in: int, fan_out: int, rng: np.random.Generator) -> gorg.Node:
    weights = rng.normal(scale=np.sqrt(2 / fan_in), size=(fan_in, fan_out)).astype(np.float32)
    return x @ gorg.variable(weights) + gorg.variable(np.zeros(fan_out, np.float32))


def mlp(x: gorg.Node, widths: list[int], rng: np.random.Generator) -> gorg.Node:
    *hidden, last = pairwise(widths)
    for fan_in, fan_out in hidden:
        x = gorg.nn.relu(dense(x, fan_in, fan_out, rng))
    return dense(x, *last, rng)


def fit(
    train: Split, epochs: int, backend: str, rng: np.random.Generator, rank: int = 0, ranks: int = 1
) -> gorg.Executable:
    """Train a classifier, and return the function from images to their predicted labels."""
    images, labels = train

    # `batch` stays symbolic, so one compile serves every batch size. `_` is left to inference.
    x = gorg.input("x", "f32[batch, _]")
    y = gorg.input("y", "i64[batch]")
    logits = mlp(x, [images.shape[1], *HIDDEN_WIDTHS, int(labels.max()) + 1], rng)
    loss = gorg.nn.cross_entropy(logits, y)

    optimizer = gorg.optim.Adam(1e-3)
    if ranks == 1:
        updates = optimizer.minimize(loss)
    else:  # Each rank takes a share of every batch, and the shares may differ in size.
        updates = gorg.distributed.DataParallel(optimizer).minimize(loss, count=x.shape[0])

    # The two executables share the variables: `predict` sees what `step` has learned.
    step = gorg.compile([x, y], loss, updates=updates, backend=backend)
    predict = gorg.compile([x], gorg.argmax(logits, axis=-1), backend=backend)
    if rank == 0:
        print(f"model: {predict.type}")

    progress = trange(epochs, desc="training", unit="epoch", disable=rank > 0)
    for _ in progress:
        order = rng.permutation(len(images))
        batches = np.split(order, range(BATCH_SIZE, len(order), BATCH_SIZE))
        shares = [batch[rank::ranks] for batch in batches]
        losses = [step(images[share], labels[share]) for share in shares]
        progress.set_postfix(loss=f"{np.mean(losses):.4f}")
    return predict


def load(folder: Path | None) -> list[Split]:
    """The training and test sets, with each image as a row of pixels between 0 and 1."""
    if folder is None:
        from sklearn.datasets import load_digits

        images, labels = load_digits(return_X_y=True)
        held_out = np.arange(len(images)) % 5 == 0
        splits, white = [(images[rows], labels[rows]) for rows in (~held_out, held_out)], 16
    else:
        splits, white = list(read_mnist(folder)), 255
    return [
        (images.reshape(len(images), -1).astype(np.float32) / white, labels.astype(np.int64))
        for images, labels in splits
    ]


def join_job() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    try:
        import gorg.distributed  # noqa: F401  (from here on, a failure ends the whole job)
    except ImportError as error:
        sys.exit(f"error: {error}")
    from mpi4py import MPI

    return MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="FOLDER", help="IDX files, gzipped or not")
    parser.add_argument("--backend", choices=["llvm", "opencl", "numpy"], default="llvm")
    parser.add_argument("--epochs", type=int, help="default: 40 on the digits, 5 with --data")
    parser.add_argument("--seed", type=int, default=0, help="for the weights and the batches")
    parser.add_argument("--mpi", action="store_true", help="share each batch, under mpiexec")
    args = parser.parse_args(argv)
    if args.epochs is None:
        args.epochs = 40 if args.data is None else 5
    if args.epochs < 0 or args.seed < 0:
        parser.error("--epochs and --seed cannot be negative")

    rank, ranks = join_job() if args.mpi else (0, 1)
    try:
        train, (images, labels) = load(args.data)
        rng = np.random.default_rng(args.seed)
        predict = fit(train, args.epochs, args.backend, rng, rank, ranks)
    except (DataError, gorg.DeviceError) as error:
        sys.exit(f"error: {error}")
    if rank == 0:
        accuracy = np.mean(predict(images) == labels)
        print(f"accuracy: {accuracy:.2%} of {len(labels)} held-out images")


if __name__ == "__main__":
    main()
