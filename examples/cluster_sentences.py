"""Deduplicates and clusters MiniLM sentence embeddings, and draws the clusters with UMAP.

    pip install . sentence-transformers umap-learn matplotlib
    python examples/cluster_sentences.py [--corpus FILE] [--output clusters.png]

The corpus is one text per line, and by default the documentation of Python's standard library.
UMAP takes Gunwale's exact graph of neighbours in place of its own approximate one.
"""

import argparse
import re
import warnings
from collections import Counter
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from numpy.typing import NDArray
from semantic_search import MODEL, standard_library
from sentence_transformers import SentenceTransformer
from umap import UMAP

import gunwale

NEIGHBORS = 15


def without_duplicates(texts: list[str], vectors: NDArray[np.float32]) -> NDArray[np.int64]:
    groups = gunwale.duplicates(vectors, 0.05, metric="cosine", device="auto")
    kept = np.flatnonzero(groups == np.arange(len(texts)))
    print(f"{len(texts)} texts, of which {len(texts) - len(kept)} repeat another")
    for first, size in Counter(groups.tolist()).most_common(3):
        print(f"\n{size} texts like these:")
        for row in np.flatnonzero(groups == first)[:3]:
            print(f"  {texts[row][:100]}")
    return kept


def titles_of(texts: list[str], labels: NDArray[np.int64]) -> list[str]:
    """For each cluster, the two words that are commonest in it and rare elsewhere."""
    counts: list[Counter[str]] = [Counter() for _ in range(labels.max() + 1)]
    for text, label in zip(texts, labels, strict=True):
        counts[label].update(sorted(set(re.findall(r"[a-z]{3,}", text.lower()))))
    overall = sum(counts, Counter[str]())
    scores = [Counter({word: n * n / overall[word] for word, n in own.items()}) for own in counts]
    return [", ".join(word for word, _ in own.most_common(2)) for own in scores]


def layout(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    distances, indices = gunwale.knn(vectors, None, NEIGHBORS - 1, metric="cosine", device="auto")
    # UMAP counts each row as its own first neighbour.
    graph = np.c_[np.arange(len(vectors)), indices], np.pad(distances, ((0, 0), (1, 0)))
    # It warns that it cannot place new rows with this graph, and of its defaults.
    with warnings.catch_warnings(action="ignore"):
        umap = UMAP(NEIGHBORS, metric="cosine", min_dist=0.4, precomputed_knn=graph, random_state=0)
        return np.asarray(umap.fit_transform(vectors))


def draw(
    points: NDArray[np.float32], labels: NDArray[np.int64], titles: list[str], path: Path
) -> None:
    figure, axes = plt.subplots(figsize=(10, 7))
    figure.subplots_adjust(0.02, 0.02, 0.98, 0.98)
    axes.scatter(points[:, 0], points[:, 1], c=labels % 20, cmap="tab20", s=12, linewidths=0)
    for label in np.unique(labels):
        x, y = np.median(points[labels == label], axis=0)
        box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
        axes.text(x, y, titles[label], ha="center", fontsize=9, bbox=box)
    axes.set_axis_off()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description="Deduplicates and clusters sentence embeddings.")
    parser.add_argument("--corpus", type=Path, help="a file with one text per line")
    parser.add_argument("--output", type=Path, default=Path("clusters.png"))
    parser.add_argument("-k", type=int, default=16, help="clusters for k-means")
    arguments = parser.parse_args()
    corpus = arguments.corpus
    texts = corpus.read_text("utf-8-sig").splitlines() if corpus else standard_library()
    vectors = SentenceTransformer(MODEL).encode(texts)

    kept = without_duplicates(texts, vectors)
    texts, vectors = [texts[row] for row in kept], vectors[kept]
    if len(texts) <= max(arguments.k, NEIGHBORS):
        parser.error(f"the corpus needs more than {max(arguments.k, NEIGHBORS)} distinct texts")
    found = gunwale.kmeans(vectors, arguments.k, metric="cosine", device="auto")
    titles = titles_of(texts, found.labels)
    typical = gunwale.knn(found.centers, vectors, 1, metric="cosine").indices[:, 0]
    print(f"\nk-means took {found.iterations} rounds:")
    for label, size in Counter(found.labels.tolist()).most_common():
        print(f"{size:6}  {titles[label]:24}  {texts[typical[label]][:66]}")

    dense = gunwale.hdbscan(vectors, 10, 3, metric="cosine", device="auto").labels
    print(f"\nHDBSCAN finds {dense.max() + 1} dense clusters, and {np.mean(dense < 0):.0%} noise")
    draw(layout(vectors), found.labels, titles, arguments.output)
    print(f"The picture is {arguments.output}")


if __name__ == "__main__":
    main()
