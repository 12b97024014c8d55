"""Tiny causal language models with random weights, and a batch for them."""

import torch
import transformers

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
