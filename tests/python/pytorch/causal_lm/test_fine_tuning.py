"""The patches with PEFT, TRL and FSDP2, against the same training without them."""

import copy
import os
import types

import datasets
import language_models
import peft
import pytest
import tokenizers
import torch
import transformers
import trl
from language_models import VOCABULARY, assert_same, batch, make

import gunwale
from gunwale.torch import patch_causal_lm, patch_trl, unpatch_causal_lm, unpatch_trl

ADAPTERS = {
    "saved": {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]},
    "lora": {"target_modules": ["q_proj", "lm_head"], "r": 3, "lora_bias": True},
}


def adapted(model, kind):
    torch.manual_seed(1)
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=True, **ADAPTERS[kind])
    model = peft.get_peft_model(model, config)
    for weight in model.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.3)
    return model


@pytest.mark.filterwarnings("ignore::UserWarning:peft", "ignore::RuntimeWarning:peft")
@pytest.mark.parametrize("kind", ADAPTERS)
@pytest.mark.parametrize("family", ["phi", "gemma2"])
def test_adapters_on_the_head_before_and_after_the_patch(kind, family, device):
    base, inputs = make(family, device), batch(device)
    model = adapted(copy.deepcopy(base), kind)
    assert_same(adapted(patch_causal_lm(base), kind), model, **inputs)
    patched = patch_causal_lm(copy.deepcopy(model))
    assert_same(patched, model, **inputs)
    with patched.disable_adapter(), model.disable_adapter():
        torch.testing.assert_close(patched(**inputs).loss, model(**inputs).loss)
    assert torch.equal(unpatch_causal_lm(patched)(**inputs).logits, model(**inputs).logits)


@pytest.fixture
def scored(monkeypatch):
    """The rows of each call of token_scores by TRL, under the patch."""
    rows, usual = [], gunwale.torch.token_scores

    def counting(hidden, *args, **kwargs):
        rows.append(len(hidden))
        return usual(hidden, *args, **kwargs)

    monkeypatch.setattr("gunwale.torch._causal_lm.trl_head.token_scores", counting)
    yield rows
    unpatch_trl()


def word_tokenizer():
    vocabulary = {f"w{number}": number for number in range(VOCABULARY)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="w0", pad_token="w0"
    )


def history(method, model, tokenizer, folder, steps=3, **options):
    """What the trainer logs in each step, with LoRA."""
    rows = [
        {"prompt": f"w{i} w{2 * i}", "chosen": f" w{3 * i} w5", "rejected": f" w{i + 9}"}
        for i in range(1, 9)
    ]
    extras = {}
    if method == "SFT":
        rows = [{"prompt": row["prompt"], "completion": row["chosen"]} for row in rows]
    if method == "GRPO":
        rows = [{"prompt": row["prompt"]} for row in rows]
        options |= {"num_generations": 2, "max_completion_length": 3, "temperature": 0.8}
        extras["reward_funcs"] = lambda completion_ids, **_: [ids[0] / 99 for ids in completion_ids]
    config = getattr(trl, f"{method}Config")(
        folder,
        **{"max_steps": steps, "per_device_train_batch_size": 4, "learning_rate": 0.01} | options,
        **{"logging_steps": 1, "report_to": "none", "save_strategy": "no", "disable_tqdm": True},
        **{"use_cpu": True, "bf16": False, "gradient_checkpointing": False},
    )
    torch.manual_seed(2)
    trainer = getattr(trl, f"{method}Trainer")(
        model,
        args=config,
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=tokenizer,
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"),
        **extras,
    )
    trainer.train()
    return [
        {name: value for name, value in step.items() if "time" not in name and "second" not in name}
        for step in trainer.state.log_history[:steps]
    ]


def assert_same_curve(method, model, tokenizer, folder, scored, **options):
    expected = history(method, copy.deepcopy(model), tokenizer, folder, **options)
    assert not scored
    patch_trl()
    found = history(method, patch_causal_lm(model), tokenizer, folder, **options)
    assert len(scored) >= len(found)
    assert all(step["grad_norm"] > 0 for step in found)
    assert found == [pytest.approx(step, rel=2e-3, abs=2e-4) for step in expected]


@pytest.mark.parametrize(
    ("method", "family", "options"),
    [
        ("SFT", "phi", {}),
        ("DPO", "phi", {"use_weighting": True}),
        ("DPO", "gemma2", {}),
        ("GRPO", "cohere", {}),
    ],
)
def test_trls_trainers_follow_their_own_curves(method, family, options, scored, tmp_path):
    assert_same_curve(method, make(family), word_tokenizer(), tmp_path, scored, **options)


@pytest.mark.large
@pytest.mark.parametrize("method", ["SFT", "DPO"])
def test_a_pretrained_model_follows_its_own_curve(method, scored, tmp_path):
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    assert_same_curve(method, model, tokenizer, tmp_path, scored, steps=8, learning_rate=3e-4)


@pytest.mark.parametrize("patches_trl", [False, True])
def test_trl_is_refused_where_it_would_drop_an_option(patches_trl, scored, tmp_path):
    if patches_trl:
        patch_trl()
    with pytest.raises(gunwale.Unsupported, match="patch_trl is the way"):
        history("SFT", patch_causal_lm(make("phi"), z_loss=1), word_tokenizer(), tmp_path)


@pytest.mark.parametrize("function", [None, types.SimpleNamespace(forward=lambda ctx, logits: 0)])
def test_a_trl_that_does_not_fit_is_refused(function, monkeypatch):
    monkeypatch.setattr("trl.trainer.utils._ChunkedLogProbFunction", function)
    with pytest.raises(gunwale.Unsupported, match=r"tested with 1\.20 and 1\.21"):
        patch_trl()


@pytest.mark.large
def test_two_processes_under_fsdp2_match_one(tmp_path):
    torch.multiprocessing.start_processes(
        language_models.train_sharded, (os.fspath(tmp_path),), nprocs=2, start_method="spawn"
    )
    for layout, family in language_models.SHARDED:
        expected = language_models.train_steps(language_models.seeded(family))
        found = [torch.load(tmp_path / f"{layout}-{family}-{rank}.pt") for rank in range(2)]
        mean = [(first + second) / 2 for first, second in zip(*found, strict=True)]
        assert mean == pytest.approx(expected, rel=1e-4), (layout, family)
