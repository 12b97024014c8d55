"""Graphs, duplicates and clusters of a whole data set."""

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import floors
import numpy as np
import torch
from checks import knn_error, sampled_rows, silhouette_error
from harness import Bench, Cases, Peer, peak_row
from host_memory import resident_bytes
from peers import NO_BOUND, late, member
from results import Row
from search_service import token_table, topics
from torch import Tensor

import gunwale

K = 15
ROUNDS = 10


@functools.lru_cache(maxsize=1)
def embeddings(device: str, count: int, features: int) -> Tensor:
    """Unit rows: topics on a GPU, and on the CPU a sample of the token embeddings."""
    if device == "cuda":
        rows = topics(count, features, device)
    else:
        rows = token_table()
        rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:count]]
    return rows.div_(rows.norm(dim=1, keepdim=True))


def size(x: Tensor) -> str:
    return f"{len(x):,} x {x.shape[1]}"


def graph(bench: Bench, x: Tensor) -> Row:
    def with_own_rows(found: Any) -> tuple[Tensor, Tensor]:
        own = torch.arange(len(x), device=x.device)[:, None]
        return torch.cat([0 * found[0][:, :1], found[0]], 1), torch.cat([own, found[1]], 1)

    peers = {"Gunwale with each pair twice": Peer(partial(gunwale.knn, x, x, K + 1), read=None)}
    if bench.device == "cpu":
        peers = {"FAISS": Peer(late("faiss", "knn", x.numpy(), x.numpy(), K + 1), NO_BOUND, None)}
    return bench.compare(
        f"graph of {K} neighbours, {size(x)}",
        partial(gunwale.knn, x, None, K),
        peers,
        lambda found: knn_error(with_own_rows(found), x, x),
        floor=lambda: floors.knn(x, x) / 2,
    )


def duplicates(bench: Bench, x: Tensor) -> Row:
    """One row in a hundred is made a near copy of another."""
    x = x.clone()
    x[::100] = x[50::100] + 0.1 * x[25::100]

    def check(groups: Tensor) -> float:
        rows = torch.as_tensor(sampled_rows(len(x) // 100), device=x.device) * 100
        close = gunwale.cdist(x[rows].double(), x, "cosine") <= 0.1
        is_split = close & (groups != groups[rows, None])
        return float(is_split.sum() + (len(torch.unique(groups)) < len(x) // 2))

    ours = partial(gunwale.duplicates, x, 0.1, metric="cosine")
    search = Peer(partial(gunwale.radius_neighbors, x, x, 0.1, metric="cosine"), read=None)
    work = f"duplicates within a cosine distance of 0.1, {size(x)}"
    return bench.compare(
        work, ours, {"Gunwale's radius search": search}, check, 0, lambda: floors.knn(x, x) / 2
    )


def kmeans(bench: Bench, x: Tensor, k: int) -> Row:
    init = x[:k].clone()

    def wrong_labels(found: gunwale.Clustering) -> float:
        step = len(x) // 20_000
        nearest = torch.cdist(x[::step].double(), found.centers).argmin(1)
        return float((nearest != found.labels[::step]).sum() + (found.iterations != ROUNDS))

    def flash(rows: Tensor) -> Peer:
        start = init.to(rows.dtype)[None]
        run = late("flash_kmeans", "batch_kmeans_Euclid", rows[None], k, ROUNDS, 0.0, start)
        return Peer(run, NO_BOUND, None)

    def faiss() -> Any:
        model = member("faiss", "Kmeans")(
            x.shape[1], k, niter=ROUNDS, max_points_per_centroid=len(x)
        )
        return model.train(x.numpy(), init_centroids=init.numpy())

    def scikit_learn() -> Any:
        return member("sklearn.cluster", "KMeans")(
            k, init=init.numpy(), max_iter=ROUNDS, tol=0
        ).fit(x.numpy())

    peers = {
        "FAISS": Peer(faiss, NO_BOUND, None),
        "scikit-learn": Peer(scikit_learn, NO_BOUND, None),
    }
    if bench.device == "cuda":
        peers = (
            {"flash-kmeans": flash(x), "flash-kmeans in float16": flash(x.half())}
            if bench.compiles
            else {}
        )
    ours = partial(gunwale.kmeans, x, k, init, ROUNDS, 0)
    return bench.compare(
        f"{ROUNDS} rounds of k-means, {size(x)}, k = {k:,}", ours, peers, wrong_labels, 0
    )


def dbscan(bench: Bench, x: Tensor) -> Row:
    estimator = partial(member("sklearn.cluster", "DBSCAN"), 0.6)
    peers = {"scikit-learn": Peer(lambda: estimator().fit_predict(x.numpy()), NO_BOUND)}

    @functools.cache
    def expected() -> Any:
        return estimator().fit_predict(x.double().numpy())

    ours = partial(gunwale.dbscan, x, 0.6)
    return bench.compare(
        f"DBSCAN, {size(x)}",
        ours,
        peers,
        lambda found: float((np.asarray(found) != expected()).sum()),
        0,
    )


def hdbscan(bench: Bench, x: Tensor) -> Row:
    """scikit-learn's default is a k-d tree, which is far slower on these rows than its matrix."""

    def scikit_learn(rows: Tensor) -> Any:
        return member("sklearn.cluster", "HDBSCAN")(algorithm="brute", copy=False).fit(rows.numpy())

    def check(found: gunwale.Hierarchy) -> float:
        heights = scikit_learn(x.double())._single_linkage_tree_["value"]
        return float(np.abs(found.tree[:, 2].numpy() - heights).max())

    peers = {"scikit-learn": Peer(partial(scikit_learn, x), NO_BOUND, None)}
    return bench.compare(f"HDBSCAN, {size(x)}", partial(gunwale.hdbscan, x), peers, check, 1e-7)


def silhouette(bench: Bench, x: Tensor) -> Row:
    labels = gunwale.kmeans(x, 100, max_iter=3).labels
    theirs = late("sklearn.metrics", "silhouette_samples", x.numpy(), labels.numpy())
    return bench.compare(
        f"silhouette, {size(x)}, 100 labels",
        partial(gunwale.silhouette, x, labels),
        {"scikit-learn": Peer(theirs, NO_BOUND)},
        partial(silhouette_error, x=x, labels=labels),
    )


def measure_crowds() -> tuple[int, bool]:
    """The growth of the resident set, and whether the labels are right."""
    random = np.random.default_rng(0)
    crowds = np.arange(200_000) % 20
    x = (random.random((200_000, 3)) + 10 * crowds[:, None]).astype(np.float32)
    gunwale.dbscan(x[:512], 2)
    before = resident_bytes("VmRSS")
    labels = gunwale.dbscan(x, 2)
    return resident_bytes("VmHWM") - before, np.array_equal(labels, crowds)


def crowds() -> Row:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        peak, is_right = fresh.submit(measure_crowds).result()
    planned = gunwale.plan("dbscan", (200_000, 3)).peak_bytes
    row = peak_row("DBSCAN, 200,000 x 3, with 10,000 neighbours each", peak, planned)
    row.failure = row.failure or ("" if is_right else "wrong labels")
    return row


def cases(bench: Bench) -> Cases:
    rows = partial(embeddings, bench.device)
    if bench.device == "cuda":
        yield "GW-graph", lambda: graph(bench, rows(10**6, 768))
        yield "GW-duplicates", lambda: duplicates(bench, rows(10**6, 768))
        yield "GW-kmeans-768", lambda: kmeans(bench, rows(10**6, 768), 4096)
        yield "GW-kmeans-128", lambda: kmeans(bench, rows(4 * 10**6, 128), 1024)
    else:
        yield "CW-kmeans", lambda: kmeans(bench, rows(250_037, 384), 1024)
        yield "CW-graph", lambda: graph(bench, rows(50_000, 384))
        yield "CW-dbscan", lambda: dbscan(bench, rows(20_000, 384))
        yield "CW-silhouette", lambda: silhouette(bench, rows(20_000, 384))
        yield "CW-hdbscan", lambda: hdbscan(bench, rows(20_000, 384))
        if not bench.alone:
            yield "CM4", crowds
    embeddings.cache_clear()
