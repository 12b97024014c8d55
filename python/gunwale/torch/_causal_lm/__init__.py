"""The patch for Hugging Face's causal language models. Saved models hold the private names."""

from gunwale.torch._causal_lm.patch import (
    _Head,
    _new_patched,
    _Options,
    patch_causal_lm,
    unpatch_causal_lm,
)

__all__ = ["_Head", "_Options", "_new_patched", "patch_causal_lm", "unpatch_causal_lm"]
