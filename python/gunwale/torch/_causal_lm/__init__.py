"""The patches for Hugging Face's causal language models and for TRL.

Saved models hold the private names.
"""

from gunwale.torch._causal_lm.head import _Head
from gunwale.torch._causal_lm.patch import (
    _new_patched,
    _Options,
    patch_causal_lm,
    unpatch_causal_lm,
)
from gunwale.torch._causal_lm.trl_head import patch_trl, unpatch_trl

__all__ = [
    "_Head",
    "_Options",
    "_new_patched",
    "patch_causal_lm",
    "patch_trl",
    "unpatch_causal_lm",
    "unpatch_trl",
]
