"""patch_causal_lm on tiny models with random weights, against the same models unpatched."""

import copy
import inspect
import pickle

import pytest
import torch
import transformers
from recorder import Recorder

import gunwale
from gunwale.torch import patch_causal_lm, unpatch_causal_lm

VOCABULARY = 211
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.5,
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
}
# Tied weights; a bias; a cap; a factor; a divisor; a loss that has a further term.
FAMILIES = {
    "gpt2": {},
    "phi": {},
    "gemma2": {"final_logit_softcapping": 2.0, "head_dim": 8},
    "cohere": {"logit_scale": 0.25},
    "granite": {"logits_scaling": 3.0},
    "mixtral": {"output_router_logits": True, "router_aux_loss_coef": 0.5},
}


def make(family="gpt2", device="cpu"):
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES.get(family, {}))
    return transformers.AutoModelForCausalLM.from_config(config).to(device).eval()


def batch(device="cpu"):
    tokens = torch.randint(VOCABULARY, (2, 7), device=device)
    return {"input_ids": tokens, "labels": tokens.masked_fill(tokens % 4 == 0, -100)}


def assert_same(patched, model, **inputs):
    found, expected = patched(**inputs), model(**inputs)
    assert found.logits is None
    torch.testing.assert_close(found.loss, expected.loss)
    torch.testing.assert_close(
        torch.autograd.grad(found.loss, list(patched.parameters())),
        torch.autograd.grad(expected.loss, list(model.parameters())),
        rtol=1e-4,
        atol=1e-5,
    )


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


def test_logits_for_evaluation():
    model = patch_causal_lm(make(), eval_logits=True)
    assert model(**batch()).logits.shape == (2, 7, VOCABULARY)
    assert model.train()(**batch()).logits is None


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
