# SPDX-License-Identifier: MIT
# mypy: disable-error-code="import"
"""Draws start-up time against ranks."""

from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import LogLocator

STYLES = {
    "rdzvd, TLS": ("#009060", "-s"),
    "rdzvd": ("#0060b0", "-o"),
    "PyTorch": ("#d05000", "-^"),
    "bare epoll, in rounds": ("#707070", "--"),
}


def draw_start_up(times: dict[int, dict[str, float]], path: Path) -> None:
    """The times are milliseconds, by ranks and entrant."""
    # Text stays text, and the same figures give the same file.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rdzv"})
    figure, axes = plt.subplots(figsize=(5.6, 3.8), layout="tight")
    for name, (colour, line) in STYLES.items():
        curve = [entrants[name] for entrants in times.values()]
        axes.loglog(list(times), curve, line, color=colour, label=name, markersize=4)
    axes.set_xticks(list(times), [f"{ranks:,}" for ranks in times])
    axes.set(title="Connect, share an ID and pass a barrier", xlabel="Ranks", ylabel="Milliseconds")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:,g}")
    axes.minorticks_off()
    axes.grid(color="#e0e0e0")
    axes.legend()
    figure.savefig(path, facecolor="white", metadata={"Date": None, "Creator": None})
