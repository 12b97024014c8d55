"""Finds the ten nearest neighbours of each of GPT-2's 50,257 tokens, and checks them.

    pip install numpy safetensors huggingface_hub
    python examples/gpt2_neighbors.py --gunwale build/release/bin/gunwale

The first run downloads the model (548 MB) to Hugging Face's cache.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors import safe_open

MODEL = "openai-community/gpt2"
TENSOR = "wte.weight"
K = 10
SAMPLED_ROWS = 200
COSINE_BOUND = 1e-6
WORDS = [" king", " Paris", " seven", " running", " boat"]

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


def search(gunwale: str, device: str, weights: str) -> tuple[Floats, Indices]:
    """Runs `gunwale knn` on the token table, straight from the model's file."""
    with tempfile.TemporaryDirectory() as folder:
        out = str(Path(folder) / "out.npz")
        command = [gunwale, "knn", f"{weights}:{TENSOR}", "-k", str(K), "--metric", "cosine"]
        subprocess.run([*command, "-o", out, "--device", device], check=True)
        with np.load(out) as result:
            return result["distances"].astype(np.float64), result["indices"]


def search_in_float64(table: Floats, rows: Indices) -> tuple[Floats, Indices]:
    """The nearest other tokens to each of `rows`, by sorting all their distances."""
    unit = table / np.linalg.norm(table, axis=1, keepdims=True)
    distances = 1 - unit[rows] @ unit.T
    distances[np.arange(len(rows)), rows] = np.inf
    order = np.argsort(distances, axis=1, kind="stable")[:, :K]
    return np.take_along_axis(distances, order, axis=1), order


def main() -> None:
    parser = argparse.ArgumentParser(description="Nearest neighbours of GPT-2's tokens.")
    parser.add_argument("--gunwale", default="gunwale", help="the command; by default from PATH")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda[:N]")
    arguments = parser.parse_args()

    weights = hf_hub_download(MODEL, "model.safetensors")
    vocabulary = json.loads(Path(hf_hub_download(MODEL, "vocab.json")).read_bytes())
    # GPT-2's vocabulary writes a space as "Ġ".
    tokens = {text.replace("Ġ", " "): number for text, number in vocabulary.items()}
    texts = {number: text for text, number in tokens.items()}
    with safe_open(weights, framework="numpy") as tensors:
        table = tensors.get_tensor(TENSOR).astype(np.float64)

    start = time.perf_counter()
    distances, indices = search(arguments.gunwale, arguments.device, weights)
    seconds = time.perf_counter() - start
    print(f"Searched {len(table):,} x {table.shape[1]} tokens in {seconds:.1f} s.")

    for word in WORDS:
        neighbors = ", ".join(repr(texts[i]) for i in indices[tokens[word], :6])
        print(f"{word!r:>12}: {neighbors}")

    rows = np.random.default_rng(0).choice(len(table), SAMPLED_ROWS, replace=False)
    rows[:2] = 0, len(table) - 1
    expected_distances, expected_indices = search_in_float64(table, rows)
    wrong_rows = int((indices[rows] != expected_indices).any(axis=1).sum())
    error = float(np.abs(distances[rows] - expected_distances).max())
    print(
        f"{SAMPLED_ROWS - wrong_rows} of {SAMPLED_ROWS} sampled rows have the neighbours of a "
        f"float64 search; the largest error in a distance is {error:.1e}."
    )
    if wrong_rows or not error <= COSINE_BOUND:
        sys.exit("The result does not match the float64 search.")


if __name__ == "__main__":
    main()
