"""Patched PyKEEN models against the originals."""

import copy
import pickle

import pytest
import torch
from recorder import Recorder

pytest.importorskip("pykeen")

from pykeen import models
from pykeen.datasets import Nations
from pykeen.evaluation import RankBasedEvaluator

import gunwale
from gunwale.pykeen import patch, unpatch

MODELS = {
    "TransE-l1": (models.TransE, {}),
    "TransE-l2": (models.TransE, {"scoring_fct_norm": 2}),
    "TransE-l2-power": (models.TransE, {"scoring_fct_norm": 2, "power_norm": True}),
    "TransE-l3-power": (models.TransE, {"scoring_fct_norm": 3, "power_norm": True}),
    "RotatE": (models.RotatE, {}),
}
SCORES = {
    "tails": lambda model, triples: model.score_t(triples[:, :2]),
    "heads": lambda model, triples: model.score_h(triples[:, 1:]),
    "relations": lambda model, triples: model.score_r(triples[:, ::2]),
    "triples": lambda model, triples: model.score_hrt(triples),
    "sliced": lambda model, triples: model.score_t(triples[:, :2], slice_size=4),
    "one query": lambda model, triples: model.score_h(triples[:1, 1:]),
    "own tails": lambda model, triples: model.score_t(triples[:, :2], tails=triples[:, ::2]),
}


@pytest.fixture(scope="module")
def nations():
    return Nations()


@pytest.fixture(params=MODELS)
def model(request, nations, device):
    kind, keywords = MODELS[request.param]
    made = kind(triples_factory=nations.training, embedding_dim=32, random_seed=0, **keywords)
    return made.to(device)


@pytest.fixture
def triples(nations, device):
    return nations.testing.mapped_triples[:40].to(device)


@pytest.mark.usefixtures("guarded")
def test_scores_and_gradients_are_unchanged(model, triples):
    patched = patch(copy.deepcopy(model))
    for name, score in SCORES.items():
        found, expected = score(patched, triples), score(model, triples)
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=0, msg=name)
        upstream = torch.randn_like(found)
        ours = torch.autograd.grad(found, list(patched.parameters()), upstream)
        theirs = torch.autograd.grad(expected, list(model.parameters()), upstream)
        for one, other in zip(ours, theirs, strict=True):
            assert (one - other).abs().max() <= 1e-5 * other.abs().max(), name


@pytest.mark.parametrize("side", ["tails", "heads"])
def test_nothing_is_broadcast(side, model, triples):
    broadcast_bytes = len(triples) * model.num_entities * 32 * 4
    for version, expected in [(model, True), (patch(copy.deepcopy(model)), False)]:
        with Recorder() as recorder:
            SCORES[side](version, triples)
        assert bool(recorder.names_above(broadcast_bytes - 1)) is expected


def test_filtered_mean_reciprocal_rank_is_unchanged(model, nations):
    def evaluate():
        known = [nations.training.mapped_triples, nations.validation.mapped_triples]
        results = RankBasedEvaluator().evaluate(
            model,
            nations.testing.mapped_triples,
            64,
            use_tqdm=False,
            additional_filter_triples=known,
        )
        return results.get_metric("mrr")

    expected = evaluate()
    patch(model)
    assert evaluate() == expected


def test_a_patched_model_pickles_and_unpatches(model, triples):
    original, keys = type(model.interaction), list(model.state_dict())
    loaded = pickle.loads(pickle.dumps(patch(patch(model))))
    assert list(loaded.state_dict()) == keys and type(loaded.interaction) is not original
    assert torch.equal(SCORES["tails"](loaded, triples), SCORES["tails"](model, triples))
    assert type(unpatch(loaded).interaction) is original


def test_other_models_are_refused(nations):
    with pytest.raises(gunwale.Unsupported, match="DistMultInteraction"):
        patch(models.DistMult(triples_factory=nations.training, random_seed=0))
