"""What a run found: as a table in Markdown, and as a file of JSON."""

import importlib.metadata
import json
import os
import platform
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

NAMES = {
    "jax": "JAX",
    "torch": "PyTorch",
    "torch.compile": "torch.compile",
    "pytensor": "PyTensor",
    "numpy": "NumPy",
    "tinygrad": "tinygrad",
}


class Row(NamedTuple):
    workload: str
    title: str
    rounds: dict[str, list[float]]
    """Each library's seconds for a step, in each round."""
    first_result: dict[str, float]
    """Seconds, for "gorg cold", "gorg warm" and, if it ran, "jax"."""

    def seconds(self, library: str) -> float:
        return statistics.median(self.rounds[library])

    @property
    def best_peer(self) -> str | None:
        return min((x for x in self.rounds if x != "gorg"), key=self.seconds, default=None)

    @property
    def ratio(self) -> float:
        """How many times as fast as the best peer gorg is."""
        return self.seconds(self.best_peer) / self.seconds("gorg")


class Results(NamedTuple):
    machine: str
    versions: dict[str, str]
    rows: list[Row]

    @property
    def compared(self) -> list[Row]:
        return [row for row in self.rows if row.best_peer]

    @property
    def mean_ratio(self) -> float:
        return statistics.geometric_mean(row.ratio for row in self.compared)

    def save(self, path: Path) -> None:
        contents = self._asdict() | {"rows": [row._asdict() for row in self.rows]}
        path.write_text(json.dumps(contents, indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        contents = json.loads(path.read_text())
        return cls(**contents | {"rows": [Row(**row) for row in contents["rows"]]})

    def __str__(self) -> str:
        heads = ["Workload", "gorg", "Best peer", "Ratio"]
        heads += ["First result: gorg, cold", "gorg, warm", "JAX"]
        lines = [markdown(heads, map(_cells, self.rows)), ""]
        if self.compared:
            lines.append(f"Geometric mean of the ratios: {self.mean_ratio:.2f}x")
        versions = ", ".join(f"{name} {version}" for name, version in self.versions.items())
        return "\n".join([*lines, self.machine, versions])


def _cells(row: Row) -> list[str]:
    versus = ["", ""]
    if peer := row.best_peer:
        versus = [f"{NAMES[peer]} {duration(row.seconds(peer))}", f"{row.ratio:.2f}x"]
    firsts = [row.first_result.get(key) for key in ("gorg cold", "gorg warm", "jax")]
    starts = ["" if seconds is None else f"{seconds:.2f} s" for seconds in firsts]
    return [row.title, duration(row.seconds("gorg")), *versus, *starts]


def duration(seconds: float) -> str:
    """To three significant figures."""
    rounded = float(f"{seconds:.3g}")
    unit, scale = ("s", 1) if rounded >= 1 else ("ms", 1e3) if rounded >= 1e-3 else ("µs", 1e6)
    return f"{rounded * scale:#.3g}".rstrip(".") + f" {unit}"


def markdown(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    table = [heads, *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in table)


def describe_machine() -> str:
    from llvmlite import binding

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    packages = [f"{name} {importlib.metadata.version(name)}" for name in ("numpy", "llvmlite")]
    return (
        f"{cores} cores of {binding.get_host_cpu_name()} ({platform.machine()}), "
        f"{platform.system()}, Python {platform.python_version()}, {', '.join(packages)}"
    )
