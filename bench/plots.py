"""What the benchmarks' pictures share, and the picture of Tutti's leads over MPI."""

from collections.abc import Mapping
from math import ceil
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

GREY, BLUE, ORANGE = "#777777", "#0b62c4", "#e07b00"


def declutter(axes: Axes) -> None:
    axes.minorticks_off()
    axes.grid(color="#e8e8e8")
    axes.spines[["top", "right"]].set_visible(False)


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.hashsalt": "tutti"}):  # so that only the data changes the file
        figure.savefig(path, metadata={"Date": None})


def draw_leads(leads: Mapping[str, Mapping[str, Mapping[int, float]]], path: Path) -> None:
    """One panel for each name, with a line for each distance of its leads by size."""
    columns = 4
    rows = ceil(len(leads) / columns)
    figure = Figure(figsize=(10, 0.6 + 1.8 * rows), layout="constrained")
    figure.suptitle("The fastest MPI's time over Tutti's, on 2 ranks. Below 1, Tutti loses.")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flat
    for axes in panels[len(leads) :]:
        axes.remove()
    for axes, (name, by_distance) in zip(panels, leads.items(), strict=False):
        axes.axhline(1, color=GREY, linewidth=1)
        for (distance, line), color in zip(by_distance.items(), (BLUE, ORANGE), strict=True):
            axes.loglog(list(line), list(line.values()), "o-", color=color, ms=4, label=distance)
        axes.set_title(name, size=10)
        axes.set_xticks([8, 4 << 10, 2 << 20], ["8 B", "4 KiB", "2 MiB"])
        axes.set_yticks([0.5, 1, 2, 4, 8], ["0.5×", "1×", "2×", "4×", "8×"])
        declutter(axes)
    panels[0].legend(frameon=False)
    save(figure, path)
