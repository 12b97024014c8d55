"""Tiny causal language models with random weights, and a batch for them."""

import types

import torch
import transformers

import gunwale.torch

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
    "gpt2": dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0),
    "phi": {},
    "gemma2": {"final_logit_softcapping": 2.0, "head_dim": 8},
    "cohere": {"logit_scale": 0.25},
    "granite": {"logits_scaling": 3.0},
    "mixtral": {"output_router_logits": True, "router_aux_loss_coef": 0.5},
}


def make(family="gpt2", device="cpu"):
    """In training mode, with no dropout."""
    config = transformers.AutoConfig.for_model(family, **SIZES, **FAMILIES.get(family, {}))
    return transformers.AutoModelForCausalLM.from_config(config).to(device)


def batch(device="cpu"):
    tokens = torch.randint(VOCABULARY, (2, 7), device=device)
    return {"input_ids": tokens, "labels": tokens.masked_fill(tokens % 4 == 0, -100)}


def trained(model):
    return [weight for weight in model.parameters() if weight.requires_grad]


def assert_same(patched, model, **inputs):
    found, expected = patched(**inputs), model(**inputs)
    assert found.logits is None
    torch.testing.assert_close(found.loss, expected.loss)
    torch.testing.assert_close(
        torch.autograd.grad(found.loss, trained(patched)),
        torch.autograd.grad(expected.loss, trained(model)),
        rtol=1e-4,
        atol=1e-5,
    )


# A head of its own is freed after its forward pass. Gemma's is tied to its embeddings.
SHARDED = [("accelerate", "phi"), ("accelerate", "gemma2"), ("own head", "phi")]


def seeded(family):
    torch.manual_seed(0)
    return make(family)


def train_steps(model, rows=slice(None)):
    """The losses of three steps, on some rows of a batch whose rows have as many labels."""
    tokens = (torch.arange(28).view(4, 7) * 5)[rows]
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for _ in range(3):
        output = model(tokens, labels=tokens)
        assert (output.logits is None) == hasattr(model, "_gunwale_options")
        output.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(output.loss.item())
    return losses


def train_sharded(rank, folder):
    """One of two processes."""
    import accelerate
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    mesh = torch.distributed.init_device_mesh("cpu", (2,))
    for layout, family in SHARDED:
        model = gunwale.torch.patch_causal_lm(seeded(family))
        if layout == "accelerate":
            plugin = accelerate.FullyShardedDataParallelPlugin(
                fsdp_version=2, auto_wrap_policy="transformer_based_wrap"
            )
            accelerator = types.SimpleNamespace(
                state=types.SimpleNamespace(fsdp_plugin=plugin),
                torch_device_mesh=None,
                parallelism_config=None,
                mixed_precision="no",
                device=torch.device("cpu"),
                is_main_process=rank == 0,
            )
            model = accelerate.utils.fsdp2_prepare_model(accelerator, model)
        else:
            for module in (*model.model.layers, model.lm_head, model):
                fully_shard(module, mesh=mesh)
        assert isinstance(model.lm_head, torch.distributed.fsdp.FSDPModule)
        torch.save(
            train_steps(model, slice(rank, None, 2)), f"{folder}/{layout}-{family}-{rank}.pt"
        )
    torch.distributed.destroy_process_group()
