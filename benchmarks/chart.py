"""Draws the rows that have a goal: our time, each peer's and the floor, on a logarithmic axis."""

from pathlib import Path

from harness import Row, show
from matplotlib.figure import Figure

MARKS = {
    "torch": ("o", "#d1495b"),
    "torch.compile": ("s", "#edae49"),
    "FAISS": ("D", "#66a182"),
    "Liger": ("D", "#66a182"),
    "KeOps": ("^", "#8d6a9f"),
    "scikit-learn": ("^", "#8d6a9f"),
    "FlashLib": ("v", "#7f7f7f"),
}
OURS = "#00577f"


def peers_of(row: Row) -> dict[str, float]:
    """By library: "torch's exact mode" is torch, and a copy of the logits is no peer."""
    libraries = {peer.split("'")[0].split(" ")[0]: taken for peer, taken in row.times.items()}
    return {library: taken for library, taken in libraries.items() if library in MARKS}


def draw(rows: list[Row], title: str, path: Path) -> None:
    shown = [row for row in rows if row.goal is not None and peers_of(row)]
    if not shown:
        return
    figure = Figure(figsize=(11, 1.5 + 0.33 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(shown):
        ours, peers = row.times["Gunwale"], peers_of(row)
        axes.hlines(place, ours, max(peers.values()), color="#d0d0d0", zorder=0)
        axes.scatter(ours, place, 70, OURS, marker="o", label="Gunwale", zorder=3)
        for library, taken in peers.items():
            marker, colour = MARKS[library]
            axes.scatter(taken, place, 35, colour, marker=marker, label=library, zorder=2)
        if row.floor is not None:
            axes.scatter(row.floor, place, 90, "black", marker="|", label="floor", zorder=4)
        summary = f"{show(ours)}, {min(peers.values()) / ours:.3g}x the best peer"
        axes.text(1.01, place, summary, va="center", size=9, transform=axes.get_yaxis_transform())
    axes.set_yticks(range(len(shown)), [row.work for row in shown], size=9)
    axes.set(xscale="log", xlabel="milliseconds", title=title, ylim=(len(shown) - 0.4, -0.6))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.spines[["top", "right"]].set_visible(False)
    handles, labels = axes.get_legend_handles_labels()
    unique = dict(zip(labels, handles, strict=True))
    figure.legend(
        unique.values(), unique.keys(), loc="outside lower center", ncols=8, frameon=False
    )
    figure.savefig(path, dpi=110)
