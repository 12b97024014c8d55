"""PyKEEN's TransE and RotatE with and without `gunwale.pykeen.patch`. Linux only.

    pip install '.[torch]' pykeen
    python examples/pykeen_ranking.py [--device cuda] [--entities 200000] [--queries 32]

It trains each on the bundled UMLS graph and compares the filtered mean reciprocal rank. Then it
times the scoring of a batch against many entities, and reads the peak memory that this adds.
"""

import argparse
import copy
import logging
import statistics
import time
from pathlib import Path

import torch
from pykeen.datasets import UMLS
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import ERModel, RotatE, TransE
from pykeen.training import SLCWATrainingLoop
from pykeen.triples import KGInfo

import gunwale.pykeen

FEATURES = 100


def mean_reciprocal_rank(model: ERModel, graph: UMLS) -> float:
    results = RankBasedEvaluator().evaluate(
        model,
        graph.testing.mapped_triples,
        batch_size=256,
        additional_filter_triples=[graph.training.mapped_triples, graph.validation.mapped_triples],
        use_tqdm=False,
    )
    return float(results.get_metric("mrr"))


def compare_ranks(kind: type[ERModel], device: torch.device) -> None:
    graph = UMLS()
    model = kind(triples_factory=graph.training, embedding_dim=FEATURES, random_seed=0).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    loop = SLCWATrainingLoop(model=model, triples_factory=graph.training, optimizer=optimizer)
    loop.train(graph.training, num_epochs=30, batch_size=512, use_tqdm=False, pin_memory=False)
    before = mean_reciprocal_rank(model, graph)
    after = mean_reciprocal_rank(gunwale.pykeen.patch(model), graph)
    print(f"{kind.__name__} on UMLS: filtered MRR {before:.6f} as it is, {after:.6f} patched")


def peak_bytes(device: torch.device) -> int:
    """The most memory held since the last call: the process's, or PyTorch's on a GPU."""
    if device.type == "cuda":
        peak = torch.cuda.max_memory_allocated(device)
        torch.cuda.reset_peak_memory_stats(device)
        return peak
    status = Path("/proc/self/status").read_text()
    Path("/proc/self/clear_refs").write_text("5")
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


@torch.inference_mode()
def measure(model: ERModel, queries: torch.Tensor) -> str:
    def seconds() -> float:
        start = time.perf_counter()
        model.score_t(queries)[-1, -1].item()
        return time.perf_counter() - start

    peak_bytes(queries.device)
    held = peak_bytes(queries.device)
    _, *times = (seconds() for _ in range(4))
    added = peak_bytes(queries.device) - held
    return f"{statistics.median(times) * 1000:,.1f} ms and {added / 2**20:,.0f} MiB"


def compare_costs(kind: type[ERModel], entities: int, count: int, device: torch.device) -> None:
    graph = KGInfo(num_entities=entities, num_relations=10, create_inverse_triples=False)
    model = kind(triples_factory=graph, embedding_dim=FEATURES, random_seed=0).to(device).eval()
    queries = torch.stack([torch.randint(entities, [count]), torch.randint(10, [count])], 1)
    patched = gunwale.pykeen.patch(copy.deepcopy(model))
    before, after = (measure(version, queries.to(device)) for version in (model, patched))
    print(f"{kind.__name__}, {count} x {entities:,}: {before} as it is, {after} patched")


def main() -> None:
    parser = argparse.ArgumentParser(description="PyKEEN with and without Gunwale's patch.")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--entities", type=int, default=200_000)
    parser.add_argument("--queries", type=int, default=32)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for kind in (TransE, RotatE):
        compare_ranks(kind, arguments.device)
        compare_costs(kind, arguments.entities, arguments.queries, arguments.device)


if __name__ == "__main__":
    main()
