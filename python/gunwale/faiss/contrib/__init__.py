"""What `faiss.contrib` has for flat indexes."""

from gunwale.faiss.contrib import torch_utils

__all__ = ["torch_utils"]
