"""Draw a run's results as the README's chart. The file's suffix chooses its format."""

import argparse
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.results import NAMES, Results, duration

FASTER, SLOWER, INK, FAINT = "#1f6feb", "#d1691f", "#1f2328", "#656d76"
TICKS = [0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500]


def draw(results: Results, path: Path) -> None:
    """Bars start at 1 on a logarithmic scale, so that a loss is as long as the same gain."""
    rows = sorted(results.compared, key=lambda row: row.ratio)
    ratios = [row.ratio for row in rows]
    figure = Figure((9, 1.1 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = [FASTER if ratio >= 1 else SLOWER for ratio in ratios]
    axes.barh([row.title for row in rows], [x - 1 for x in ratios], 0.62, left=1, color=colours)
    axes.axvline(1, color=INK, linewidth=0.8)
    place = {"xytext": (5, 0), "textcoords": "offset points", "va": "center"}
    for y, row in enumerate(rows):
        ratio = f"{row.ratio:.{2 if row.ratio < 2 else 1 if row.ratio < 10 else 0}f}x"
        axes.annotate(ratio, (max(row.ratio, 1), y), color=INK, weight="bold", **place)
        ours, theirs = (duration(row.seconds(x)) for x in ("gorg", row.best_peer))
        times = f"gorg {ours}, {NAMES[row.best_peer]} {theirs}"
        axes.annotate(times, (1, y), xycoords=axes.get_yaxis_transform(), color=FAINT, **place)

    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    least, most = min(1, *ratios), max(2, *ratios)
    axes.set_xlim(least / 1.1, most * (most / least) ** 0.17)
    axes.minorticks_off()
    axes.tick_params(length=0, labelcolor=INK)
    axes.spines[:].set_visible(False)
    axes.grid(axis="x", color="#e4e7eb")
    axes.set_axisbelow(True)
    title = f"gorg's speed over the fastest peer's: geometric mean {results.mean_ratio:.1f}x"
    figure.suptitle(title, color=INK, weight="bold")
    figure.supxlabel(results.machine, color=FAINT, size="small")
    # With no date and no random names, the same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "gorg"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, help="the results.json of a run")
    parser.add_argument("chart", type=Path)
    args = parser.parse_args()
    try:
        results = Results.load(args.results)
        if not results.compared:
            parser.error(f"{args.results} has no peer's times")
        draw(results, args.chart)
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
