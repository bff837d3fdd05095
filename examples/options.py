"""The command line that the scientific examples share."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

import gorg


def run(example: Callable[[str, int], Figure], plot: str, argv: list[str] | None = None) -> None:
    """Call `example(backend, seed)`, and save the figure that it returns."""
    parser = argparse.ArgumentParser(description=sys.modules[example.__module__].__doc__)
    parser.add_argument("--backend", choices=["llvm", "opencl", "numpy"], default="llvm")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=plot, metavar="FILE", help=f"default: {plot}")
    args = parser.parse_args(argv)
    if not 0 <= args.seed < 2**64:
        parser.error("--seed is from 0 to 2**64 - 1")
    if not args.plot.parent.is_dir() or args.plot.suffix != ".png":
        parser.error(f"--plot must be a .png file in a folder that exists, not {args.plot}")

    try:
        example(args.backend, args.seed).savefig(args.plot, dpi=120)
    except (gorg.DeviceError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"plot: {args.plot}")
