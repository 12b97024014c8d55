"""Semantic search over MiniLM embeddings, with an index that is saved and then changed.

    pip install . sentence-transformers
    python examples/semantic_search.py "delete a folder and all that is in it" [--corpus FILE]

The corpus is one text per line, and by default the documentation of Python's standard library. One
process builds the index and saves it. Another opens it, adds and removes texts, and answers the
queries with and without a filter. Every answer is checked against a search in float64.
"""

import argparse
import importlib
import inspect
import multiprocessing
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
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


def build(texts: list[str], folder: str) -> None:
    """A text's id is its place in the list."""
    index = gunwale.Index(SentenceTransformer(MODEL).encode(texts), "cosine", device="auto")
    index.save(folder)
    print(f"saved {index}", flush=True)


def search_in_float64(
    index: gunwale.Index, query: NDArray[np.float32], ids: NDArray[np.int64], k: int
) -> NDArray[np.int64]:
    rows = index.get(ids).astype(np.float64)
    similarities = (rows * query).sum(axis=1) / np.linalg.norm(rows, axis=1)
    return ids[np.argsort(-similarities, kind="stable")[:k]]


def serve(texts: list[str], folder: str, queries: list[str], k: int) -> bool:
    """Returns whether all answers were right."""
    model = SentenceTransformer(MODEL)
    index = gunwale.Index.open(folder, device="auto")
    added = index.add(model.encode(texts[len(index) :]))
    removed = index.remove([id for id, text in enumerate(texts) if "deprecated" in text.lower()])
    index.save(folder)
    print(f"added {len(added)} texts and removed {removed}: {index}")

    short = np.array([id for id in index.ids if len(texts[id]) < 70], np.int64)
    searches = {"": (index.ids, None), " (short texts only)": (short, index.select(short))}
    all_are_right = True
    for query, vector in zip(queries, model.encode(queries), strict=True):
        for note, (ids, only) in searches.items():
            distances, found = index.knn(vector, min(k, len(ids)), only=only)
            all_are_right &= np.array_equal(found, search_in_float64(index, vector, ids, k))
            print(f"\n{query}{note}")
            for distance, id in zip(distances, found, strict=True):
                print(f"  {distance:.3f}  {texts[id][:90]}")
    print(f"\nequal to a float64 search: {all_are_right}")
    return all_are_right


def main() -> int:
    parser = argparse.ArgumentParser(description="Semantic search over MiniLM embeddings.")
    parser.add_argument("queries", nargs="*", default=QUERIES)
    parser.add_argument("--corpus", type=Path, help="a file with one text per line")
    parser.add_argument("-k", type=int, default=3, help="matches per query")
    arguments = parser.parse_args()
    texts = (
        arguments.corpus.read_text("utf-8-sig").splitlines()
        if arguments.corpus
        else standard_library()
    )
    if len(texts) < 2:
        parser.error("the corpus needs at least two lines")

    with tempfile.TemporaryDirectory() as folder:
        first_texts = texts[: len(texts) * 9 // 10]
        builder = multiprocessing.get_context("spawn").Process(
            target=build, args=(first_texts, folder)
        )
        builder.start()
        builder.join()
        return builder.exitcode or int(not serve(texts, folder, arguments.queries, arguments.k))


if __name__ == "__main__":
    sys.exit(main())
