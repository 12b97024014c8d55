"""Semantic search over MiniLM embeddings.

    pip install . sentence-transformers
    python examples/semantic_search.py "delete a folder and all that is in it" [--corpus FILE]

The corpus is one text per line, and by default the documentation of Python's standard library.
"""

import argparse
import importlib
import inspect
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

import gunwale

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MODULES = (
    "base64 bisect calendar cmath codecs csv difflib filecmp fnmatch functools gc glob gzip heapq "
    "inspect ipaddress itertools json locale logging math operator os os.path pickle platform "
    "random re secrets shlex shutil signal socket statistics struct subprocess sys tempfile "
    "textwrap threading time traceback unicodedata urllib.parse uuid warnings zlib"
)
QUERIES = [
    "delete a folder and all that is in it",
    "put a list in random order",
    "find files whose names match a wildcard",
]


def standard_library() -> list[str]:
    """Each public function's name and the first paragraph of its docstring."""
    texts = []
    for module in MODULES.split():
        for name, function in inspect.getmembers(importlib.import_module(module), callable):
            if not name.startswith("_") and (documentation := inspect.getdoc(function)):
                summary = " ".join(documentation.split("\n\n")[0].split())
                texts.append(f"{module}.{name}: {summary[:150]}")
    return texts


def main() -> None:
    parser = argparse.ArgumentParser(description="Semantic search over MiniLM embeddings.")
    parser.add_argument("queries", nargs="*", default=QUERIES)
    parser.add_argument("--corpus", type=Path, help="a file with one text per line")
    parser.add_argument("-k", type=int, default=3, help="matches per query")
    arguments = parser.parse_args()

    texts = arguments.corpus.read_text().splitlines() if arguments.corpus else standard_library()
    model = SentenceTransformer(MODEL)
    base, queries = model.encode(texts), model.encode(arguments.queries)

    index = gunwale.Index(base, "cosine", device="auto")
    distances, indices = index.knn(queries, arguments.k)

    print(index)
    for query, row_distances, rows in zip(arguments.queries, distances, indices, strict=True):
        print(f"\n{query}")
        for distance, row in zip(row_distances, rows, strict=True):
            print(f"  {distance:.3f}  {texts[row][:90]}")

    unit_base, unit_queries = (
        rows / np.linalg.norm(rows, axis=1, keepdims=True)
        for rows in (base.astype(np.float64), queries.astype(np.float64))
    )
    closest = np.sort(1 - unit_queries @ unit_base.T)[:, : arguments.k]
    print(f"\nlargest difference from a float64 search: {np.abs(distances - closest).max():.1e}")


if __name__ == "__main__":
    main()
