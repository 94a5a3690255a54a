# SPDX-License-Identifier: MIT
# mypy: disable-error-code="import"
"""Draws bandwidth against size."""

from collections.abc import Callable
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import LogLocator

STYLES = {
    "window": ("#0060b0", "-o"),
    "plain": ("#009060", "-s"),
    "Open MPI": ("#d05000", "-^"),
    "memcpy": ("#707070", "--"),
}


def draw_bandwidth(
    panels: dict[str, dict[str, dict[int, float]]], size_name: Callable[[int], str], path: Path
) -> None:
    """The panels hold microseconds by title, entrant and size."""
    # Text stays text, and the same figures give the same file.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rdzv"})
    figure, grid = plt.subplots(
        1, len(panels), figsize=(4.8 * len(panels), 3.8), sharey=True, squeeze=False
    )
    for axes, (title, entrants) in zip(grid[0], panels.items(), strict=True):
        for name, (colour, line) in STYLES.items():
            if times := entrants.get(name):
                speeds = [size / microseconds / 1000 for size, microseconds in times.items()]
                label = f"rdzv, {name}" if name in ("window", "plain") else name
                axes.loglog(list(times), speeds, line, color=colour, label=label, markersize=4)
        ticks = list(entrants["Open MPI"])[::2]
        axes.set_xticks(ticks, map(size_name, ticks))
        axes.set(title=title, xlabel="A rank's send buffer")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.minorticks_off()
        axes.grid(color="#e0e0e0")
    grid[0][0].set_ylabel("GB/s a rank")
    grid[0][0].legend()
    figure.tight_layout()
    figure.savefig(path, facecolor="white", metadata={"Date": None, "Creator": None})
