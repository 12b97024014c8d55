"""t-SNE of scikit-learn's handwritten digits, from Gunwale's neighbour graph.

pip install '.[sklearn]' matplotlib
python examples/digits_tsne.py [digits_tsne.png]
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.manifold import TSNE, trustworthiness
from sklearn.pipeline import make_pipeline

from gunwale.sklearn import KNeighborsTransformer

PERPLEXITY = 30


def draw(points: np.ndarray, digits: np.ndarray, path: str) -> None:
    figure = Figure(figsize=(6, 6), layout="constrained")
    axes = figure.subplots()
    axes.scatter(points[:, 0], points[:, 1], c=digits, cmap="tab10", s=7, linewidths=0)
    for digit in range(10):
        box = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
        x, y = np.median(points[digits == digit], axis=0)
        axes.text(x, y, str(digit), fontsize=14, ha="center", va="center", bbox=box)
    axes.set_title(f"t-SNE of {len(points):,} handwritten digits")
    axes.set_axis_off()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description="t-SNE of the digits from a neighbour graph.")
    parser.add_argument("picture", nargs="?", default="digits_tsne.png")
    path = parser.parse_args().picture

    images, digits = load_digits(return_X_y=True)
    pipeline = make_pipeline(
        # t-SNE reads 3 x perplexity + 1 neighbours of each row.
        KNeighborsTransformer(n_neighbors=3 * PERPLEXITY + 1),
        TSNE(metric="precomputed", init="random", perplexity=PERPLEXITY, random_state=0),
    )
    points = pipeline.fit_transform(images)
    draw(points, digits, path)
    print(f"wrote {path}; trustworthiness {trustworthiness(images, points):.4f}")


if __name__ == "__main__":
    main()
