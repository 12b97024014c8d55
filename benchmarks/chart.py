"""Draws the main rows of the first stated GPU: our time, each peer's and the floor."""

import re
from pathlib import Path

from matplotlib.figure import Figure
from report import figure
from results import Row

MARKS = {
    "PyTorch": ("o", "#d1495b"),
    "PyTorch's exact mode": ("X", "#d1495b"),
    "torch.compile": ("s", "#edae49"),
    "Liger": ("D", "#66a182"),
    "KeOps": ("^", "#8d6a9f"),
    "FlashLib": ("v", "#7f7f7f"),
}


def draw(rows: list[Row], path: Path) -> None:
    main = [row for row in rows if re.match(r"G\d", row.name) and row.fastest in MARKS]
    shown = [row for row in main if row.hardware == main[0].hardware]
    chart = Figure(figsize=(13, 1.5 + 0.33 * len(shown)), layout="constrained")
    axes = chart.subplots()
    for place, row in enumerate(shown):
        ours = row.ours or 0
        axes.hlines(place, ours, max(row.peers.values()), color="#d0d0d0", zorder=0)
        axes.scatter(ours, place, 70, "#00577f", marker="o", label="Gunwale", zorder=3)
        for peer, taken in row.peers.items():
            marker, colour = MARKS[peer]
            axes.scatter(taken, place, 35, colour, marker=marker, label=peer, zorder=2)
        if row.floor is not None:
            axes.scatter(row.floor, place, 90, "black", marker="|", label="floor", zorder=4)
        mark = f" ({row.inexact[row.fastest]})" if row.fastest in row.inexact else ""
        summary = f"{figure(ours)}, {figure(row.ratio, 'x')} {row.fastest}{mark}"
        axes.text(1.01, place, summary, va="center", size=9, transform=axes.get_yaxis_transform())
    axes.set_yticks(range(len(shown)), [row.work for row in shown], size=9)
    axes.set(xscale="log", xlabel="milliseconds", ylim=(len(shown) - 0.4, -0.6))
    axes.set_title(shown[0].hardware)
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.spines[["top", "right"]].set_visible(False)
    handles, labels = axes.get_legend_handles_labels()
    unique = dict(zip(labels, handles, strict=True))
    chart.legend(unique.values(), unique.keys(), loc="outside lower center", ncols=8, frameon=False)
    chart.savefig(path, dpi=110)
