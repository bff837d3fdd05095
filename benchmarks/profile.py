"""Print the time that each of gorg's kernels takes on a workload."""

import argparse

from benchmarks import workloads
from benchmarks.step import Target


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.profile", description=__doc__)
    parser.add_argument("workload", choices=workloads.NAMES)
    parser.add_argument("--explain", action="store_true", help="also print what each kernel fuses")
    parser.add_argument("--backend", choices=["llvm", "opencl"], default="llvm")
    parser.add_argument("--fixed-batch", action="store_true", help="in place of a symbolic one")
    args = parser.parse_args(argv)

    step = workloads.make(args.workload, "gorg", Target(args.backend, fixed_batch=args.fixed_batch))
    executable = step.executable()
    if args.explain:
        print(executable.explain(), end="\n\n")
    print(executable.profile(*step.arguments))


if __name__ == "__main__":
    main()
