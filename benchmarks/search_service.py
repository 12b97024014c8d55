"""An Index as a service uses it: few queries and many, filters, changes, and the bytes held."""

import functools
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from checks import knn_error
from harness import Bench, Cases, Peer, peak_row
from peers import member
from results import Row
from torch import Tensor

import gunwale

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
K = 10
CHANGES = 2000


def token_table() -> Tensor:
    path = member("huggingface_hub", "hf_hub_download")(MODEL, "model.safetensors")
    with member("safetensors", "safe_open")(path, "pt") as weights:
        rows: Tensor = weights.get_tensor("embeddings.word_embeddings.weight")
    return rows


def topics(count: int, features: int, device: str) -> Tensor:
    """Like sentence embeddings: a shared offset, a falling spectrum and 2,000 topics."""
    spectrum = torch.arange(1, features + 1, device=device) ** -0.35
    rows = torch.randn(count, features, device=device).mul_(spectrum * 0.8)
    centres = (torch.randn(2000, features, device=device) + 0.7) * spectrum
    for part in torch.split(rows, 1 << 18):
        part += centres[torch.randint(2000, (len(part),), device=device)]
    return rows


class Data:
    """Unit rows, 10,000 more as queries, and their index."""

    def __init__(self, device: str, kind: str, count: int, features: int) -> None:
        if kind == "token embeddings":
            self.base = token_table()
            picked = self.base[torch.randint(len(self.base), (2, 10_000))]
            self.queries = picked[0] + 0.5 * picked[1]
        else:
            draw = (
                topics if kind == "topics" else lambda *shape: torch.randn(shape[:2], device=device)
            )
            self.base, self.queries = torch.split(draw(count + 10_000, features, device), count)
        for rows in (self.base, self.queries):
            rows /= rows.norm(dim=1, keepdim=True)
        self.name = f"{len(self.base):,} x {features} {kind}"
        self.index = gunwale.Index(self.base)


@functools.lru_cache(maxsize=1)
def data_for(*description: Any) -> Data:
    return Data(*description)


def in_turn(search: Callable[[Tensor], Any], queries: Tensor, count: int) -> Callable[[], Any]:
    """The first call takes the first queries, which are checked. Later ones take others."""
    batches = itertools.cycle(torch.split(queries, count)[: len(queries) // count])
    return lambda: search(next(batches))


def from_products(found: tuple[Any, Any]) -> tuple[Tensor, Tensor]:
    products, rows = (torch.as_tensor(part) for part in found)
    return (2 - 2 * products.double()).clamp(min=0).sqrt(), rows


def half_scan(base: Tensor) -> Callable[[Tensor], Any]:
    halves = base.half()

    def search(queries: Tensor) -> tuple[Tensor, ...]:
        parts = [(part @ halves.T).topk(K) for part in torch.split(queries.half(), 2048)]
        return parts[0] if len(parts) == 1 else tuple(map(torch.cat, zip(*parts, strict=True)))

    return search


def numpy_scan(base: Tensor) -> Callable[[Tensor], Any]:
    def search(queries: Tensor) -> tuple[Any, Any]:
        products = queries.numpy() @ base.numpy().T
        best = np.argpartition(products, -K)[:, -K:]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(products, best, 1)), 1)
        return np.take_along_axis(products, best, 1), best

    return search


def faiss_scan(base: Tensor, only: Tensor | None = None) -> Callable[[Tensor], Any]:
    index, parameters = member("faiss", "IndexFlatIP")(base.shape[1]), None
    index.add(base.numpy())
    if only is not None:
        bits = np.packbits(np.isin(np.arange(len(base)), only), bitorder="little")
        parameters = member("faiss", "SearchParameters")(
            sel=member("faiss", "IDSelectorBitmap")(bits)
        )
    return lambda queries: index.search(queries.numpy(), K, params=parameters)


def search(bench: Bench, data: Data, count: int) -> Row:
    scans: dict[str, Callable[[Tensor], Any]]
    scans = {"PyTorch in float16": half_scan} if bench.device == "cuda" else {"FAISS": faiss_scan}
    if bench.device == "cpu" and count == 1:
        scans["NumPy"] = numpy_scan
    peers = {
        name: Peer(in_turn(scan(data.base), data.queries, count), read=from_products)
        for name, scan in scans.items()
        if not bench.alone
    }
    ours = in_turn(partial(data.index.knn, k=K), data.queries, count)
    check = partial(knn_error, x=data.queries[:count], y=data.base)
    return bench.compare(
        f"{count:,} {'query' if count == 1 else 'queries'}, {data.name}", ours, peers, check
    )


def filtered(bench: Bench, data: Data) -> Row:
    only = torch.randperm(len(data.base), device=bench.device)[: len(data.base) // 20].sort().values
    ours = partial(data.index.knn, k=K, only=data.index.select(only))
    peers = {
        "Gunwale with no filter": Peer(
            in_turn(partial(data.index.knn, k=K), data.queries, 1), read=None
        )
    }
    if bench.device == "cpu" and not bench.alone:
        peers["FAISS"] = Peer(
            in_turn(faiss_scan(data.base, only), data.queries, 1), read=from_products
        )

    def check(found: Any) -> float:
        return knn_error(
            (found[0], torch.searchsorted(only, found[1])), data.queries[:1], data.base[only]
        )

    return bench.compare(
        f"1 query, 5% of {data.name}", in_turn(ours, data.queries, 1), peers, check
    )


def changes(bench: Bench, data: Data, removes: bool) -> Row:
    """The mean of many calls, so that it includes what a few of them spend on upkeep."""
    index, rows = gunwale.Index(data.base), torch.split(data.queries[:CHANGES], 1)
    ids = np.random.default_rng(0).permutation(len(index))[:CHANGES, None]
    seconds, _ = bench.once(
        lambda: [index.remove(id) for id in ids] if removes else [index.add(row) for row in rows]
    )
    row = Row(
        "",
        f"{'remove' if removes else 'add'} 1 row, {data.name}",
        round(1000 * seconds / CHANGES, 4),
    )
    row.failure = (
        "" if len(index) == len(data.base) + (-CHANGES if removes else CHANGES) else "wrong size"
    )
    return row


def held(bench: Bench, data: Data, with_rows: bool) -> Row:
    """The limit is the rows, a byte for each value, and 48 bytes for each row."""
    codes = data.base.numel() + 48 * len(data.base)
    before = gunwale.memory_stats(bench.device).current_bytes
    index = gunwale.Index(data.base, resident=None if with_rows else codes - 16 * len(data.base))
    taken = gunwale.memory_stats(bench.device).current_bytes - before
    work = f"Index of {len(index):,} x {index.features}{'' if with_rows else ', rows elsewhere'}"
    return peak_row(work, taken, codes + with_rows * data.base.nbytes)


def cases(bench: Bench) -> Cases:
    def row(
        make: Callable[..., Row], description: tuple[Any, ...], *more: Any
    ) -> Callable[[], Row]:
        return lambda: make(bench, data_for(bench.device, *description), *more)

    on_gpu = bench.device == "cuda"
    name, size = ("GI", (10**6, 768)) if on_gpu else ("CI", (250_037, 384))
    real = ("topics" if on_gpu else "token embeddings", *size)
    counts = (1, 32, 256, 10_000) if on_gpu else (1, 32, 1000)
    for count in counts:
        yield f"{name}-{count}", row(search, real, count)
    if hasattr(gunwale.Index, "select"):
        yield f"{name}-filter", row(filtered, real)
        yield f"{name}M-all", row(held, real, True)
        yield f"{name}M-codes", row(held, real, False)
        million = real if on_gpu else ("topics", 10**6, 384)
        yield f"{name}-add", row(changes, million, False)
        yield f"{name}-remove", row(changes, million, True)
    for count in counts:
        yield f"{name}-normal-{count}", row(search, ("normal rows", *size), count)
    if on_gpu:
        yield "GI-narrow", row(search, ("topics", 10**7, 96), 1)
    data_for.cache_clear()
