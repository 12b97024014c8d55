"""patch_causal_lm on tiny models with random weights, against the same models unpatched."""

import copy
import inspect
import pickle

import pytest
import torch
import transformers
from language_models import FAMILIES, VOCABULARY, assert_same, batch, make
from recorder import Recorder

import gunwale
from gunwale.torch import patch_causal_lm, unpatch_causal_lm


@pytest.mark.parametrize("family", FAMILIES)
def test_loss_and_gradients(family, guarded, device):
    model, inputs = make(family, device), batch(device)
    patched = patch_causal_lm(copy.deepcopy(model))
    assert_same(patched, model, **inputs)
    assert_same(patched, model, **inputs, num_items_in_batch=torch.tensor(40))
    assert_same(patched, model, **inputs, shift_labels=inputs["labels"], num_items_in_batch=9)
    assert torch.equal(patched(inputs["input_ids"]).logits, model(inputs["input_ids"]).logits)


def test_no_logits_are_made_and_the_loss_is_float32(device):
    model = patch_causal_lm(make("gemma2", device).bfloat16())
    with Recorder() as recorder:
        loss, logits, *_ = model(**batch(device), return_dict=False)
    assert (loss.dtype, logits) == (torch.float32, None)
    assert 2 * 7 * VOCABULARY * 2 not in [size for _, size in recorder.sizes]


def test_it_is_still_the_same_model(tmp_path):
    model, inputs = make(), batch()
    patched = patch_causal_lm(patch_causal_lm(copy.deepcopy(model)))
    assert inspect.signature(patched.forward) == inspect.signature(model.forward)
    assert_same(copy.deepcopy(patched), model, **inputs)
    assert_same(pickle.loads(pickle.dumps(patched)), model, **inputs)
    patched.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert loaded.config.architectures == ["GPT2LMHeadModel"]
    assert_same(patched, loaded, **inputs)
    generated = [one.generate(inputs["input_ids"], max_new_tokens=2) for one in (patched, model)]
    assert torch.equal(*generated)
    assert type(unpatch_causal_lm(patched)) is type(model)
    assert type(patched.lm_head) is torch.nn.Linear
    patched(inputs["input_ids"]).logits.sum().backward()
    assert torch.equal(patched(**inputs).logits, model(**inputs).logits)


def test_an_unaligned_head_is_copied_once():
    model = make()
    values = model.lm_head.weight.detach()
    memory = bytearray(b"\0" + values.numpy().tobytes())
    shifted = torch.frombuffer(memory, dtype=values.dtype, offset=1)
    model.lm_head.weight.data = shifted.view(values.shape)
    assert patch_causal_lm(model).transformer.wte.weight.data_ptr() % 4 == 0
    assert torch.equal(model.lm_head.weight, values)


def test_a_wrapper_outlives_the_patch():
    model = patch_causal_lm(make())
    model.forward = torch.autocast("cpu")(model.forward)
    assert model(**batch()).logits is None
    assert unpatch_causal_lm(model)(**batch()).logits.shape == (2, 7, VOCABULARY)


def test_a_vocabulary_that_grows_after_the_patch():
    patched = patch_causal_lm(make("phi"))
    patched.resize_token_embeddings(VOCABULARY + 9, mean_resizing=False)
    assert_same(patched, unpatch_causal_lm(copy.deepcopy(patched)), **batch())


def trainer(model, folder, compute_loss_func=None, compute_metrics=None, **options):
    arguments = transformers.TrainingArguments(
        folder, max_steps=1, save_strategy="no", report_to="none", use_cpu=True, **options
    )
    rows = [{"input_ids": row, "labels": row} for row in torch.arange(14).view(2, 7).tolist()]
    return transformers.Trainer(
        model,
        arguments,
        train_dataset=rows,
        eval_dataset=rows,
        compute_loss_func=compute_loss_func,
        compute_metrics=compute_metrics,
    )


def test_trainer_trains_on_the_patched_loss_and_predicts_logits(tmp_path):
    model, tokens = make("phi"), torch.arange(14).view(2, 7)
    plain = model(tokens, labels=tokens)
    expected = (plain.loss + plain.logits[:, :-1].logsumexp(-1).square().mean()).item()
    patched = trainer(
        patch_causal_lm(model, z_loss=1),
        tmp_path,
        compute_metrics=lambda found: {"classes": found.predictions.shape[-1]},
    )
    predicted = patched.predict(patched.eval_dataset)
    torch.testing.assert_close(torch.from_numpy(predicted.predictions), plain.logits)
    assert predicted.metrics["test_classes"] == VOCABULARY
    assert predicted.metrics["test_loss"] == pytest.approx(expected)
    assert patched.train().training_loss == pytest.approx(expected)


def test_label_smoothing_is_trainers_own(tmp_path):
    model, tokens = make("phi"), torch.arange(14).view(2, 7)
    smoothed = patch_causal_lm(copy.deepcopy(model), label_smoothing=0.2)(tokens, labels=tokens)
    patched = patch_causal_lm(copy.deepcopy(model))
    plain = model(tokens, labels=tokens).loss.item()
    expected = trainer(model, tmp_path, label_smoothing_factor=0.2).train().training_loss
    assert smoothed.loss.item() == pytest.approx(expected) != plain
    found = trainer(patched, tmp_path, label_smoothing_factor=0.2).train().training_loss
    assert found == pytest.approx(expected)
    torch.testing.assert_close(*(one(tokens, labels=tokens).loss for one in (patched, model)))


def test_a_trainer_that_goes_round_the_patch_is_refused(tmp_path):
    def loss(outputs, labels, **_):
        return outputs.logits.sum()

    with pytest.raises(gunwale.Unsupported, match="computed outside the model"):
        trainer(patch_causal_lm(make(), z_loss=1), tmp_path, loss).train()


# The second and third are how TRL's trainers and other fused losses reach the head.
OTHER_ROUTES = {
    "logits": lambda model, tokens: model(tokens).logits,
    "backbone": lambda model, tokens: model.base_model(tokens)[0] @ model.lm_head.weight.T,
    "decoder": lambda model, tokens: model.get_decoder()(tokens)[0] @ model.lm_head.weight.T,
    "head": lambda model, tokens: model.lm_head(torch.ones(16)),
}


@pytest.mark.parametrize("route", OTHER_ROUTES.values(), ids=OTHER_ROUTES)
@pytest.mark.parametrize("trains_backbone", [True, False])
def test_no_other_loss_trains_a_patched_model(route, trains_backbone):
    model, tokens = copy.deepcopy(patch_causal_lm(make("phi"))), batch()["input_ids"]
    model.base_model.requires_grad_(trains_backbone)
    with pytest.raises(gunwale.Unsupported, match="unpatch_causal_lm"):
        route(model, tokens).sum().backward()
    # Outside training, a gradient may serve to explain a prediction.
    route(model.eval(), tokens).sum().backward()
    assert model.lm_head.weight.grad.any()


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant):
    model, inputs = make("phi"), batch()
    patched = patch_causal_lm(copy.deepcopy(model))
    patched.gradient_checkpointing_enable({"use_reentrant": reentrant})
    for one in (patched, model):
        one(**inputs, use_cache=False).loss.backward()
    gradients = ([weight.grad for weight in one.parameters()] for one in (patched, model))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "register",
    [
        torch.nn.Module.register_forward_hook,
        torch.nn.Module.register_backward_hook,
        torch.nn.Module.register_full_backward_hook,
        torch.nn.Module.register_full_backward_pre_hook,
        lambda _, hook: torch.nn.modules.module.register_module_full_backward_pre_hook(hook),
    ],
)
def test_a_hook_that_needs_the_logits_is_refused(register):
    model = patch_causal_lm(make())
    with (
        register(model.lm_head, lambda *_: None),
        pytest.raises(gunwale.Unsupported, match="has a hook"),
    ):
        model(**batch())


def test_hooks_on_the_heads_input_and_weight_are_called():
    model, calls = patch_causal_lm(make("phi")), []
    model.lm_head.register_forward_pre_hook(lambda *_: calls.append("input"))
    model.lm_head.weight.register_hook(lambda _: calls.append("weight"))
    model(**batch()).loss.backward()
    assert calls == ["input", "weight"]


def test_a_loss_that_is_chosen_after_the_patch_is_refused():
    model = patch_causal_lm(make())
    model.loss_type = "ForMaskedLM"
    with pytest.raises(gunwale.Unsupported, match="another loss_function"):
        model(**batch())


def test_a_bad_label_leaves_the_model_usable():
    model, inputs = patch_causal_lm(make()), batch()
    with pytest.raises(gunwale.OutOfRange):
        model(inputs["input_ids"], labels=inputs["input_ids"] + VOCABULARY)
    assert model(inputs["input_ids"]).logits.shape == (2, 7, VOCABULARY)


@pytest.mark.large
def test_compiles_to_one_graph():
    model = make("gemma2")
    patched = patch_causal_lm(copy.deepcopy(model))
    assert_same(torch.compile(patched, backend="aot_eager", fullgraph=True), model, **batch())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.transformer, "usual loss"),
        (lambda model: torch.nn.Sequential(model), "no model of transformers"),
        (lambda model: setattr(model, "loss_function", torch.sum), "usual loss"),
        (lambda model: setattr(model, "forward", model.forward), "replaced the forward"),
        (lambda model: setattr(model, "lm_head", torch.nn.Sequential()), "got Sequential"),
        (lambda model: model.lm_head.register_forward_hook(print) and model, "has a hook"),
    ],
)
def test_what_is_refused_at_once(change, message):
    model = make()
    changed = change(model)
    with pytest.raises(gunwale.Unsupported, match=message):
        patch_causal_lm(model if changed is None else changed)


@pytest.mark.parametrize(
    "logits_of",
    [
        lambda head, hidden: head(hidden) + 1,
        lambda head, hidden: head(hidden) * -1,
        lambda head, hidden: head(hidden) * hidden[..., :1],
        lambda head, hidden: head(hidden)[..., :100],
        lambda head, hidden: head(hidden).clamp(max=1),
        lambda head, hidden: torch.sigmoid(head(hidden)),
        lambda head, hidden: head(hidden).tanh().tanh(),
        lambda head, hidden: hidden @ head.weight.T,
    ],
)
def test_logits_that_cannot_be_fused_are_refused(logits_of):
    class Odd(transformers.GPT2LMHeadModel):
        def forward(self, input_ids, labels=None):
            logits = logits_of(self.lm_head, self.transformer(input_ids)[0])
            return self.loss_function(logits, labels, VOCABULARY), logits

    model = make()
    model.__class__ = Odd
    patch_causal_lm(model)
    with pytest.raises(gunwale.Unsupported, match="unpatch_causal_lm"):
        model(**batch())
